"""A script, a step or a shell, spelt out for the keeper."""

import posixpath
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import groupby

from stoker import patterns
from stoker.jobs import step_name
from stoker.text import decode
from stoker_agent.core import containers, environment
from stoker_agent.core.containers import Interior, Venue
from stoker_agent.core.environment import NodeFacts
from stoker_agent.core.state import JobRecord, StepKey
from stoker_agent.keeper.protocol import Launch, PmiWorld, Resize, Task
from stoker_protos.job_pb2 import Gpu, Inheritance, Job, Share, Step, StepSpec
from stoker_protos.tasks_pb2 import ShellRequest

NULL_DEVICE = decode(patterns.NULL_DEVICE)
# Where Slurm runs a step whose directory does not exist on a node.
_STEP_FALLBACK_DIRECTORY = "/tmp"
# MPICH reads no longer value.
_MAX_MAPPING_CHARACTERS = 1000


def for_script(key: StepKey, record: JobRecord, facts: NodeFacts, script: str, venue: Venue) -> Launch:
    job, inheritance = record.job, record.inheritance
    variables = environment.batch_environment(job, *_as_seen(venue, record, inheritance, facts))
    script = containers.USER_SCRIPT if venue.interior else script
    input, output, error = map(decode, patterns.batch_streams(job))
    task = Task(0, [script, *_texts(inheritance.arguments)], variables, input, output, error)
    launch = replace(_launch(key, record, inheritance, [task], venue), title=f"JOB {job.id} ON {facts.name}")
    return _coming_in(launch, venue.interior) if venue.interior else launch


def for_step(
    key: StepKey, record: JobRecord, facts: NodeFacts, step: Step, inheritance: Inheritance, venue: Venue
) -> Launch:
    spec = step.spec
    node_index = [share.node for share in step.layout].index(facts.name)

    def path(pattern: bytes, rank: int) -> str:
        name = patterns.expand(pattern, record.job, step_id=step.id, node=facts.name, node_index=node_index, rank=rank)
        return decode(posixpath.join(step.request.directory, name)) if pattern else ""

    tasks = []
    for setting in environment.task_settings(record.job, step, *_as_seen(venue, record, inheritance, facts)):
        rank = setting.rank
        arguments = _texts(spec.programs[rank].arguments if spec.programs else inheritance.arguments)
        task = Task(rank, arguments, setting.environment, processors=setting.processors, preamble=setting.notice)
        if not spec.HasField("terminal"):
            task.input = path(spec.input, rank) or ("" if _reads_stdin(spec, rank) else NULL_DEVICE)
            task.output, task.error = path(spec.output, rank), path(spec.error, rank)
        elif rank == 0:
            task.terminal = Resize(spec.terminal.rows, spec.terminal.columns)
        else:
            task.input = task.output = task.error = NULL_DEVICE
        tasks.append(task)

    launch = _launch(key, record, inheritance, tasks, venue)
    launch = replace(
        launch,
        directory=decode(step.request.directory),
        fallback_directory=_STEP_FALLBACK_DIRECTORY,
        append=step.request.append if step.request.HasField("append") else launch.append,
        streamed=True,
        whole_lines=spec.whole_lines,
        unbuffered=not spec.whole_lines,
        title=f"STEP {record.job.id}.{step.id} ON {facts.name}" if node_index == 0 else "",
        kill_on_bad_exit=spec.kill_on_bad_exit,
        pmi=_pmi_world(step) if spec.pmi else None,
    )
    if not (venue.interior and venue.sandbox):
        return launch
    if not containers.is_from_inside(venue.interior, inheritance):
        return _coming_in(launch, venue.interior)
    # Every path that srun gave is one of the container's.
    launch.sandbox = replace(venue.sandbox, volumes=["/"])
    if step.request.container_workdir:
        launch.directory, launch.fallback_directory = venue.interior.directory, ""
    return launch


