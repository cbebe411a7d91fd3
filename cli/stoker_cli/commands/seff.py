"""seff: a job's efficiency, in the lines that scripts know from Slurm's, and then its GPUs'."""

import time
from collections.abc import Iterator, Sequence

from stoker import selectors
from stoker.client.usage import usage_so_far
from stoker.errors import NotFound, StokerError
from stoker.jobs import has_ended, node_names, run_seconds
from stoker.options.seff import SEFF
from stoker.text import legible
from stoker.times import format_clock
from stoker.why import usage, words
from stoker_cli.invocation import Invocation
from stoker_cli.steps.lookup import job_part, one_selector
from stoker_protos.cluster_pb2 import Node
from stoker_protos.controller_pb2 import AccessRequest, JobQuery, JobSelector
from stoker_protos.job_pb2 import PENDING, Job, State


async def run(call: Invocation) -> int:
    _, operands = SEFF.parse(call.caller.arguments, call.caller.environ)
    if len(operands) > 1:
        raise StokerError("name one job, as in: seff 7, or seff 7_3")
    view = await call.cluster.describe_cluster()
    job = await _find(call, operands, view.caller.name)
    may_enter = view.caller_is_admin or job.user.name == view.caller.name
    is_known = has_ended(job) or (job.state != PENDING and may_enter and await _measure(call, job))
    names = set(node_names(job))
    lines = _report(job, view.name, [node for node in view.nodes if node.name in names], is_known)
    await call.out("".join(f"{legible(line)}\n" for line in lines))
    return 0


async def _find(call: Invocation, operands: Sequence[str], user: str) -> Job:
    if not operands:
        if latest := (await call.cluster.list_jobs(JobQuery(users=[user], include_ended=True, latest=1))).jobs:
            return latest[0]
        raise NotFound("you have no job yet")
    selector = job_part(one_selector(operands[0]))
    jobs = (await call.cluster.list_jobs(JobQuery(jobs=[selector], include_ended=True))).jobs
    # An array's own id means the task that has that id.
    found = [job for job in jobs if selector.tasks or job.id == selector.job_id]
    if not found:
        raise NotFound(f"Job not found: there is no job {selectors.describe(selector)}")
    if len(found) > 1:
        raise StokerError(f"{selectors.describe(selector)} is several jobs: name one")
    return found[0]


async def _measure(call: Invocation, job: Job) -> bool:
    access = await call.cluster.access_job(AccessRequest(job=JobSelector(job_id=job.id)))
    if measured := await usage_so_far(call.cluster, access):
        job.usage.CopyFrom(measured)
    return bool(measured)


def _report(job: Job, cluster_name: str, nodes: Sequence[Node], is_known: bool) -> Iterator[str]:
    now, cores = time.time(), sum(len(share.cpus) for share in job.allocation) or job.wanted.cpus
    yield f"Job ID: {job.id}"
    if job.HasField("array"):
        yield f"Array Job ID: {words.label(job)}"
    yield f"Cluster: {cluster_name}"
    yield f"User/Group: {job.user.name}/{job.user.group}"
    yield f"State: {State.Name(job.state)}" + (f" (exit code {job.exit.code})" if has_ended(job) else "")
    if cores == 1:
        yield "Cores: 1"
    else:
        yield f"Nodes: {(count := len(job.allocation) or job.wanted.nodes or 1)}"
        yield f"Cores per node: {cores // count}"
    if not job.allocation or not is_known:
        waits = "waits to run again" if job.attempt and job.state == PENDING else "has not run"
        why = "is running, and its nodes did not tell you what it has used" if job.allocation else waits
        yield f"Efficiency not available: the job {why}."
        return

    seconds, busy = run_seconds(job, now), job.usage.user_seconds + job.usage.system_seconds
    yield f"CPU Utilized: {format_clock(busy)}"
    yield f"CPU Efficiency: {_percent(busy, cores * seconds)} of {format_clock(cores * seconds)} core-walltime"
    yield f"Job Wall-clock time: {format_clock(seconds)}"
    uses = {use.resource: use for use in usage.uses(job, now, usage.gpu_memory_bytes(job, nodes))}
    memory, count = uses["memory"], len(job.allocation)
    asked = sum(share.memory_mb for share in job.allocation) << 20
    # Only the fullest node's peak is kept.
    peak = memory.used * asked / memory.asked if memory.asked else memory.used
    yield f"Memory Utilized: {_size(peak)}" + (" (estimated maximum)" if count > 1 else "")
    yield f"Memory Efficiency: {_percent(peak, asked)} of {_size(asked)} ({_size(asked / count)}/node)"
    if gpus := uses.get("gpus"):
        held, gpu_busy, gpu_memory = gpus.asked * seconds, job.usage.gpu_busy_seconds, uses["gpu_memory"]
        yield f"GPUs: {gpus.asked:.0f}"
        yield f"GPU Utilized: {format_clock(gpu_busy)}"
        yield f"GPU Efficiency: {_percent(gpu_busy, held)} of {format_clock(held)} GPU-walltime"
        yield f"GPU Memory Utilized: {_size(gpu_memory.used)}" + (
            f" of {_size(gpu_memory.asked)}" * bool(gpu_memory.asked)
        )
    if not has_ended(job):
        yield "WARNING: The job is still running, so these figures will change."
    yield from (f"NOTE: {note}" for note in usage.notes(job, now, nodes))


def _percent(part: float, whole: float) -> str:
    return f"{part / whole if whole else 0:.2%}"


def _size(count: float) -> str:
    amount, units = count / 2**20, ["MB", "GB", "TB", "PB"]
    while amount >= 1024 and len(units) > 1:
        amount, units = amount / 1024, units[1:]
    return f"{amount:.2f} {units[0]}"
