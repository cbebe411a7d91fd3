"""Asking the scheduler what it would do, without its doing it."""

import heapq
from collections.abc import Iterator
from enum import Enum
from itertools import islice
from typing import NamedTuple

from sortedcontainers import SortedList

from stoker_protos.job_pb2 import Job
from stoker_scheduler.core import review, scheduling
from stoker_scheduler.core.agenda import Order
from stoker_scheduler.core.cluster import Cluster
from stoker_scheduler.core.forecast import Claim, Forecast, Plan, expected_seconds
from stoker_scheduler.core.judge import Judge
from stoker_scheduler.core.node import NodeState
from stoker_scheduler.core.pool import Room
from stoker_scheduler.core.prospects import Prospect, prospects_of
from stoker_scheduler.core.queue import Line, Rank, Wait
from stoker_scheduler.core.shape import Shape
from stoker_scheduler.core.territory import Bar, bar_to

_JOBS_FORETOLD = 16


class Lack(Enum):
    """Why a node that a job may use cannot take its part of it now."""

    OUT_OF_SERVICE = "out of service"
    TOO_SMALL = "too small"
    RESERVED = "reserved before it would end"
    CLEANING_UP = "cleaning up after a lost job"
    OTHER_USERS = "kept from other users by --exclusive=user"
    GPUS = "too few GPUs free"
    CPUS = "too few CPUs free"
    MEMORY = "too little memory free"
    CLAIMED = "kept for a job ahead"


class Refusal(NamedTuple):
    cause: Bar | Lack
    free: Room
    # With CLAIMED: the first claim in its way. Without backfill there is none, and nodes are kept all the same.
    claim: Claim | None = None


class Rehearsal:
    """For one pending job. It holds for as long as the cluster does not change."""

    def __init__(self, cluster: Cluster, job: Job) -> None:
        # Priorities have drifted since the last pass, and the next one would begin with this.
        cluster.agenda.refresh_due()
        self._cluster, self._job = cluster, job
        self._line = _alone(*review.place_of(cluster, job))
        self._judges: dict[Order, Judge | None] = {}

    def plan_for(self, draft: Job) -> Plan | None:
        """Where it would start at once if it were `draft`, as far as the queue, limits and nodes decide."""
        line = _alone(*review.place_of(self._cluster, draft))
        if not _plan(Judge(self._cluster), line.shape):
            return None
        judge = self._judge_before(line)
        return _plan(judge, line.shape) if judge else None

    def ahead(self) -> Iterator[int]:
        """The ids of the jobs before it that wait for nodes of its partitions, the first first."""
        own, partitions = self._cluster.priorities.order(self._line), set(self._line.shape.partitions)
        for order, shape, rank in _queued(self._cluster):
            if order >= own:
                return
            if rank.job_id != self._job.id and not partitions.isdisjoint(shape.partitions):
                yield rank.job_id

    def expected_start(self) -> Plan | None:
        """Behind the first jobs of the queue. If it is far back, that is only the earliest that it can hope for."""
        future, plans = foretell(self._cluster, until=self._job.id)
        shape = self._line.shape
        not_before = max(self._cluster.now, self._job.request.begin_at)
        return plans.get(self._job.id) or future.soonest(shape, prospects_of(self._cluster, shape), not_before)

    def refusals(self, prospect: Prospect) -> dict[str, Refusal | None]:
        """For each node of the partition. None means that it has room for a part of the job."""
        cluster = self._cluster
        judge = self._judge_before(self._line) or Judge(cluster)
        end = cluster.now + expected_seconds(self._line.shape.min_minutes or prospect.minutes)
        reservations = judge.future.reservations_of_others(self._line.shape, cluster.now, end)
        reserved = {name for reservation in reservations for name in reservation.nodes}
        nodes = (cluster.nodes[name] for name in cluster.partitions[prospect.partition].nodes)
        return {node.name: self._refusal(judge, prospect, node, end, node.name in reserved) for node in nodes}

    def _refusal(self, judge: Judge, prospect: Prospect, node: NodeState, end: float, reserved: bool) -> Refusal | None:
        cluster, shape, demand, future = self._cluster, self._line.shape, prospect.demand, judge.future
        free = demand.room_in(node.pool)
        if bar := bar_to(cluster, shape, node):
            return Refusal(bar, free)
        if not node.in_service:
            return Refusal(Lack.OUT_OF_SERVICE, free)
        if not prospect.territory.serves(node, prospect.floors_for_part):
            is_listed = prospect.territory.listed is None or node in prospect.territory.listed
            return Refusal(Lack.TOO_SMALL if is_listed else Bar.NOT_CHOSEN, free)
        floor = prospect.floors_for_part[cluster.vacancies.stock_of(node)]
        left = future.room(node, demand, cluster.now, end)
        for applies, lack in (
            (reserved, Lack.RESERVED),
            (node.stale, Lack.CLEANING_UP),
            (free.gpus < floor.gpus, Lack.GPUS),
            (free.cpus < floor.cpus, Lack.CPUS),
            (free.memory_mb < floor.memory_mb, Lack.MEMORY),
            (future.has_strangers(node, shape, cluster.now, end), Lack.OTHER_USERS),
        ):
            if applies:
                return Refusal(lack, free)
        if (
            judge.is_shunned(node)
            or left.gpus < floor.gpus
            or left.cpus < floor.cpus
            or left.memory_mb < floor.memory_mb
        ):
            claims = future.claims_on(node, cluster.now, end)
            return Refusal(Lack.CLAIMED, free, min(claims, key=lambda claim: claim.start, default=None))
        return None

    def _judge_before(self, line: Line) -> Judge | None:
        """As a pass would have it on reaching that line. None if another job would start first."""
        order = self._cluster.priorities.order(line)
        if order not in self._judges:
            judge = Judge(self._cluster)
            verdicts = scheduling.verdicts(self._cluster, judge, before=order, without=self._job.id)
            self._judges[order] = judge if all(isinstance(found, Wait) for _, found in verdicts) else None
        return self._judges[order]


