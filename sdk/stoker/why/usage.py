"""What a job has used, against what it asked for."""

from collections.abc import Iterable, Iterator
from math import ceil

from stoker import hostlist
from stoker.jobs import has_ended, run_seconds
from stoker.text import counted
from stoker.units import format_memory
from stoker.why.words import shortened
from stoker_protos.cluster_pb2 import Node
from stoker_protos.job_pb2 import COMPLETED, Job
from stoker_protos.why_pb2 import Explanation

Use = Explanation.Use

# A shorter run is mostly start-up, and says little about what the job needs.
_TELLING_SECONDS = 600
_LITTLE = 0.25
_LEAST_WASTED_MB = 4096


def uses(job: Job, now: float, gpu_memory_bytes: float = 0) -> list[Use]:
    """`gpu_memory_bytes` is the most that its GPUs on one node have, if that is known."""
    seconds, usage = run_seconds(job, now), job.usage
    if not job.allocation:
        return []
    cpus = sum(len(share.cpus) for share in job.allocation)
    memory_mb = max(share.memory_mb for share in job.allocation)
    found = [
        Use(resource="time", used=seconds, asked=60 * job.time_limit_minutes),
        Use(resource="cpus", used=(usage.user_seconds + usage.system_seconds) / max(seconds, 1), asked=cpus),
        Use(resource="memory", used=usage.peak_memory_bytes, asked=memory_mb << 20),
    ]
    # A placeholder cannot be measured.
    if gpus := sum(bool(gpu.uuid) for share in job.allocation for gpu in share.gpus):
        found.append(Use(resource="gpus", used=usage.gpu_busy_seconds / max(seconds, 1), asked=gpus))
        found.append(Use(resource="gpu_memory", used=usage.peak_gpu_memory_bytes, asked=gpu_memory_bytes))
    return found


def gpu_memory_bytes(job: Job, nodes: Iterable[Node]) -> int:
    held = {gpu.uuid for share in job.allocation for gpu in share.gpus}
    each = (sum(one.memory_bytes for one in node.inventory.gpus if one.gpu.uuid in held) for node in nodes)
    return max(each, default=0)


def notes(job: Job, now: float, nodes: Iterable[Node]) -> list[str]:
    """What is worth changing next time. `nodes` are the job's own."""
    found = list(_waste(job, now))
    if not any(share.gpus for share in job.allocation) and (names := [node.name for node in nodes if node.gpus]):
        where = f"{shortened(hostlist.fold(names))} {'has' if len(names) == 1 else 'have'}"
        found.insert(0, f"It asked for no GPU, so it could use none of those that {where}; --gpus=1 asks for one.")
    return found


def _waste(job: Job, now: float) -> Iterator[str]:
    # Until it has left its nodes, they have not reported what it used.
    if not has_ended(job) or job.completing_nodes or not job.usage.peak_memory_bytes:
        return
    if run_seconds(job, now) < _TELLING_SECONDS:
        return
    for use in uses(job, now):
        if not use.asked or use.used >= _LITTLE * use.asked:
            continue
        match use.resource:
            case "gpus" if not job.usage.peak_gpu_memory_bytes and not use.used:
                yield f"It never used its {counted(int(use.asked), 'GPU')}."
            case "gpus":
                yield f"Its GPUs were idle {1 - use.used / use.asked:.0%} of the time; it may be waiting for data."
            case "memory" if job.state == COMPLETED and use.asked - use.used > _LEAST_WASTED_MB << 20:
                yield f"--mem={format_memory(1024 * ceil(1.5 * use.used / 2**30))} would do, and may start sooner."
            case "time" if job.state == COMPLETED and use.asked > 2 * 3600:
                yield f"--time={ceil(1.5 * use.used / 3600)}:00:00 would do, and may start sooner."
