"""CPUs, memory and GPUs to hand out: a node's to its jobs, or a job's on one node to its steps."""

from collections.abc import Iterable
from typing import NamedTuple

from stoker_protos.job_pb2 import Gpu, Share


class Room(NamedTuple):
    """What is free on a node, counting only GPUs of the type in question."""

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


def of_type(gpus: Iterable[Gpu], gpu_type: str) -> list[Gpu]:
    return [gpu for gpu in gpus if not gpu_type or gpu.type == gpu_type]


class Pool:
    def __init__(self, node: str, cpus: Iterable[int], memory_mb: int, gpus: Iterable[Gpu]) -> None:
        self.node = node
        self._cpus = frozenset(cpus)
        self._memory_mb = memory_mb
        self._gpus = {gpu.index: Gpu(index=gpu.index, uuid=gpu.uuid, type=gpu.type) for gpu in gpus}
        self.free_cpus = set(self._cpus)
        self.free_memory_mb = memory_mb
        self.free_gpus = set(self._gpus)

    def capacity(self, gpu_type: str) -> Room:
        cpus, gpus = len(self._cpus), len(of_type(self._gpus.values(), gpu_type))
        return Room(self.node, cpus, self._memory_mb, gpus, cpus, self._memory_mb)

    def room(self, gpu_type: str) -> Room:
        gpus = len(self._free_gpus(gpu_type))
        return Room(self.node, len(self.free_cpus), self.free_memory_mb, gpus, len(self._cpus), self._memory_mb)

    def carve(self, portion: Portion, gpu_type: str) -> Share:
        """Choose among what is free. Nothing is taken yet."""
        return Share(
            node=self.node,
            tasks=portion.tasks,
            cpus=sorted(self.free_cpus)[: portion.cpus],
            memory_mb=portion.memory_mb,
            gpus=self._free_gpus(gpu_type)[: portion.gpus],
        )

    def take(self, share: Share) -> None:
        self.free_cpus.difference_update(share.cpus)
        self.free_memory_mb -= share.memory_mb
        self.free_gpus.difference_update(gpu.index for gpu in share.gpus)

    def give_back(self, share: Share) -> None:
        # The node may have shrunk since the share was taken.
        self.free_cpus |= self._cpus.intersection(share.cpus)
        self.free_memory_mb += share.memory_mb
        self.free_gpus |= self._gpus.keys() & {gpu.index for gpu in share.gpus}

    def _free_gpus(self, gpu_type: str) -> list[Gpu]:
        return of_type((self._gpus[index] for index in sorted(self.free_gpus)), gpu_type)
