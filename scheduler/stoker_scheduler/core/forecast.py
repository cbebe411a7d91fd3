"""What will be free on each node and when, if every job runs to its time limit.

A job that cannot start yet claims its place in this future. A later job starts only where it fits
for its whole length beside those claims, so it never delays the jobs that made them.
"""

import heapq
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from stoker.jobs import has_ended, time_limit_at
from stoker_protos.cluster_pb2 import Reservation
from stoker_protos.job_pb2 import Job
from stoker_scheduler.core.cluster import Cluster
from stoker_scheduler.core.node import NodeState
from stoker_scheduler.core.placement import fit
from stoker_scheduler.core.pool import Portion, Room, of_type
from stoker_scheduler.core.prospects import Prospect, prospects_of
from stoker_scheduler.core.shape import Shape

# How long a job with no time limit is expected to run.
YEAR_MINUTES = 365 * 24 * 60
# How many blocked lines are given a place in the future, besides the first for each node. Others can be overtaken.
MOST_CLAIMS = 16
_MOST_MOMENTS_TRIED = 48
# A reservation with one of these may share its nodes with another.
OVERLAPPING_FLAGS = frozenset({"MAINT", "OVERLAP"})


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
    shape: Shape


class Forecast:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._claims: dict[str, list[_Claim]] = {}

    def plan_at(self, shape: Shape, prospect: Prospect, start: float, minutes: int) -> Plan | None:
        end = start + expected_seconds(minutes)
        closed = {node for other in self.reservations_of_others(shape, start, end) for node in other.nodes}
        rooms = (
            self._room(node, prospect.demand.gpu_type, start, end)
            for node in prospect.nodes
            if node.name not in closed
            and (start > self._cluster.now or (node.pool.free_cpus and not node.stale))
            and not self._has_strangers(node, shape, start, end)
        )
        portions = fit(prospect.demand, rooms, shape.choice.required)
        return Plan(prospect, portions, start, minutes) if portions else None

    def soonest(self, shape: Shape, prospects: Iterable[Prospect], not_before: float) -> Plan | None:
        plans = (self._earliest(shape, prospect, not_before) for prospect in prospects if not prospect.obstacle)
        return min(filter(None, plans), key=lambda plan: plan.start, default=None)

    def claim(self, shape: Shape) -> Plan | None:
        """Keep the soonest place for one job of this shape."""
        if plan := self.soonest(shape, prospects_of(self._cluster, shape), self._cluster.now):
            for portion in plan.portions:
                claim = _Claim(plan.start, plan.end, portion, plan.prospect.demand.gpu_type, shape)
                self._claims.setdefault(portion.node, []).append(claim)
        return plan

    def claim_for_queue(self) -> dict[int, float]:
        """Keep places for the first jobs that want only nodes. Returns when each would start, by job id."""
        lines = (line for line in self._cluster.queue.lines.values() if line.wait.is_for_nodes)
        queued = ((rank, line.shape) for line in lines for rank in line.ranks.islice(0, MOST_CLAIMS))
        first = heapq.nsmallest(MOST_CLAIMS, queued, key=lambda entry: entry[0])
        return {rank.job_id: plan.start for rank, shape in first if (plan := self.claim(shape))}

    def reservations_of_others(self, shape: Shape, start: float, end: float) -> list[Reservation]:
        own = self._cluster.reservations.get(shape.reservation)
        if own and OVERLAPPING_FLAGS.intersection(own.flags):
            return []
        others = (other for other in self._cluster.reservations.values() if other is not own)
        return [other for other in others if other.starts_at < end and start < other.ends_at]

    def _has_strangers(self, node: NodeState, shape: Shape, start: float, end: float) -> bool:
        """Whether --exclusive=user, this shape's or another job's, stands between it and the node."""
        others = node.shares if shape.exclusive_to_user else node.shares.keys() & self._cluster.exclusive_to_user
        claims = self._claims.get(node.name, ())
        if not others and not claims:
            return False
        jobs = (self._cluster.jobs[job_id] for job_id in others)
        return any(job.user.name != shape.user and self._expected_end(job) > start for job in jobs) or any(
            claim.shape.user != shape.user and claim.start < end and start < claim.end
            for claim in claims
            if shape.exclusive_to_user or claim.shape.exclusive_to_user
        )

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
        end = time_limit_at(job) or unlimited
        if reservation := self._cluster.reservations.get(job.request.reservation):
            end = min(end, reservation.ends_at)
        return soon if has_ended(job) else max(soon, end)


def expected_seconds(limit_minutes: int) -> int:
    return 60 * (limit_minutes or YEAR_MINUTES)
