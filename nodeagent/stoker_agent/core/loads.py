"""Samples as points in the history of each job."""

from collections.abc import Iterable, Sequence

from stoker_agent.core.events import Sampled
from stoker_agent.core.state import JobKey, LocalStep, Node, StepLoad
from stoker_protos.loads_pb2 import Load

# The kernel counts CPU time in ticks, so a shorter stretch is mostly noise.
_LEAST_SECONDS = 1


def loads_in(node: Node, sample: Sampled, now: float, known_since: float) -> dict[JobKey, Load]:
    """From a sample that `node` has yet to take in. Jobs that started before `known_since` are left out."""
    loads = {}
    for key in {step.job for step in sample.steps} & node.jobs.keys():
        # So are those that have only just begun, or tiny jobs would push out the histories of real ones.
        if not known_since <= (started_at := node.jobs[key].record.job.started_at) <= now - _LEAST_SECONDS:
            continue
        steps = [(step, load) for step in node.steps_of(key) if step.running and (load := sample.steps.get(step.key))]
        uuids = {uuid for step, _ in steps for uuid in step.gpu_uuids}
        gpus = [gpu for uuid, gpu in sample.gpus.items() if uuid in uuids]
        seconds = min(sample.seconds, now - started_at)
        loads[key] = Load(
            ended_at=now,
            seconds=seconds,
            cpu_seconds=sum(_cpu_seconds_since(step, load) for step, load in steps),
            gpu_busy_seconds=sum(gpu.busy_seconds for gpu in gpus) * seconds / sample.seconds,
            memory_bytes=sum(load.memory_bytes for _, load in steps),
            gpu_memory_bytes=sum(gpu.memory_bytes for gpu in gpus),
            gpus=len(gpus),
        )
    # A job with no memory had just left.
    return {key: load for key, load in loads.items() if load.memory_bytes}


def _cpu_seconds_since(step: LocalStep, load: StepLoad) -> float:
    known = sum(step.spent_before) + step.usage.user_seconds + step.usage.system_seconds
    return max(0, load.user_seconds + load.system_seconds - known)


def thinned(loads: Sequence[Load], most: int) -> list[Load]:
    """Neighbours are joined until about `most` are left. Sums and peaks stay as they are."""
    least_seconds = max(_LEAST_SECONDS, sum(load.seconds for load in loads) / most)
    groups: list[list[Load]] = []
    seconds = least_seconds
    for load in loads:
        if seconds >= least_seconds:
            groups.append([])
            seconds = 0
        groups[-1].append(load)
        seconds += load.seconds
    if seconds < _LEAST_SECONDS and len(groups) > 1:
        groups[-2:] = [groups[-2] + groups[-1]]
    return list(map(_joined, groups))


def _joined(loads: Iterable[Load]) -> Load:
    whole = Load()
    for load in loads:
        whole.ended_at = load.ended_at
        whole.seconds += load.seconds
        whole.cpu_seconds += load.cpu_seconds
        whole.gpu_busy_seconds += load.gpu_busy_seconds
        whole.memory_bytes = max(whole.memory_bytes, load.memory_bytes)
        whole.gpu_memory_bytes = max(whole.gpu_memory_bytes, load.gpu_memory_bytes)
        whole.gpus = max(whole.gpus, load.gpus)
    return whole
