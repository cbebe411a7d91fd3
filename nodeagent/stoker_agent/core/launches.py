"""A script, a step or a shell, spelt out for the keeper."""

import posixpath
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import groupby

from stoker import patterns
from stoker.jobs import step_name
from stoker.text import decode
from stoker_agent.core import environment
from stoker_agent.core.environment import NodeFacts
from stoker_agent.core.state import JobRecord, StepKey
from stoker_agent.keeper.protocol import Launch, PmiWorld, Resize, Task
from stoker_protos.job_pb2 import Inheritance, Share, Step, StepSpec
from stoker_protos.tasks_pb2 import ShellRequest

NULL_DEVICE = decode(patterns.NULL_DEVICE)
# Where Slurm runs a step whose directory does not exist on a node.
_STEP_FALLBACK_DIRECTORY = "/tmp"
# MPICH reads no longer value.
_MAX_MAPPING_CHARACTERS = 1000


def for_script(key: StepKey, record: JobRecord, facts: NodeFacts, script: str) -> Launch:
    job, inheritance = record.job, record.inheritance
    variables = environment.batch_environment(job, inheritance, facts)
    input, output, error = map(decode, patterns.batch_streams(job))
    task = Task(0, [script, *_texts(inheritance.arguments)], variables, input, output, error)
    return replace(_launch(key, record, inheritance, [task]), title=f"JOB {job.id} ON {facts.name}")


def for_step(key: StepKey, record: JobRecord, facts: NodeFacts, step: Step, inheritance: Inheritance) -> Launch:
    spec = step.spec
    node_index = [share.node for share in step.layout].index(facts.name)

    def path(pattern: bytes, rank: int) -> str:
        name = patterns.expand(pattern, record.job, step_id=step.id, node=facts.name, node_index=node_index, rank=rank)
        return decode(posixpath.join(step.request.directory, name)) if pattern else ""

    tasks = []
    for setting in environment.task_settings(record.job, step, inheritance, facts):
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

    launch = _launch(key, record, inheritance, tasks)
    return replace(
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


def for_shell(key: StepKey, record: JobRecord, facts: NodeFacts, request: ShellRequest) -> Launch:
    variables = environment.shell_environment(
        record.job, record.inheritance, facts, request.environment, holds_gpus=record.end is None
    )
    # Not a login shell, whose profile would undo the job's PATH.
    task = Task(0, _texts(request.arguments) or [facts.account.pw_shell or "/bin/sh"], variables)
    if request.HasField("terminal"):
        task.terminal = Resize(request.terminal.rows, request.terminal.columns)
    return replace(_launch(key, record, record.inheritance, [task]), fallback_directory=record.scratch, streamed=True)


def _launch(key: StepKey, record: JobRecord, inheritance: Inheritance, tasks: list[Task]) -> Launch:
    assert record.account
    request = record.job.request
    return Launch(
        str(key),
        record.account,
        tasks,
        decode(request.directory),
        umask=inheritance.umask & 0o777,
        limits={limit.name: limit.soft for limit in inheritance.limits},
        append=request.append if request.HasField("append") else record.job.attempt > 0,
        name=f"{record.job.id}.{'shell' if key.is_shell else step_name(key.step_id)}",
        enforced=record.settings.enforce,
        kill_wait_seconds=record.settings.kill_wait_seconds,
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
