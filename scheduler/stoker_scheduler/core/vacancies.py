"""The nodes, indexed by what is free on them now and by when more will be.

Nodes that are alike when empty form a stock. Whether a job may use a node is asked once for its
stock, and where it fits is a search in sorted lists, so neither grows with the size of the cluster.
"""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from math import inf
from typing import TYPE_CHECKING, Any, NamedTuple

from sortedcontainers import SortedKeyList, SortedList

from stoker.jobs import has_ended, time_limit_at
from stoker_protos.job_pb2 import Job
from stoker_scheduler.core.node import NodeState
from stoker_scheduler.core.pool import Room

if TYPE_CHECKING:
    from stoker_scheduler.core.cluster import Cluster

# How long a job with no time limit is expected to run.
YEAR_MINUTES = 365 * 24 * 60
# Among a node's free GPUs, what those with some shards to spare count for.
SOME_SHARDS = 0.5


class Floor(NamedTuple):
    """The least that a node must have free to be worth a look."""

    gpus: float
    cpus: int
    memory_mb: int


class Outlook(NamedTuple):
    """A node's room as its jobs reach their limits: `rooms[n]` is what it has from `moments[n]` on."""

    moments: list[float]
    rooms: list[Room]

    def at(self, moment: float) -> Room:
        return self.rooms[bisect_right(self.moments, moment) - 1]


# Free GPUs, CPUs and memory, the node's place by name, and the node. It is searched for by its beginning.
_ByRoom = tuple[Any, ...]
_ByTime = tuple[float, object, NodeState]
# So many GPUs and CPUs.
_Need = tuple[int, int]


class Stock:
    def __init__(self, vacancies: "Vacancies", partitions: frozenset[str], sample: NodeState) -> None:
        self.partitions = partitions
        self.weight, self.in_service = sample.record.weight, sample.in_service
        self.nodes: SortedKeyList[NodeState, Any] = SortedKeyList(key=lambda node: node.order)
        self._vacancies = vacancies
        self._by_room: SortedList[_ByRoom] = SortedList()
        # For each need that a forecast has asked about.
        self._by_time: dict[_Need, SortedList[_ByTime]] = {}
        self._room_entries: dict[NodeState, _ByRoom] = {}
        self._time_entries: dict[_Need, dict[NodeState, _ByTime]] = {}

    @property
    def sample(self) -> NodeState:
        return self.nodes[0]

    def tightest(self, floor: Floor) -> Iterator[NodeState]:
        """Those with so much free, the fullest first."""
        entries, position = self._by_room, self._by_room.bisect_left(floor)
        while position < len(entries):
            gpus, cpus, memory_mb, _, node = entries[position]
            if cpus < floor.cpus or memory_mb < floor.memory_mb:
                position = entries.bisect_left((gpus, max(cpus, floor.cpus), floor.memory_mb))
            else:
                position += 1
                yield node

    def roomiest(self, floor: Floor) -> Iterator[NodeState]:
        """The same, the emptiest first."""
        entries, end = self._by_room, len(self._by_room)
        while end and (last := entries[end - 1])[0] >= floor.gpus:
            gpus, cpus, memory_mb, _, _ = last
            if cpus < floor.cpus:
                end = entries.bisect_left((gpus,))
            elif memory_mb < floor.memory_mb:
                end = entries.bisect_left((gpus, cpus))
            else:
                start = entries.bisect_left((gpus, cpus, memory_mb))
                yield from (entry[-1] for entry in entries.islice(start, end))
                end = start

    def soonest(self, floor: Floor) -> Iterator[_ByTime]:
        """All, each with a moment before which it will not have so much free, the earliest first."""
        gpus = int(floor.gpus)
        # Rounded down, so that the lists stay few whatever people ask for.
        has_cpus_to_spare = gpus and floor.cpus < self.sample.record.cpus
        need = gpus, 1 if has_cpus_to_spare else 1 << floor.cpus.bit_length() >> 1
        if need not in self._by_time:
            self._time_entries[need] = {node: self._time_entry(node, need) for node in self.nodes}
            self._by_time[need] = SortedList(self._time_entries[need].values())
        return iter(self._by_time[need])

    def file(self, node: NodeState) -> None:
        pool = node.pool
        gpus = len(pool.free_gpus) + SOME_SHARDS * pool.has_spare_shards
        entry = self._room_entries[node] = gpus, len(pool.free_cpus), pool.free_memory_mb, node.order, node
        self._by_room.add(entry)
        for need, entries in self._by_time.items():
            self._time_entries[need][node] = time_entry = self._time_entry(node, need)
            entries.add(time_entry)

    def unfile(self, node: NodeState) -> None:
        self._by_room.remove(self._room_entries.pop(node))
        for need, entries in self._by_time.items():
            entries.remove(self._time_entries[need].pop(node))

    def _time_entry(self, node: NodeState, need: _Need) -> _ByTime:
        for moment, room in zip(*self._vacancies.outlook(node), strict=True):
            if room.gpus >= need[0] and room.cpus >= need[1]:
                return moment, node.order, node
        return inf, node.order, node