def foretell(cluster: Cluster, most: int = _JOBS_FORETOLD, until: int = 0) -> tuple[Forecast, dict[int, Plan]]:
    """Keep places for the first jobs that want only nodes, up to the one named. The plans are by job id."""
    future, plans = Forecast(cluster), {}
    for _, shape, rank in islice(_queued(cluster), most):
        if plan := future.claim(rank.job_id, shape):
            plans[rank.job_id] = plan
        if rank.job_id == until:
            break
    return future, plans


def _queued(cluster: Cluster) -> Iterator[tuple[Order, Shape, Rank]]:
    """The jobs that want only nodes, in the order that they have now."""
    behind: list[tuple[Order, int, Line]] = []

    def take_next() -> tuple[Order, Shape, Rank]:
        order, place, line = heapq.heappop(behind)
        if place + 1 < len(line.ranks):
            heapq.heappush(
                behind, (cluster.priorities.order(_alone(line.shape, line.ranks[place + 1])), place + 1, line)
            )
        return order, line.shape, line.ranks[place]

    for line in cluster.agenda.in_order():
        if scheduling.wait_of(cluster, line.ranks[0].job_id).is_for_nodes:
            order = cluster.agenda.entries[line].order
            heapq.heappush(behind, (order, 0, line))
            while behind and behind[0][0] <= order:
                yield take_next()
    while behind:
        yield take_next()


def _alone(shape: Shape, rank: Rank) -> Line:
    return Line(shape, SortedList([rank]))


def _plan(judge: Judge, shape: Shape) -> Plan | None:
    prospects = judge.open_prospects(shape)
    return None if isinstance(prospects, Wait) else judge.plan(shape, prospects)
