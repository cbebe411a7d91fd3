"""Whether a line's first job may start now, given what the lines ahead of it were told. It changes nothing."""

from bisect import bisect_left
from math import inf

from stoker.text import counted
from stoker_scheduler.core.agenda import Group
from stoker_scheduler.core.cluster import Cluster
from stoker_scheduler.core.forecast import Forecast, Plan, expected_seconds
from stoker_scheduler.core.node import NodeState
from stoker_scheduler.core.placement import fit
from stoker_scheduler.core.prospects import Prospect, prospects_of
from stoker_scheduler.core.queue import PRIORITY, RESOURCES, Line, Wait
from stoker_scheduler.core.shape import Shape
from stoker_scheduler.core.sharing import limits, preemption
from stoker_scheduler.core.territory import Awaited
from stoker_scheduler.core.vacancies import YEAR_MINUTES

# How many blocked lines are given a place in the future, besides the first for each node. Others can be overtaken.
MOST_CLAIMS = 4
# For so long a claim that is not the first keeps its place, if that is still free, and looks for no better one.
_PROMISE_SECONDS = 300


class Judge:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._future = Forecast(cluster)
        # Blocked lines yet to claim their place. That is costly, so it waits until a later job could start.
        self._unclaimed: list[tuple[int, Shape, Group]] = []
        self._blocked = 0
        # Licenses that a job further ahead waits for.
        self._awaited_licenses: set[str] = set()
        self._awaited = Awaited(cluster)
        # Nodes that a job further ahead will use once its pool has started the rest.
        self._gathered: set[str] = set()
        # For what has found no room: the shortest time that it was tried for.
        self._too_long: dict[object, float] = {}
        samples = (stock.sample for stock in cluster.vacancies.stocks())
        # Whether it makes no difference to the room that a job finds whose job it is.
        self.is_impartial = not cluster.exclusive_to_user and len({node.record.owner for node in samples}) < 2

    @property
    def future(self) -> Forecast:
        """With the claims of all that are blocked so far."""
        future, now = self._future, self._cluster.now
        for job_id, shape, group in self._unclaimed:
            plan = group.promise
            is_recent = future.has_claims and 0 < now - group.promised_at < _PROMISE_SECONDS
            if plan and is_recent and future.still_holds(shape, plan):
                future.keep(job_id, shape, plan)
            else:
                promised = [portion.node for portion in plan.portions] if plan else []
                group.promise, group.promised_at = future.claim(job_id, shape, promised), now
        self._unclaimed.clear()
        return future

    def is_hopeless(self, line: Line) -> bool:
        """Whether what became of the lines ahead shows that it will neither start, claim nor preempt."""
        cluster, shape = self._cluster, line.shape
        if self._blocked < MOST_CLAIMS or not self.is_impartial or cluster.reservations:
            return False
        if shape.min_minutes or shape.licenses or shape.reservation or preemption.is_open_to(cluster, shape):
            return False
        prospects = prospects_of(cluster, shape)
        for each in prospects:
            if each.obstacle or (each.minutes or YEAR_MINUTES) < self._too_long.get(each.footprint, inf):
                return False
        return bool(prospects)

    def is_shunned(self, node: NodeState) -> bool:
        return node.name in self._gathered or (not self._cluster.config.jobs.backfill and node in self._awaited)

    def open_prospects(self, shape: Shape) -> list[Prospect] | Wait:
        """Those in which it wants nothing but room, or else what it waits for."""
        prospects = prospects_of(self._cluster, shape)
        if not prospects:
            return Wait("PartitionConfig", "Its partition no longer exists.")
        open_ones = [prospect for prospect in prospects if not prospect.obstacle]
        # A pool starts no machine for a job that is over a limit, so then the limit is what it waits for.
        hopeful = open_ones or [prospect for prospect in prospects if prospect.awaits_machines]
        obstacle = self._reservation_obstacle(shape) or (None if hopeful else prospects[0].obstacle)
        allowed = obstacle or limits.within_limits(self._cluster, shape, hopeful)
        if isinstance(allowed, Wait):
            return allowed
        for prospect in () if open_ones else allowed:
            self._gathered.update(self._cluster.pools[prospect.partition].gathered.get(shape, ()))
        return self._lack_of_licenses(shape) or allowed[0].obstacle or allowed

    def plan(self, shape: Shape, prospects: list[Prospect]) -> Plan | None:
        for prospect in prospects:
            plan = self._longest_plan(self._future, shape, prospect)
            nodes = (self._cluster.nodes[portion.node] for portion in plan.portions) if plan else ()
            if self._unclaimed and any(node in self._awaited for node in nodes):
                plan = self._longest_plan(self.future, shape, prospect)
            if plan:
                return plan
        return None

    def block(self, line: Line, prospects: list[Prospect]) -> Wait:
        shape = line.shape
        if self._cluster.reservations:
            waits = [self._kept_out(shape, prospect) for prospect in prospects]
            if waits[0] and all(waits):
                return waits[0]
        first = False
        for prospect in prospects:
            first |= self._awaited.add(prospect.territory)
        self._blocked += 1
        # The first for its nodes always claims, however long the queue for other nodes is.
        if first or self._blocked <= MOST_CLAIMS:
            self._unclaimed.append((line.ranks[0].job_id, shape, self._cluster.agenda.entries[line].group))
        return RESOURCES if first else PRIORITY

    def _reservation_obstacle(self, shape: Shape) -> Wait | None:
        if shape.reservation:
            reservation = self._cluster.reservations.get(shape.reservation)
            if reservation is None:
                return Wait("ReservationDeleted", f"Reservation {shape.reservation} no longer exists.")
            if self._cluster.now < reservation.starts_at:
                return Wait("Reservation", f"Reservation {shape.reservation} has not begun.")
        return None

    def _lack_of_licenses(self, shape: Shape) -> Wait | None:
        """They go in order, or jobs that need one would for ever overtake a job that needs several."""
        for name, count in shape.licenses:
            if name in self._awaited_licenses:
                return Wait("Licenses", f"A job ahead of it waits for {name} licenses.")
            total = self._cluster.config.licenses.get(name, 0)
            if count > total:
                return Wait("Licenses", f"The cluster now has only {counted(total, f'{name} license')}.")
            if self._cluster.licenses_in_use[name] + count > total:
                self._awaited_licenses.add(name)
                return Wait("Licenses", f"Too few {name} licenses are free.")
        return None

    def _longest_plan(self, future: Forecast, shape: Shape, prospect: Prospect) -> Plan | None:
        """With the full time limit or, given --time-min, as much of it as there is room for."""
        # Room only shrinks in a pass, so what did not fit once is not tried again.
        request = prospect.footprint if self.is_impartial else (prospect.footprint, shape.user, shape.exclusive_to_user)

        def plan_for(minutes: int) -> Plan | None:
            if (length := minutes or YEAR_MINUTES) >= self._too_long.get(request, inf):
                return None
            if not (plan := future.plan_now(shape, prospect, minutes, self.is_shunned)):
                self._too_long[request] = length if future.has_claims or self._cluster.reservations else 0
            return plan

        plan = plan_for(prospect.minutes)
        if plan or not shape.min_minutes or not plan_for(shape.min_minutes):
            return plan
        lengths = range(shape.min_minutes, prospect.minutes or YEAR_MINUTES)
        return plan_for(shape.min_minutes + bisect_left(lengths, True, key=lambda m: not plan_for(m)) - 1)

    def _kept_out(self, shape: Shape, prospect: Prospect) -> Wait | None:
        """If reservations leave it too few nodes. It then claims nothing, for the others would stand idle meanwhile."""
        now, demand = self._cluster.now, prospect.demand
        end = now + expected_seconds(shape.min_minutes or prospect.minutes)
        others = self._future.reservations_of_others(shape, now, end)
        closed = {name for reservation in others for name in reservation.nodes}
        nodes = [node for node in prospect.territory.sample(len(closed) + demand.max_nodes) if node.in_service]
        names = {node.name for node in nodes}
        in_the_way = [reservation for reservation in others if not names.isdisjoint(reservation.nodes)]
        rooms = (demand.capacity_of(node.pool) for node in nodes if node.name not in closed)
        if not in_the_way or fit(demand, rooms, shape.choice.required):
            return None
        first = min(in_the_way, key=lambda reservation: reservation.starts_at)
        reason = "Reserved for maintenance" if "MAINT" in first.flags else "May be reserved for other job"
        when = "now" if first.starts_at <= now else "before it would end; a shorter --time may let it start"
        return Wait(f"ReqNodeNotAvail, {reason}", f"Reservation {first.name} takes its nodes {when}.")