def for_shell(
    key: StepKey, record: JobRecord, facts: NodeFacts, request: ShellRequest, venue: Venue, gpus: Sequence[Gpu]
) -> Launch:
    job, interior = _with_gpus(record.job, facts.name, gpus), venue.interior
    seen = _as_seen(venue, record, interior.choice.inheritance if interior else record.inheritance, facts)
    variables = environment.shell_environment(job, *seen, request.environment, holds_gpus=bool(gpus))
    # Not a login shell, whose profile would undo the job's PATH.
    task = Task(0, _texts(request.arguments) or [facts.account.pw_shell or "/bin/sh"], variables)
    if interior and not request.arguments:
        task.preferred_programs = [task.arguments[0], "/bin/bash", "/bin/sh"]
    if request.HasField("terminal"):
        task.terminal = Resize(request.terminal.rows, request.terminal.columns)
    launch = _launch(key, record, record.inheritance, [task], venue)
    directory = interior.directory if interior else launch.directory
    return replace(launch, directory=directory, fallback_directory=record.scratch, streamed=True)


def _with_gpus(job: Job, node: str, gpus: Sequence[Gpu]) -> Job:
    changed = Job()
    changed.CopyFrom(job)
    share = next(share for share in changed.allocation if share.node == node)
    del share.gpus[:]
    share.gpus.extend(gpus)
    return changed


def _as_seen(
    venue: Venue, record: JobRecord, inheritance: Inheritance, facts: NodeFacts
) -> tuple[Inheritance, NodeFacts]:
    """What a task's variables are made of, on the host or in its container."""
    assert record.account
    if not (interior := venue.interior):
        return inheritance, facts
    confined = facts.gpus_confined or interior.hides_gpus
    return containers.inheritance_within(interior, inheritance, record.account), replace(facts, gpus_confined=confined)


def _coming_in(launch: Launch, interior: Interior) -> Launch:
    """From the host, whose working directory means nothing there."""
    if interior.choice.options.container_entrypoint:
        for task in launch.tasks:
            task.arguments[:0] = interior.contents.entrypoint
    return replace(launch, directory=interior.directory, fallback_directory="")


def _launch(key: StepKey, record: JobRecord, inheritance: Inheritance, tasks: list[Task], venue: Venue) -> Launch:
    assert record.account
    request = record.job.request
    if venue.interior:
        for task in tasks:
            task.environment |= containers.mark_variables(venue.interior)
    return Launch(
        str(key),
        record.account,
        tasks,
        decode(request.directory),
        checkpoint_directory="" if key.is_shell else environment.checkpoint_directory(record.job, record.inheritance),
        umask=inheritance.umask & 0o777,
        limits={limit.name: limit.soft for limit in inheritance.limits},
        append=request.append if request.HasField("append") else record.job.attempt > 0,
        name=f"{record.job.id}.{'shell' if key.is_shell else step_name(key.step_id)}",
        enforced=record.settings.enforce,
        kill_wait_seconds=record.settings.kill_wait_seconds,
        unkillable_seconds=record.settings.unkillable_timeout_seconds or Launch.unkillable_seconds,
        sandbox=venue.sandbox,
        refusal=venue.refusal,
        explained=not key.is_shell,
    )


def _texts(arguments: Iterable[bytes]) -> list[str]:
    return [decode(argument) for argument in arguments]


def _reads_stdin(spec: StepSpec, rank: int) -> bool:
    return spec.stdin == StepSpec.TO_ALL or (spec.stdin == StepSpec.TO_ONE and spec.stdin_rank == rank)


def _pmi_world(step: Step) -> PmiWorld:
    size = sum(len(share.ranks) for share in step.layout)
    return PmiWorld(f"{step.attempt.job_id}.{step.id}", size, process_mapping(step.layout))


def process_mapping(layout: Sequence[Share]) -> str:
    """Which ranks share a node, as blocks of (first node, nodes, ranks on each). Empty if that is too long to say."""
    nodes = {rank: index for index, share in enumerate(layout) for rank in share.ranks}
    blocks: list[list[int]] = []
    for node, run in groupby(nodes[rank] for rank in sorted(nodes)):
        length = len(list(run))
        if blocks and blocks[-1][0] + blocks[-1][1] == node and blocks[-1][2] == length:
            blocks[-1][1] += 1
        else:
            blocks.append([node, 1, length])
    mapping = "(vector," + ",".join(f"({first},{count},{length})" for first, count, length in blocks) + ")"
    return mapping if len(mapping) <= _MAX_MAPPING_CHARACTERS else ""
