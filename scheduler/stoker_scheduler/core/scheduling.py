"""One pass over the queue: first come first served, with backfill."""

import heapq
from bisect import bisect_left
from dataclasses import replace

from stoker.text import counted
from stoker_scheduler.core import arrays, lifecycle
from stoker_scheduler.core.cluster import Cluster
from stoker_scheduler.core.forecast import MOST_CLAIMS, YEAR_MINUTES, Forecast, Plan, expected_seconds
from stoker_scheduler.core.placement import fit
from stoker_scheduler.core.prospects import Prospect, prospects_of
from stoker_scheduler.core.queue import PRIORITY, RESOURCES, Line, Wait
from stoker_scheduler.core.shape import Shape


def schedule(cluster: Cluster) -> None:
    _Pass(cluster).run()


def _reservation_obstacle(cluster: Cluster, shape: Shape) -> Wait | None:
    """What keeps a shape from starting in any partition, however many nodes are free."""
    if shape.reservation:
        reservation = cluster.reservations.get(shape.reservation)
        if reservation is None:
            return Wait("ReservationDeleted", f"Reservation {shape.reservation} no longer exists.")
        if cluster.now < reservation.starts_at:
            return Wait("Reservation", f"Reservation {shape.reservation} has not begun.")
    return None


class _Pass:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._empty_future = Forecast(cluster)
        self._future = Forecast(cluster)
        # Blocked lines yet to claim their place. That is costly, so it waits until a later job could start.
        self._unclaimed: list[Shape] = []
        self._blocked = 0
        # Licenses that a job further ahead waits for.
        self._awaited_licenses: set[str] = set()
        # Nodes that a blocked line could use.
        self._awaited: set[str] = set()

    def run(self) -> None:
        cluster = self._cluster
        heads = [(line.ranks[0], line) for line in cluster.queue.lines.values()]
        heapq.heapify(heads)
        while heads:
            rank, line = heapq.heappop(heads)
            if not line.ranks:
                continue
            # Starting an array's task can take its other records out of their lines.
            if line.ranks[0] == rank and not self._start_first(line):
                continue
            if line.ranks:
                heapq.heappush(heads, (line.ranks[0], line))

    def _start_first(self, line: Line) -> bool:
        found = self._consider(line.shape)
        if isinstance(found, Wait):
            line.wait = found
            return False
        cluster = self._cluster
        job = arrays.first_task(cluster, cluster.jobs[line.ranks[0].job_id])
        lifecycle.start(cluster, job, found)
        arrays.apply_throttle(cluster, job)
        return True

    def _consider(self, shape: Shape) -> Plan | Wait:
        prospects = prospects_of(self._cluster, shape)
        if not prospects:
            return Wait("PartitionConfig", "Its partition no longer exists.")
        open_ones = [prospect for prospect in prospects if not prospect.obstacle]
        obstacle = _reservation_obstacle(self._cluster, shape) or (None if open_ones else prospects[0].obstacle)
        if obstacle := obstacle or self._lack_of_licenses(shape):
            return obstacle
        for prospect in open_ones:
            if plan := self._plan_now(shape, prospect):
                return plan
        return self._block(shape, open_ones)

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

    def _plan_now(self, shape: Shape, prospect: Prospect) -> Plan | None:
        if key := shape.image_key:
            prospect = replace(
                prospect, nodes=sorted(prospect.nodes, key=lambda n: key not in n.record.inventory.images)
            )
        plan = self._longest_plan(self._empty_future, shape, prospect)
        if not plan or self._awaited.isdisjoint(portion.node for portion in plan.portions):
            return plan
        if not self._cluster.config.jobs.backfill:
            others = [node for node in prospect.nodes if node.name not in self._awaited]
            return self._longest_plan(self._empty_future, shape, replace(prospect, nodes=others))
        for blocked in self._unclaimed:
            self._future.claim(blocked)
        self._unclaimed.clear()
        return self._longest_plan(self._future, shape, prospect)

    def _longest_plan(self, future: Forecast, shape: Shape, prospect: Prospect) -> Plan | None:
        """With the full time limit or, given --time-min, as much of it as there is room for."""

        def plan_for(minutes: int) -> Plan | None:
            return future.plan_at(shape, prospect, self._cluster.now, minutes)

        plan = plan_for(prospect.minutes)
        if plan or not shape.min_minutes or not plan_for(shape.min_minutes):
            return plan
        lengths = range(shape.min_minutes, prospect.minutes or YEAR_MINUTES)
        return plan_for(shape.min_minutes + bisect_left(lengths, True, key=lambda m: not plan_for(m)) - 1)

    def _block(self, shape: Shape, prospects: list[Prospect]) -> Wait:
        waits = [self._kept_out(shape, prospect) for prospect in prospects]
        if waits[0] and all(waits):
            return waits[0]
        nodes = {node.name for prospect in prospects for node in prospect.nodes}
        if shape.choice.required and len(shape.choice.required) == shape.demand.max_nodes:
            nodes &= shape.choice.required
        first = not nodes <= self._awaited
        self._awaited |= nodes
        self._blocked += 1
        # The first for its nodes always claims, however long the queue for other nodes is.
        if first or self._blocked <= MOST_CLAIMS:
            self._unclaimed.append(shape)
        return RESOURCES if first else PRIORITY

    def _kept_out(self, shape: Shape, prospect: Prospect) -> Wait | None:
        """If reservations leave it too few nodes. It then claims nothing, for the others would stand idle meanwhile."""
        now = self._cluster.now
        end = now + expected_seconds(shape.min_minutes or prospect.minutes)
        names = {node.name for node in prospect.nodes} if self._cluster.reservations else set()
        in_the_way = [r for r in self._future.reservations_of_others(shape, now, end) if not names.isdisjoint(r.nodes)]
        if not in_the_way:
            return None
        closed = {name for reservation in in_the_way for name in reservation.nodes}
        rooms = (node.pool.capacity(prospect.demand.gpu_type) for node in prospect.nodes if node.name not in closed)
        if fit(prospect.demand, rooms, shape.choice.required):
            return None
        first = min(in_the_way, key=lambda reservation: reservation.starts_at)
        reason = "Reserved for maintenance" if "MAINT" in first.flags else "May be reserved for other job"
        when = "now" if first.starts_at <= now else "before it would end; a shorter --time may let it start"
        return Wait(f"ReqNodeNotAvail, {reason}", f"Reservation {first.name} takes its nodes {when}.")
