"""srun: run tasks as a step of the job that it is in, or of a job of their own."""

import asyncio
import posixpath
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from stoker import hostlist
from stoker.errors import StokerError
from stoker.options.job import JobOptions, parse_srun
from stoker.options.job.containers import names_container
from stoker.text import decode, encode
from stoker.volumes import writes_to_store
from stoker_cli import allocation, submission
from stoker_cli.background import in_background
from stoker_cli.invocation import STDERR, STDIN, Invocation
from stoker_cli.progress import Progress
from stoker_cli.reading import read_file
from stoker_cli.steps import programs, signals
from stoker_cli.steps.attachment import Attachment, Manner, Target, terminal_of
from stoker_cli.steps.start import WAITED, start_step
from stoker_cli.steps.streams import Streams, hand_files_to_tasks, hand_volume_files_to_tasks
from stoker_cli.uploads import await_uploads
from stoker_protos.controller_pb2 import JobSelector, JobWait, StepStarted, StepSubmission
from stoker_protos.job_pb2 import Inheritance, Job, StepSpec


async def run(call: Invocation) -> int:
    if call.caller.resume_token:
        # A step may be running, and must not lose its srun because the controller is away too.
        call.cluster = call.cluster.patient()
    with submission.chosen_exit_status(call.caller.environ):
        progress = Progress(call)
        options, inherited = await _prepare(call)
        if remarks := submission.remarks(options):
            await progress.reach("remarks", map(progress.note, remarks))
        await call.catch(signals.CAUGHT)
        if options.job and not options.test_only:
            streams, started = await _begin_step(call, progress, options, inherited, options.job)
            return await _follow_step(call, progress, options, streams, started)
        return await _run_job(call, progress, options, inherited)


async def _prepare(call: Invocation) -> tuple[JobOptions, Inheritance]:
    options, command = parse_srun(call.caller.arguments, call.caller.environ, time.time())
    if not command or not command[0]:
        raise StokerError("No command given to execute; write it as in: srun -n2 hostname")
    await submission.complete_request(call, options)
    if options.multi_prog:
        await _assign_programs(call, options, command)
    if options.pty:
        await _ask_for_terminal(call, options)
    hand_files_to_tasks(options)
    options.step.keep_counts = options.preserve_environment
    renamed = {"SLURM_JOB_NAME": decode(options.request.name)} if options.request.name else {}
    options.request.name = options.request.name or encode(posixpath.basename(command[0]) or command[0])
    return options, await submission.inheritance(call, options, command, renamed)


async def _assign_programs(call: Invocation, options: JobOptions, command: list[str]) -> None:
    path, *extra = command
    lines = programs.parse(decode(await read_file(call, path, programs.MAX_FILE_BYTES)))
    request = options.request
    request.tasks = request.tasks or max(
        programs.tasks_named(lines), (request.min_nodes or 1) * (request.tasks_per_node or 1)
    )
    for words in programs.commands(lines, request.tasks, extra):
        options.step.programs.add(arguments=map(encode, words))


async def _ask_for_terminal(call: Invocation, options: JobOptions) -> None:
    request = options.request
    if request.input or request.output or request.error:
        raise StokerError("--pty is incompatible with --input, --output and --error; redirect srun itself")
    if STDIN in call.caller.terminals:
        options.step.terminal.CopyFrom(await terminal_of(call))
        options.step.stdin, options.step.stdin_rank = StepSpec.TO_ONE, 0
    else:
        options.pty = False
        options.warnings.append("Not using a pseudo-terminal, disregarding --pty option: stdin is not a terminal")


async def _run_job(call: Invocation, progress: Progress, options: JobOptions, inherited: Inheritance) -> int:
    name, command = decode(options.request.name), decode(inherited.arguments[0])
    message = submission.new_submission(call.caller, options, Job.SINGLE_STEP, inherited, name, command)
    if options.test_only:
        with submission.refused_as("allocation failure"):
            job = (await call.cluster.submit(message)).job
        await progress.announce("forecast", submission.forecast(job, options))
        return 0
    # srun's own files are opened before a task starts, and only once the job has.
    if not (options.request.input or options.request.output or options.request.error):
        message.first_step.CopyFrom(options.step)
    async with allocation.own_job(call, message, "Unable to allocate resources") as submitted:
        job = await allocation.await_start(call, progress, options, submitted)
        streams, started = Streams(call, options), submitted.first_step
        if not submitted.HasField("first_step"):
            streams, started = await _begin_step(call, progress, options, inherited, JobSelector(job_id=job.id))
        has_uploads = writes_to_store(job)
        at_the_end = None if has_uploads else partial(_await_end, call, job.id)
        status = await _follow_step(call, progress, options, streams, started, at_the_end)
    if has_uploads and not await await_uploads(call, job.id):
        return status or 1
    return status


async def _await_end(call: Invocation, job_id: int) -> None:
    """So that the user's next command finds the job ended. The controller ends it, whether or not srun waits."""
    with suppress(TimeoutError, StokerError):
        async with asyncio.timeout(allocation.PARTING_SECONDS):
            await call.cluster.await_job(job_id, JobWait.ENDED)


async def _begin_step(
    call: Invocation, progress: Progress, options: JobOptions, inherited: Inheritance, job: JobSelector
) -> tuple[Streams, StepStarted]:
    await hand_volume_files_to_tasks(call, options, job)
    streams = Streams(call, options)
    await streams.open_plain_names()
    step = StepSubmission(
        request_id=call.caller.request_id, job=job, request=options.request, spec=options.step, inheritance=inherited
    )
    return streams, await start_step(call, progress, options, step)


async def _follow_step(
    call: Invocation,
    progress: Progress,
    options: JobOptions,
    streams: Streams,
    started: StepStarted,
    at_the_end: Callable[[], Awaitable[None]] | None = None,
) -> int:
    target = Target.of(started.step, started.access.routes)
    try:
        manner = await _manner(call, options, streams, started.access.job, target)
        await progress.reach("started", map(progress.note, _launch_notes(options, progress, started, target)))
    except BaseException:
        await Attachment(call, progress, target, Manner()).leave()
        raise
    attachment = Attachment(call, progress, target, manner)
    handler = signals.SrunSignals(
        call, attachment, forward_interrupt=options.disable_status, quit_on_interrupt=options.quit_on_interrupt
    )
    async with in_background(handler.relay()):
        return await attachment.run(at_the_end)


async def _manner(call: Invocation, options: JobOptions, streams: Streams, job: Job, target: Target) -> Manner:
    stdin, stdin_nodes = await streams.stdin(job, target)
    awaits_image = names_container(options.request) or names_container(job.request)
    return Manner(
        display=await streams.display(job, target),
        stdin=stdin,
        stdin_nodes=stdin_nodes,
        raw_terminal=options.pty,
        kill_on_bad_exit=options.step.kill_on_bad_exit,
        straggler_seconds=options.wait_seconds,
        awaits_image=awaits_image,
        shows_pulls=awaits_image and STDERR in call.caller.terminals and not options.quiet,
    )


def _launch_notes(options: JobOptions, progress: Progress, started: StepStarted, target: Target) -> list[str]:
    notes = [f"warning: {warning}" for warning in started.warnings]
    if progress.has_reached(WAITED):
        notes.append(f"Step created for {target.name}")
    if options.label and (options.step.output or options.step.error):
        notes.append("warning: --label does not reach files that the tasks open themselves (%t, %n, %N, or a volume's)")
    if options.verbosity:
        notes.append(f"launching {target.name} on {hostlist.fold(target.ranks)}, {target.tasks} tasks")
    return notes
