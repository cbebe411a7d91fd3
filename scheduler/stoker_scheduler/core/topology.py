"""What lies close together inside a node."""

from collections.abc import Collection, Iterable
from functools import lru_cache
from heapq import nsmallest
from itertools import combinations
from math import comb
from typing import NamedTuple

from stoker_protos.cluster_pb2 import GpuDevice

_MOST_CHOICES_COMPARED = 128
_UNKNOWN = GpuDevice()


class Topology(NamedTuple):
    """Both are by a GPU's index. Of one that they leave out nothing is known."""

    distances: tuple[tuple[int, ...], ...] = ()
    near_cpus: tuple[frozenset[int], ...] = ()

    @staticmethod
    def of(devices: Iterable[GpuDevice]) -> "Topology":
        by_index = {device.gpu.index: device for device in devices if device.distances or device.near_cpus}
        in_order = [by_index.get(index, _UNKNOWN) for index in range(max(by_index, default=-1) + 1)]
        return _shared(
            tuple(tuple(device.distances[:]) for device in in_order),
            tuple(frozenset(device.near_cpus[:]) for device in in_order),
        )

    def closest_gpus(self, free: tuple[int, ...], count: int) -> tuple[int, ...]:
        """So many that are closest to each other and, among equals, leave the rest closest."""
        is_known = all(index < len(self.distances) and len(self.distances[index]) > free[-1] for index in free)
        return _closest(self.distances, free, count) if is_known and count < len(free) else free[:count]

    def cpus_near(self, gpus: Collection[int], free: Collection[int], count: int) -> list[int]:
        near = frozenset().union(*(self.near_cpus[index] for index in gpus if index < len(self.near_cpus)))
        return sorted(nsmallest(count, free, key=lambda cpu: (cpu not in near, cpu))) if near else sorted(free)[:count]


# Most nodes of a cluster are built alike, and can have one copy between them.
_shared = lru_cache(maxsize=64)(Topology)


@lru_cache(maxsize=4096)
def _closest(distances: tuple[tuple[int, ...], ...], free: tuple[int, ...], count: int) -> tuple[int, ...]:
    def spread(gpus: Iterable[int]) -> int:
        return sum(distances[one][other] for one, other in combinations(gpus, 2))

    def grown_from(seed: int) -> tuple[int, ...]:
        chosen = [seed]
        while len(chosen) < count:
            others = (index for index in free if index not in chosen)
            chosen.append(min(others, key=lambda index: sum(distances[index][member] for member in chosen)))
        return tuple(sorted(chosen))

    choices = combinations(free, count) if comb(len(free), count) <= _MOST_CHOICES_COMPARED else map(grown_from, free)
    return min(choices, key=lambda chosen: (spread(chosen), spread(i for i in free if i not in chosen), chosen))
