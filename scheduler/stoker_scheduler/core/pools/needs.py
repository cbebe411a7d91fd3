"""Which nodes the waiting jobs need: they are placed, in order, on what the pools have and then on what they could get.

A job counts only whole, and only if nothing but room keeps it from starting together with those ahead of it.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice, repeat
from typing import NamedTuple

from stoker_protos.pools_pb2 import PoolMachine
from stoker_scheduler.core import arrays
from stoker_scheduler.core.cluster import Cluster
from stoker_scheduler.core.placement import fit
from stoker_scheduler.core.pool import Portion, Room
from stoker_scheduler.core.pools import fleet, outlook
from stoker_scheduler.core.pools.state import PoolState
from stoker_scheduler.core.prospects import Prospect, prospects_of
from stoker_scheduler.core.queue import Line, Wait
from stoker_scheduler.core.shape import Shape
from stoker_scheduler.core.sharing import limits
from stoker_scheduler.core.territory import bar_to

# Jobs further back are counted once these have started.
_MOST_JOBS = 2000


class Need(NamedTuple):
    # Those that waiting jobs would use, whether or not they exist.
    nodes: list[str]
    gathered: dict[Shape, set[str]]


def by_pool(cluster: Cluster) -> dict[str, Need]:
    drafts = {name: _Draft(cluster, pool) for name, pool in cluster.pools.items()}
    allowances, placed = _Allowances(cluster), 0
    for line in cluster.agenda.in_order():
        if drafts.keys().isdisjoint(line.shape.partitions) or line.shape.reservation:
            continue
        seats = (_seats(drafts[each.partition], line.shape, each, allowances) for each in _open(cluster, line.shape))
        # A job is drawn before its seat, so that no seat is taken for none.
        placed += sum(1 for _ in islice(zip(_jobs(cluster, line), chain(*seats), strict=False), _MOST_JOBS - placed))
        if placed >= _MOST_JOBS:
            break
    return {name: Need(list(draft.taken), draft.gathered) for name, draft in drafts.items()}


def _open(cluster: Cluster, shape: Shape) -> list[Prospect]:
    in_pools = (each for each in prospects_of(cluster, shape) if each.partition in cluster.pools)
    prospects = [each for each in in_pools if not each.obstacle or each.awaits_machines]
    allowed = limits.within_limits(cluster, shape, prospects) if prospects else []
    return [] if isinstance(allowed, Wait) else allowed


def _jobs(cluster: Cluster, line: Line) -> Iterator[None]:
    """One for each job and task of the line that could run at the same time."""
    counted: Counter[int] = Counter()
    for rank in islice(line.ranks, _MOST_JOBS):
        job = cluster.jobs[rank.job_id]
        tasks = len(arrays.tasks_of(job)) if job.array.tasks else 1
        if throttle := job.array.throttle:
            array = job.array.job_id
            tasks = max(0, min(tasks, throttle - len(cluster.array_started[array]) - counted[array]))
            counted[array] += tasks
        yield from repeat(None, tasks)


def _seats(draft: "_Draft", shape: Shape, prospect: Prospect, allowances: "_Allowances") -> Iterator[None]:
    """Each one that is drawn takes the room of one job."""
    demand, required = replace(prospect.demand, wide=False), shape.choice.required
    rooms, new_rooms = draft.rooms(shape, prospect)
    while draft.may_place_more:
        offered = chain(rooms.values(), islice(new_rooms.values(), demand.max_nodes + len(required)))
        portions = fit(demand, offered, required)
        if not portions or not draft.has_space_for(portions) or not allowances.take(shape, portions):
            return
        if prospect.awaits_machines and len(portions) > 1:
            draft.gathered.setdefault(shape, {portion.node for portion in portions})
        for portion in portions:
            draft.take(portion)
            before = rooms[portion.node] if portion.node in rooms else new_rooms.pop(portion.node)
            room = rooms[portion.node] = _less(before, portion)
            if not demand.fits(room, demand.least_tasks()):
                del rooms[portion.node]
        yield None


class _Draft:
    """A pool as it would be with the jobs that have been placed so far."""

    def __init__(self, cluster: Cluster, pool: PoolState) -> None:
        self.taken: dict[str, Portion] = {}
        self.gathered: dict[Shape, set[str]] = {}
        self._cluster, self._pool = cluster, pool
        machines = pool.record.machines
        self._unfree = {machine.node for machine in machines}
        reserved = {name for reservation in cluster.reservations.values() for name in reservation.nodes}
        nodes = (cluster.nodes[machine.node] for machine in machines if machine.phase == PoolMachine.JOINED)
        self._nodes = [node for node in nodes if not fleet.fault_of(node) and node.name not in reserved]
        self._coming = [machine.node for machine in machines if machine.phase < PoolMachine.JOINED]
        may_start = pool.record.retry_at <= cluster.now
        self._space = max(0, pool.allowance(cluster.now) - len(machines)) if may_start else 0

    @property
    def may_place_more(self) -> bool:
        """Until a node has shown what it holds, there is no telling how many a second job would add."""
        return not self.taken or self._pool.is_sized

    def rooms(self, shape: Shape, prospect: Prospect) -> tuple[dict[str, Room], dict[str, Room]]:
        """By node: what is left of those that it has or awaits, and those that it could start."""
        demand, choice = prospect.demand, shape.choice
        rooms = [demand.room_in(node.pool) for node in self._nodes if not bar_to(self._cluster, shape, node)]
        new_names: list[str] = []
        if not shape.constraint:
            empty = demand.capacity_of(outlook.model(self._pool, demand).pool)
            rooms += (empty._replace(node=name) for name in self._coming if choice.allows(name))
            names = chain(sorted(choice.required), sorted(choice.among) or self._pool.names())
            free = (name for name in names if name not in self._unfree and self._pool.owns(name))
            new_names = list(islice(filter(choice.allows, free), self._space + len(choice.required)))
        left = (_less(room, self.taken[room.node]) if room.node in self.taken else room for room in rooms)
        usable = {room.node: room for room in left if demand.fits(room, demand.least_tasks())}
        return usable, {name: empty._replace(node=name) for name in new_names}

    def has_space_for(self, portions: list[Portion]) -> bool:
        return sum(portion.node not in self._unfree for portion in portions) <= self._space

    def take(self, portion: Portion) -> None:
        name = portion.node
        if name not in self._unfree:
            self._unfree.add(name)
            self._coming.append(name)
            self._space -= 1
        if held := self.taken.get(name):
            portion = Portion(name, *(a + b for a, b in zip(held[1:], portion[1:], strict=True)))
        self.taken[name] = portion


class _Allowances:
    """The licenses, and the limits on running jobs, less what the jobs that have been placed would take."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._taken: Counter[object] = Counter()

    def take(self, shape: Shape, portions: list[Portion]) -> bool:
        cluster = self._cluster
        claims: list[tuple[object, int, float]] = [
            (name, count, cluster.config.licenses.get(name, 0) - cluster.licenses_in_use[name])
            for name, count in shape.licenses
        ]
        cpus, memory_mb, gpus = (sum(amounts) for amounts in zip(*(part[2:] for part in portions), strict=True))
        size = (1, cpus, memory_mb, len(portions), gpus)
        for rule in limits.on_running_jobs(cluster, shape):
            claims.append(((rule.tally, rule.kind), size[rule.kind], rule.bound - rule.tally.held[rule.kind]))
        if any(amount and self._taken[key] + amount > free for key, amount, free in claims):
            return False
        self._taken.update({key: amount for key, amount, _ in claims})
        return True


def _less(room: Room, portion: Portion) -> Room:
    return room._replace(
        cpus=room.cpus - portion.cpus, memory_mb=room.memory_mb - portion.memory_mb, gpus=room.gpus - portion.gpus
    )
