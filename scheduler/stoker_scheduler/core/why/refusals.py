"""The scheduler's refusal of each node, in a few lines."""

from collections.abc import Mapping

from stoker import hostlist
from stoker.units import format_bytes
from stoker.why import words
from stoker_protos.job_pb2 import Job
from stoker_protos.why_pb2 import Explanation
from stoker_scheduler.core.cluster import Cluster
from stoker_scheduler.core.node import NodeState
from stoker_scheduler.core.prospects import prospects_of
from stoker_scheduler.core.rehearsal import Lack, Refusal, Rehearsal
from stoker_scheduler.core.shape import shape_of

_MOST_GROUPS = 8
_HAS_ROOM = "room for a part of it"


def summary(cluster: Cluster, job: Job, rehearsal: Rehearsal) -> list[Explanation.Nodes]:
    refusals: dict[str, Refusal | None] = {}
    # A node that is in several of its partitions is judged for the one that is tried first.
    for prospect in reversed(prospects_of(cluster, shape_of(job))):
        refusals |= rehearsal.refusals(prospect)
    groups = _grouped(cluster, refusals, in_detail=True)
    if len(groups) > _MOST_GROUPS:
        groups = _grouped(cluster, refusals, in_detail=False)
    return sorted(groups, key=lambda group: (group.cause != _HAS_ROOM, -group.count))


def _grouped(cluster: Cluster, refusals: Mapping[str, Refusal | None], in_detail: bool) -> list[Explanation.Nodes]:
    alike: dict[str, list[str]] = {}
    for name, refusal in refusals.items():
        cause = _HAS_ROOM
        if refusal:
            cause = (_detail(cluster, cluster.nodes[name], refusal) if in_detail else "") or refusal.cause.value
        alike.setdefault(cause, []).append(name)
    return [
        Explanation.Nodes(
            names=hostlist.fold(sorted(names, key=hostlist.sort_key)),
            count=len(names),
            cause=cause + _most_free([refusal for name in names if (refusal := refusals[name])]),
        )
        for cause, names in alike.items()
    ]


def _detail(cluster: Cluster, node: NodeState, refusal: Refusal) -> str:
    record = node.record
    if refusal.claim:
        claimant = words.shortened(words.label(cluster.jobs[refusal.claim.job_id]))
        return f"kept for job {claimant}, which is due in {words.length(refusal.claim.start - cluster.now)}"
    if refusal.cause is Lack.OUT_OF_SERVICE:
        state = "down" if record.down else "drained" if record.drain else "not responding"
        return f"{state}: {words.shortened(record.reason)}" if record.reason else state
    if refusal.cause in (Lack.GPUS, Lack.TOO_SMALL) and node.lacks_gpus:
        return "some GPUs out of service, and too few of the others free"
    if refusal.cause is Lack.GPUS and node.kept:
        return f"too few GPUs free, for retained job {min(node.kept)} keeps some"
    return ""


def _most_free(refusals: list[Refusal]) -> str:
    rooms = [refusal.free for refusal in refusals]
    match refusals[0].cause if refusals else None:
        case Lack.GPUS:
            most = str(max(room.gpus for room in rooms))
        case Lack.CPUS:
            most = str(max(room.cpus for room in rooms))
        case Lack.MEMORY:
            most = format_bytes(max(room.memory_mb for room in rooms) << 20)
        case _:
            return ""
    return " (none)" if most in ("0", "0 B") else f" ({'at most ' if len(rooms) > 1 else ''}{most})"
