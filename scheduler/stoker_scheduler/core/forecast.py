"""What will be free on each node and when, if every job runs to its time limit.

A job that cannot start yet claims its place in this future. A later job starts only where it fits
for its whole length beside those claims, so it never delays the jobs that made them.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from math import inf
from typing import NamedTuple

from stoker_protos.cluster_pb2 import Reservation
from stoker_scheduler.core import switches
from stoker_scheduler.core.cluster import Cluster
from stoker_scheduler.core.demand import Demand
from stoker_scheduler.core.node import NodeState
from stoker_scheduler.core.placement import fit, fit_on_one, fit_on_several
from stoker_scheduler.core.pool import Portion, Room
from stoker_scheduler.core.prospects import Prospect, prospects_of
from stoker_scheduler.core.shape import Shape
from stoker_scheduler.core.vacancies import YEAR_MINUTES

# A reservation with one of these may share its nodes with another.
OVERLAPPING_FLAGS = frozenset({"MAINT", "OVERLAP"})
# How many nodes with room are compared, where there are more: for an image or a good split, and for a switch.
_NODES_COMPARED, _NODES_COMPARED_FOR_SWITCH = 32, 1024
# Once a search for the earliest start has found one and has seen so many nodes, it looks no further.
_NODES_SEARCHED = 256
_MOMENTS_TRIED_IN_TURN = 12


class Plan(NamedTuple):
    prospect: Prospect
    portions: list[Portion]
    start: float
    minutes: int

    @property
    def end(self) -> float:
        return self.start + expected_seconds(self.minutes)


class Claim(NamedTuple):
    job_id: int
    start: float
    end: float
    portion: Portion
    demand: Demand
    shape: Shape


class Forecast:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._vacancies = cluster, cluster.vacancies
        self._claims: dict[str, list[Claim]] = {}

    @property
    def has_claims(self) -> bool:
        return bool(self._claims)

    def still_holds(self, shape: Shape, plan: Plan) -> bool:
        """Whether a plan that an earlier forecast made for the future fits this one."""
        footprints = (prospect.footprint for prospect in prospects_of(self._cluster, shape) if not prospect.obstacle)
        if plan.start <= self._cluster.now or plan.prospect.footprint not in footprints:
            return False
        nodes = (self._cluster.nodes.get(portion.node) for portion in plan.portions)
        serving = (node for node in nodes if node and node.in_service)
        rooms = list(self._rooms(shape, plan.prospect.demand, serving, plan.start, plan.end))
        return len(rooms) == len(plan.portions) and all(
            room.cpus >= portion.cpus and room.memory_mb >= portion.memory_mb and room.gpus >= portion.gpus
            for room, portion in zip(rooms, plan.portions, strict=True)
        )

    def plan_now(
        self, shape: Shape, prospect: Prospect, minutes: int, shun: Callable[[NodeState], bool]
    ) -> Plan | None:
        self._vacancies.catch_up()
        now, demand, territory, required = self._cluster.now, prospect.demand, prospect.territory, shape.choice.required
        end = now + expected_seconds(minutes)
        named = [node for node in territory.required if node.in_service]

        def rooms(nodes: Iterable[NodeState]) -> Iterator[Room]:
            if key := shape.image_key:
                nodes = iter(nodes)
                first = sorted(islice(nodes, _NODES_COMPARED), key=lambda n: key not in n.record.inventory.images)
                nodes = chain(first, nodes)
            nodes = chain(named, (node for node in nodes if node.name not in required)) if required else nodes
            return self._rooms(shape, demand, (node for node in nodes if not shun(node)), now, end)

        portions = None
        if prospect.floors_for_all:
            portions = fit_on_one(
                demand, rooms(() if required else territory.tightest(prospect.floors_for_all)), required
            )
        if not portions and demand.max_nodes > 1:
            # Left to choose how many nodes it takes, a job should take few.
            search = territory.roomiest if demand.is_elastic else territory.tightest
            portions = self._spread(demand, rooms(search(prospect.floors_for_part)), required)
        return Plan(prospect, portions, now, minutes) if portions else None

    def soonest(
        self, shape: Shape, prospects: Iterable[Prospect], not_before: float, promised: Iterable[str] = ()
    ) -> Plan | None:
        """It is no later than the `promised` nodes allow, however early the search has to stop."""
        self._vacancies.catch_up()
        plans = (self._earliest(shape, each, not_before, promised) for each in prospects if not each.obstacle)
        return min(filter(None, plans), key=lambda plan: plan.start, default=None)

    def claim(self, job_id: int, shape: Shape, promised: Iterable[str] = ()) -> Plan | None:
        """Keep the soonest place for one job of this shape."""
        if plan := self.soonest(shape, prospects_of(self._cluster, shape), self._cluster.now, promised):
            self.keep(job_id, shape, plan)
        return plan

    def keep(self, job_id: int, shape: Shape, plan: Plan) -> None:
        for portion in plan.portions:
            claim = Claim(job_id, plan.start, plan.end, portion, plan.prospect.demand, shape)
            self._claims.setdefault(portion.node, []).append(claim)

    def claims_on(self, node: NodeState, start: float, end: float) -> list[Claim]:
        return [claim for claim in self._claims.get(node.name, ()) if claim.start < end and start < claim.end]

    def reservations_of_others(self, shape: Shape, start: float, end: float) -> list[Reservation]:
        own = self._cluster.reservations.get(shape.reservation)
        if shape.demand.weightless or (own and OVERLAPPING_FLAGS.intersection(own.flags)):
            return []
        others = (other for other in self._cluster.reservations.values() if other is not own)
        return [other for other in others if other.starts_at < end and start < other.ends_at]

    def has_strangers(self, node: NodeState, shape: Shape, start: float, end: float) -> bool:
        """Whether --exclusive=user, this shape's or another job's, stands between it and the node."""
        cluster = self._cluster
        if not shape.exclusive_to_user and not cluster.exclusive_to_user:
            return False
        others = node.shares if shape.exclusive_to_user else node.shares.keys() & cluster.exclusive_to_user
        staying = (job_id for job_id in others if max(cluster.now + 1, self._vacancies.expected_end(job_id)) > start)
        return any(
            cluster.jobs[job_id].user.name != shape.user and node.shares[job_id].cpus for job_id in staying
        ) or any(
            claim.shape.user != shape.user and (shape.exclusive_to_user or claim.shape.exclusive_to_user)
            for claim in self.claims_on(node, start, end)
        )

    def room(self, node: NodeState, demand: Demand, start: float, end: float) -> Room:
        """The least that is free at any moment from `start` to `end`."""
        claims = self.claims_on(node, start, end) if node.name in self._claims else ()
        if not claims:
            return self._unclaimed_room(node, demand.gpu_type, demand.shards, start)
        moments = {start, *(claim.start for claim in claims if claim.start > start)}
        rooms = [self._room_at(node, demand, [c for c in claims if c.start <= at < c.end], at) for at in moments]
        return rooms[0] if len(rooms) == 1 else Room(*map(min, zip(*rooms, strict=True)))

    def _room_at(self, node: NodeState, demand: Demand, claims: list[Claim], moment: float) -> Room:
        room = self._unclaimed_room(node, demand.gpu_type, demand.shards, moment)
        gpus = room.gpus
        # Which GPU a job is given is not foreseen, so it must leave enough of every type that it might take.
        for gpu_type in {claim.demand.gpu_type for claim in claims if claim.portion.gpus}:
            if demand.gpu_type in ("", gpu_type) or not gpu_type:
                claimed = sum(c.portion.gpus for c in claims if not gpu_type or c.demand.gpu_type in ("", gpu_type))
                gpus = min(gpus, self._unclaimed_room(node, gpu_type, 0, moment).gpus - claimed)
        cpus = room.cpus - sum(claim.portion.cpus for claim in claims)
        memory_mb = room.memory_mb - sum(claim.portion.memory_mb for claim in claims)
        return Room(room.node, cpus, memory_mb, max(0, gpus), room.total_cpus, room.total_memory_mb)

    def _unclaimed_room(self, node: NodeState, gpu_type: str, shards: int, moment: float) -> Room:
        # A job that is overdue may be gone in a moment, but is not yet.
        if moment < self._cluster.now + 1:
            return node.pool.room(gpu_type, shards)
        return self._vacancies.outlook(node, gpu_type, shards).at(moment)

    def _rooms(
        self, shape: Shape, demand: Demand, nodes: Iterable[NodeState], start: float, end: float
    ) -> Iterator[Room]:
        reservations = self.reservations_of_others(shape, start, end) if self._cluster.reservations else ()
        closed = {name for reservation in reservations for name in reservation.nodes}
        for node in nodes:
            is_closed = node.name in closed or (node.stale and start <= self._cluster.now)
            if not is_closed and not self.has_strangers(node, shape, start, end):
                yield self.room(node, demand, start, end)

    def _spread(self, demand: Demand, rooms: Iterator[Room], required: frozenset[str]) -> list[Portion] | None:
        seen: list[Room] = []
        portions, step = (
            None,
            max(_NODES_COMPARED * demand.is_elastic, demand.max_nodes if demand.wide else demand.min_nodes),
        )
        usable = (room for room in rooms if demand.fits(room, demand.least_tasks()))
        while not portions and (more := list(islice(usable, max(step, len(seen))))):
            seen += more
            portions = fit_on_several(demand, seen, required) if len(seen) >= demand.min_nodes else None
        if portions and self._cluster.config.switches:
            seen += islice(usable, _NODES_COMPARED_FOR_SWITCH)
            return switches.regroup(self._cluster, demand, seen, required, portions)
        return portions

    def _earliest(self, shape: Shape, prospect: Prospect, not_before: float, promised: Iterable[str]) -> Plan | None:
        territory, floors = prospect.territory, prospect.floors_for_part
        former = filter(None, map(self._cluster.nodes.get, promised))
        nodes = dict.fromkeys(node for node in (*territory.required, *former) if territory.serves(node, floors))
        candidates = territory.soonest(floors)
        if prospect.demand.max_nodes == 1:
            return self._earliest_on_one(candidates, shape, prospect, not_before)
        first = list(islice(candidates, prospect.demand.min_nodes))
        if len(first) < prospect.demand.min_nodes or first[-1][0] == inf:
            return None
        not_before, plan = max(not_before, first[-1][0]), None
        more = first + list(islice(candidates, max(0, len(prospect.outline or ()) - len(first)) + 3))
        while more:
            nodes.update(dict.fromkeys(node for _, node in more))
            plan = self._earliest_on(list(nodes), shape, prospect, not_before)
            if plan and (
                plan.start <= max(not_before, more[-1][0], self._cluster.now + 1) or len(nodes) > _NODES_SEARCHED
            ):
                break
            more = list(islice(candidates, 2 * len(nodes)))
        return plan

    def _earliest_on_one(
        self, candidates: Iterable[tuple[float, NodeState]], shape: Shape, prospect: Prospect, not_before: float
    ) -> Plan | None:
        best = None
        for searched, (bound, node) in enumerate(candidates):
            bound = max(bound, not_before)
            if bound >= (best.start if best else inf) or (best and searched > _NODES_SEARCHED):
                break
            best = self._earliest_on([node], shape, prospect, bound, best.start if best else inf) or best
        return best

    def _earliest_on(
        self, nodes: list[NodeState], shape: Shape, prospect: Prospect, not_before: float, before: float = inf
    ) -> Plan | None:
        def plan_at(start: float) -> Plan | None:
            rooms = self._rooms(shape, prospect.demand, nodes, start, start + expected_seconds(prospect.minutes))
            portions = fit(prospect.demand, rooms, shape.choice.required)
            return Plan(prospect, portions, start, prospect.minutes) if portions else None

        cluster = self._cluster
        soon = cluster.now + 1
        if plan := plan_at(not_before):
            return plan
        ends = {moment for node in nodes for moment in self._vacancies.outlook(node).moments}
        ends.update(claim.end for node in nodes for claim in self._claims.get(node.name, ()))
        ends.update(reservation.ends_at for reservation in cluster.reservations.values())
        later = sorted(end for end in ends | {soon} if not_before < end < before and end >= soon)
        # Without claims and reservations room only grows. With them, halving may miss a gap, but not the last moment.
        if len(later) > _MOMENTS_TRIED_IN_TURN:
            later = later[bisect_left(later, True, hi=len(later) - 1, key=lambda at: bool(plan_at(at))) :]
        return next(filter(None, map(plan_at, later)), None)


def expected_seconds(limit_minutes: int) -> int:
    return 60 * (limit_minutes or YEAR_MINUTES)
