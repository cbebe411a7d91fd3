"""What will be free on each node and when, if every job runs to its time limit.

A job that cannot start yet claims its place in this future. A later job starts only where it fits
for its whole length beside those claims, so it never delays the jobs that made them.
"""

import heapq
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from stoker.jobs import has_ended, time_limit_at
from stoker_protos.job_pb2 import Job
from stoker_scheduler.core.cluster import Cluster
from stoker_scheduler.core.node import NodeState
from stoker_scheduler.core.placement import fit
from stoker_scheduler.core.pool import Portion, Room, of_type
from stoker_scheduler.core.prospects import Prospect, prospects_of
from stoker_scheduler.core.shape import Shape

# How long a job with no time limit is expected to run.
YEAR_MINUTES = 365 * 24 * 60
# How many blocked lines are given a place in the future. Those further back can be overtaken.
MOST_CLAIMS = 16
_MOST_MOMENTS_TRIED = 48


class Plan(NamedTuple):
    prospect: Prospect
    portions: list[Portion]
    start: float
    minutes: int

    @property
    def end(self) -> float:
        return self.start + expected_seconds(self.minutes)


class _Claim(NamedTuple):
    start: float
    end: float
    portion: Portion
    gpu_type: str


class Forecast:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._claims: dict[str, list[_Claim]] = {}

    def plan_at(self, shape: Shape, prospect: Prospect, start: float, minutes: int) -> Plan | None:
        end = start + expected_seconds(minutes)
        closed = self.reserved_for_others(shape, start, end)
        rooms = (
            self._room(node, prospect.demand.gpu_type, start, end)
            for node in prospect.nodes
            if node.name not in closed and (start > self._cluster.now or (node.pool.free_cpus and not node.stale))
        )
        portions = fit(prospect.demand, rooms, shape.choice.required)
        return Plan(prospect, portions, start, minutes) if portions else None

    def soonest(self, shape: Shape, prospects: Iterable[Prospect], not_before: float) -> Plan | None:
        plans = (self._earliest(shape, prospect, not_before) for prospect in prospects if not prospect.obstacle)
        return min(filter(None, plans), key=lambda plan: plan.start, default=None)

    def claim(self, shape: Shape) -> None:
        """Keep the soonest place for one job of this shape."""
        if plan := self.soonest(shape, prospects_of(self._cluster, shape), self._cluster.now):
            for portion in plan.portions:
                claim = _Claim(plan.start, plan.end, portion, plan.prospect.demand.gpu_type)
                self._claims.setdefault(portion.node, []).append(claim)

    def claim_for_queue(self) -> None:
        for line in heapq.nsmallest(MOST_CLAIMS, self._cluster.queue.lines.values(), key=lambda line: line.ranks[0]):
            self.claim(line.shape)

    def reserved_for_others(self, shape: Shape, start: float, end: float) -> Collection[str]:
        own = self._cluster.reservations.get(shape.reservation)
        if own and {"MAINT", "OVERLAP"}.intersection(own.flags):
            return ()
        return {
            node
            for other in self._cluster.reservations.values()
            if other is not own and other.starts_at < end and start < other.ends_at
            for node in other.nodes
        }

    def _earliest(self, shape: Shape, prospect: Prospect, not_before: float) -> Plan | None:
        plans = (self.plan_at(shape, prospect, at, prospect.minutes) for at in self._moments(prospect, not_before))
        return next(filter(None, plans), None)

    def _moments(self, prospect: Prospect, not_before: float) -> Iterator[float]:
        """The moments at which room appears; if there are many, a selection that includes the last."""
        yield not_before
        cluster = self._cluster
        ends = {self._expected_end(cluster.jobs[job_id]) for node in prospect.nodes for job_id in node.shares}
        ends.update(self._kept_until(job_id) for node in prospect.nodes for job_id in node.kept)
        ends.update(claim.end for claims in self._claims.values() for claim in claims)
        ends.update(reservation.ends_at for reservation in cluster.reservations.values())
        later = sorted(end for end in ends | {cluster.now + 1} if end > not_before)
        stride = len(later) // _MOST_MOMENTS_TRIED + 1
        yield from reversed(later[::-stride])

    def _room(self, node: NodeState, gpu_type: str, start: float, end: float) -> Room:
        """The least that is free at any moment from `start` to `end`."""
        claims = self._claims.get(node.name, ())
        if not claims and start <= self._cluster.now:
            return node.pool.room(gpu_type)
        moments = [start, *(claim.start for claim in claims if start < claim.start < end)]
        rooms = [self._room_at(node, gpu_type, moment) for moment in moments]
        return rooms[0]._replace(
            cpus=min(room.cpus for room in rooms),
            memory_mb=min(room.memory_mb for room in rooms),
            gpus=max(0, min(room.gpus for room in rooms)),
        )

    def _room_at(self, node: NodeState, gpu_type: str, moment: float) -> Room:
        room = node.pool.room(gpu_type)
        cpus, memory_mb, gpus = room.cpus, room.memory_mb, room.gpus
        for job_id, share in node.shares.items():
            if self._expected_end(self._cluster.jobs[job_id]) <= moment:
                cpus += len(share.cpus)
                memory_mb += share.memory_mb
                gpus += len(of_type(share.gpus, gpu_type))
        for job_id, share in node.kept.items():
            if self._kept_until(job_id) <= moment:
                gpus += len(of_type(share.gpus, gpu_type))
        for claim in self._claims.get(node.name, ()):
            if claim.start <= moment < claim.end:
                cpus -= claim.portion.cpus
                memory_mb -= claim.portion.memory_mb
                if not gpu_type or claim.gpu_type in ("", gpu_type):
                    gpus -= claim.portion.gpus
        return room._replace(cpus=cpus, memory_mb=memory_mb, gpus=gpus)

    def _kept_until(self, job_id: int) -> float:
        job = self._cluster.retained.get(job_id) or self._cluster.jobs[job_id]
        return max(self._cluster.now + 1, job.gpus_kept_until)

    def _expected_end(self, job: Job) -> float:
        soon = self._cluster.now + 1
        # Sooner than any job without a limit that starts later, or one could slip in ahead of a claim.
        unlimited = job.started_at + expected_seconds(YEAR_MINUTES - 1)
        return soon if has_ended(job) else max(soon, time_limit_at(job) or unlimited)


def expected_seconds(limit_minutes: int) -> int:
    return 60 * (limit_minutes or YEAR_MINUTES)
