"""CPUs, memory and GPUs to hand out: a node's to its jobs, or a job's on one node to its steps."""

from collections.abc import Iterable
from copy import copy
from functools import lru_cache
from typing import NamedTuple

from stoker_protos.job_pb2 import Gpu, Share
from stoker_scheduler.core.topology import Topology

_FLAT = Topology()
_ABSENT = -1


class Room(NamedTuple):
    """What is free on a node, counting only the GPUs that could serve the request in question."""

    node: str
    cpus: int
    memory_mb: int
    gpus: int
    total_cpus: int
    total_memory_mb: int


class Portion(NamedTuple):
    """A share by its sizes alone, before particular CPUs and GPUs are chosen."""

    node: str
    tasks: int
    cpus: int
    memory_mb: int
    gpus: int


def of_type(gpus: Iterable[Gpu], gpu_type: str, shards: int = 0) -> list[Gpu]:
    return [gpu for gpu in gpus if (not gpu_type or gpu.type == gpu_type) and gpu.shards >= shards]


def copies_of(gpus: Iterable[Gpu]) -> list[Gpu]:
    """Within one message, which is several times quicker and smaller than one by one."""
    return list(Share(gpus=gpus).gpus)


@lru_cache(maxsize=256)
def _one_copy(cpus: frozenset[int]) -> frozenset[int]:
    """Most nodes have the same."""
    return cpus


class Pool:
    def __init__(
        self, node: str, cpus: Iterable[int], memory_mb: int, gpus: Iterable[Gpu], topology: Topology = _FLAT
    ) -> None:
        self.node = node
        self._cpus = _one_copy(frozenset(cpus))
        self._memory_mb = memory_mb
        self._gpus = {gpu.index: gpu for gpu in copies_of(gpus)}
        self._types = {index: gpu.type for index, gpu in self._gpus.items()}
        self._indices = {gpu.uuid: index for index, gpu in self._gpus.items()}
        self._topology = topology
        self.free_cpus = set(self._cpus)
        self.free_memory_mb = memory_mb
        self.free_gpus = set(self._gpus)
        # By index, for the GPUs that are divided at present.
        self._held_shards: dict[int, int] = {}

    @property
    def gpus(self) -> Iterable[Gpu]:
        return self._gpus.values()

    @property
    def has_spare_shards(self) -> bool:
        """On a GPU that is divided already."""
        return any(map(self._spare_shards, self._held_shards))

    def capacity(self, gpu_type: str, shards: int = 0) -> Room:
        cpus, gpus = len(self._cpus), len(of_type(self.gpus, gpu_type, shards) if gpu_type or shards else self._gpus)
        return Room(self.node, cpus, self._memory_mb, gpus, cpus, self._memory_mb)

    def room(self, gpu_type: str, shards: int = 0) -> Room:
        gpus = len(self._usable(gpu_type, shards) if gpu_type or shards else self.free_gpus)
        return Room(self.node, len(self.free_cpus), self.free_memory_mb, gpus, len(self._cpus), self._memory_mb)

    def carve(self, portion: Portion, gpu_type: str, shards: int = 0) -> Share:
        """Choose among what is free. Nothing is taken yet."""
        chosen = self._choose_gpus(portion.gpus, gpu_type, shards) if portion.gpus else ()
        share = Share(
            node=self.node,
            tasks=portion.tasks,
            cpus=self._topology.cpus_near(chosen, self.free_cpus, portion.cpus),
            memory_mb=portion.memory_mb,
            gpus=[self._gpus[index] for index in chosen],
        )
        if shards:
            share.gpus[0].held_shards = shards
        return share

    def take(self, share: Share) -> None:
        self.free_cpus.difference_update(share.cpus)
        self.free_memory_mb -= share.memory_mb
        for gpu in share.gpus:
            self.free_gpus.discard(index := self._index_of(gpu))
            if gpu.held_shards:
                self._held_shards[index] = self._held_shards.get(index, 0) + gpu.held_shards

    def give_back(self, share: Share) -> None:
        # The node may have shrunk since the share was taken.
        self.free_cpus |= self._cpus.intersection(share.cpus)
        self.free_memory_mb += share.memory_mb
        for gpu in share.gpus:
            index = self._index_of(gpu)
            if still_held := self._held_shards.pop(index, 0) - gpu.held_shards:
                self._held_shards[index] = still_held
            elif index in self._gpus:
                self.free_gpus.add(index)

    def without(self, shares: Iterable[Share]) -> "Pool":
        """As it would be if these were given back."""
        pool = copy(self)
        pool.free_cpus, pool.free_gpus = set(self.free_cpus), set(self.free_gpus)
        pool._held_shards = dict(self._held_shards)
        for share in shares:
            pool.give_back(share)
        return pool

    def _index_of(self, gpu: Gpu) -> int:
        """A share has the numbers of when it was carved, and the driver gives new ones when a GPU vanishes."""
        return self._indices.get(gpu.uuid, _ABSENT) if gpu.uuid else gpu.index

    def _choose_gpus(self, count: int, gpu_type: str, shards: int) -> tuple[int, ...]:
        usable = self._usable(gpu_type, shards)
        if divided := [index for index in usable if index in self._held_shards]:
            return (min(divided, key=self._spare_shards),)
        # Who names no type would rather have whole GPUs than slices.
        whole = [index for index in usable if not self._gpus[index].parent_uuid]
        return self._topology.closest_gpus(tuple(whole if len(whole) >= count else usable), count)

    def _usable(self, gpu_type: str, shards: int) -> list[int]:
        free: Iterable[int] = self.free_gpus
        if shards:
            free = (index for index in (*free, *self._held_shards) if self._spare_shards(index) >= shards)
        return sorted(index for index in free if not gpu_type or self._types[index] == gpu_type)

    def _spare_shards(self, index: int) -> int:
        gpu = self._gpus.get(index)
        return max(0, gpu.shards - self._held_shards.get(index, 0)) if gpu else 0