class Vacancies:
    """It is told what has changed, and catches up when it is next asked."""

    def __init__(self, cluster: "Cluster") -> None:
        self._cluster = cluster
        self._stocks: dict[object, Stock] = {}
        self._kinds: dict[NodeState, object] = {}
        self._outlooks: dict[NodeState, dict[tuple[str, int], Outlook]] = {}
        # By job id: when it is expected to leave its nodes, and to give up the GPUs that it keeps after that.
        self._ends: dict[int, tuple[float, float]] = {}
        self._partition_members: dict[str, frozenset[str]] = {}
        self._switches: dict[str, list[int]] = {}

        self._is_void = True
        self._altered: dict[NodeState, None] = {}
        self._refilled: dict[NodeState, None] = {}
        self._saved: dict[int, Job] = {}

    def all_altered(self) -> None:
        self._is_void = True

    def node_altered(self, node: NodeState) -> None:
        self._altered[node] = None

    def node_refilled(self, node: NodeState) -> None:
        self._refilled[node] = None

    def job_saved(self, job: Job) -> None:
        if job.id in self._ends or job.allocation:
            self._saved[job.id] = job

    def stocks(self) -> Iterable[Stock]:
        self.catch_up()
        return self._stocks.values()

    def stock_of(self, node: NodeState) -> Stock:
        return self._stocks[self._kinds[node]]

    def switches_over(self, node: str) -> list[int]:
        """Their places in the configuration, the lowest switch first."""
        return self._switches.get(node, [])

    def expected_end(self, job_id: int) -> float:
        return self._ends[job_id][0]

    def outlook(self, node: NodeState, gpu_type: str = "", shards: int = 0) -> Outlook:
        known = self._outlooks.setdefault(node, {})
        if (outlook := known.get((gpu_type, shards))) is None:
            releases = [(self._ends[job_id][0], share) for job_id, share in node.shares.items()]
            releases += [(self._ends[job_id][1], share) for job_id, share in node.kept.items()]
            pool = node.pool.without(())
            outlook = known[gpu_type, shards] = Outlook([-inf], [pool.room(gpu_type, shards)])
            for moment, share in sorted(releases, key=lambda release: release[0]):
                pool.give_back(share)
                outlook.moments.append(moment)
                outlook.rooms.append(pool.room(gpu_type, shards))
        return outlook

    def catch_up(self) -> None:
        if self._is_void:
            self._start_again()
        if self._saved:
            for job in self._saved.values():
                self._retime(job)
            self._saved.clear()
        if self._altered:
            for node in self._altered:
                self._restock(node)
            self._altered.clear()
        if self._refilled:
            for node in self._refilled:
                self._outlooks.pop(node, None)
                if node in self._kinds:
                    stock = self.stock_of(node)
                    stock.unfile(node)
                    stock.file(node)
            self._refilled.clear()

    def _start_again(self) -> None:
        cluster = self._cluster
        self._is_void = False
        self._stocks, self._kinds, self._outlooks, self._ends, self._switches = {}, {}, {}, {}, {}
        closed = cluster.partitions.keys() - cluster.open_partitions
        self._partition_members = {name: frozenset(cluster.partitions[name].nodes) for name in closed}
        for place, switch in sorted(enumerate(cluster.config.switches), key=lambda entry: len(entry[1].nodes)):
            for name in switch.nodes:
                self._switches.setdefault(name, []).append(place)
        self._altered = dict.fromkeys(cluster.nodes.values())
        holders = (job_id for node in self._altered for job_id in (*node.shares, *node.kept))
        self._saved = {job_id: cluster.jobs.get(job_id) or cluster.retained[job_id] for job_id in holders}

    def _restock(self, node: NodeState) -> None:
        self._outlooks.pop(node, None)
        self._refilled.pop(node, None)
        if (kind := self._kinds.pop(node, None)) is not None:
            stock = self._stocks[kind]
            stock.unfile(node)
            stock.nodes.remove(node)
            if not stock.nodes:
                del self._stocks[kind]
        if self._cluster.nodes.get(node.name) is node:
            listing = (name for name, members in self._partition_members.items() if node.name in members)
            partitions = frozenset((*listing, *self._cluster.partitions_open_to(node.name)))
            kind = self._kinds[node] = partitions, node.kind
            stock = self._stocks.get(kind) or self._stocks.setdefault(kind, Stock(self, partitions, node))
            stock.nodes.add(node)
            stock.file(node)

    def _retime(self, job: Job) -> None:
        if not job.allocation or (has_ended(job) and not job.completing_nodes and not job.retained_until):
            self._ends.pop(job.id, None)
        elif (ends := (self._end_of(job), job.gpus_kept_until)) != self._ends.get(job.id):
            self._ends[job.id] = ends
            nodes = (self._cluster.nodes.get(share.node) for share in job.allocation)
            self._refilled.update(dict.fromkeys(filter(None, nodes)))

    def _end_of(self, job: Job) -> float:
        if has_ended(job):
            return job.ended_at
        # Sooner than any job without a limit that starts later, or one could slip in ahead of a claim.
        end = time_limit_at(job) or job.started_at + 60 * (YEAR_MINUTES - 1)
        if reservation := self._cluster.reservations.get(job.request.reservation):
            end = min(end, reservation.ends_at)
        return min(end, job.eviction.deadline or end)
