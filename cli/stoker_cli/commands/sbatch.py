"""sbatch: queue a script."""

import posixpath
import time
from contextlib import suppress

from stoker import directives, script
from stoker.client import patience_of
from stoker.errors import StokerError
from stoker.jobs import LAUNCH_FAILURE
from stoker.options.job import JobOptions, parse_sbatch
from stoker.text import decode, defused, encode
from stoker_cli import submission
from stoker_cli.allocation import remarking
from stoker_cli.invocation import STDERR, STDIN, STDOUT, Invocation, OpenMode
from stoker_cli.reading import open_file, read_all
from stoker_protos.controller_pb2 import JobWait, Submission
from stoker_protos.job_pb2 import COMPLETED, Job

# The resume token once the id has been printed: this, or the id of the job to wait for.
_NOTHING_LEFT = b"done"
# Longer than other commands wait: a loop of submissions should lose none to a restart of the controller.
PATIENCE_SECONDS = 60
_SILENT_SECONDS = 3


async def run(call: Invocation) -> int:
    with submission.chosen_exit_status(call.caller.environ):
        left_to_do = call.caller.resume_token or await _submit(call)
        if left_to_do == _NOTHING_LEFT:
            return 0
        job = await call.cluster.await_job(int(left_to_do), JobWait.CLEANED_UP)
        if job.reason == LAUNCH_FAILURE:
            await call.error(defused(f"job {job.id} could not start: {job.explanation}"))
        return job.exit.code or int(job.state != COMPLETED or bool(job.exit.signal))


async def _submit(call: Invocation) -> bytes:
    options, message, notes = await _prepare(call)
    with submission.refused_as("Batch job submission failed"):
        cluster = call.cluster.patient(patience_of(call.caller.environ, PATIENCE_SECONDS))
        submitted = await remarking(
            cluster.submit(message), _SILENT_SECONDS, lambda: call.hint("waiting for the controller")
        )
    job = submitted.job
    if options.test_only:
        notes.append(submission.forecast(job, options))
    pieces = [(STDERR, encode(f"sbatch: {note}\n")) for note in notes]
    if not options.test_only and not options.quiet:
        pieces.append((STDOUT, (b"%d\n" if options.parsable else b"Submitted batch job %d\n") % job.id))
    left_to_do = b"%d" % job.id if options.wait and not options.test_only else _NOTHING_LEFT
    await call.write(pieces, left_to_do)
    await submission.give_hints(call, options, submitted)
    return left_to_do


async def _prepare(call: Invocation) -> tuple[JobOptions, Submission, list[str]]:
    """The last is what to tell the caller once the job is taken."""
    given, operands = parse_sbatch(call.caller.arguments, call.caller.environ, time.time())
    if given.wrap is not None:
        if operands:
            raise StokerError("Script arguments not permitted with --wrap option; put them inside its quotes")
        name, path, content = "wrap", "", script.clean(encode(f"#!/bin/sh\n{given.wrap}\n"))
    elif operands:
        path, descriptor = await _open_script(call, operands[0])
        name, content = posixpath.basename(path), await _read_script(call, descriptor, operands[0])
    else:
        name, path, content = "sbatch", "", await _read_script(call, STDIN, "the script from stdin")

    options = directives.with_directives(content if given.wrap is None else b"", given)
    folder = posixpath.join(call.caller.directory, decode(options.request.directory))
    await submission.complete_request(call, options)
    inherited = await submission.inheritance(call, options, operands[1:], options.step_variables)
    notes = submission.remarks(options)
    if options.take_snapshot and not options.test_only:
        options.request.snapshot, remarks = await call.take_snapshot(folder)
        notes += [] if options.quiet else remarks
    message = submission.new_submission(call.caller, options, Job.BATCH, inherited, name, path)
    message.script, message.skip_directives = content, given.wrap is not None
    return options, message, notes


async def _open_script(call: Invocation, name: str) -> tuple[str, int]:
    """Its absolute path and a descriptor. A bare name that is not here is looked for on PATH."""
    try:
        return posixpath.join(call.caller.directory, name), await open_file(call, name)
    except StokerError:
        folders = [] if "/" in name or not name else call.caller.environ.get("PATH", "").split(":")
        for path in (posixpath.join(call.caller.directory, folder, name) for folder in folders):
            with suppress(OSError):
                return path, await call.open(path, OpenMode.READ)
        raise


async def _read_script(call: Invocation, descriptor: int, name: str) -> bytes:
    if descriptor in call.caller.terminals:
        await call.hint("reading the script from the keyboard; end it with Ctrl-D")
    return script.clean(await read_all(call, descriptor, name, script.MAX_SCRIPT_BYTES))
