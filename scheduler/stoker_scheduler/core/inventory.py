"""What a node offers: what its agent finds, unless the configuration declares otherwise."""

from bisect import bisect
from collections import Counter
from collections.abc import Iterable
from copy import copy
from itertools import count

from stoker import hostlist
from stoker.config.model import GpuGroup, NodeConfig
from stoker.gpu_faults import OFF_THE_BUS, set_fault, standing_faults
from stoker.jobs import whole_gpu
from stoker.pools import LOCAL
from stoker_protos.cluster_pb2 import Node
from stoker_protos.job_pb2 import Gpu, GpuFault
from stoker_scheduler.core.cluster import Cluster
from stoker_scheduler.core.node import NodeState
from stoker_scheduler.core.pool import copies_of


def add_node(cluster: Cluster, record: Node) -> NodeState:
    node = cluster.nodes[record.name] = NodeState(record, cluster.vacancies.node_refilled)
    cluster.node_altered(node)
    for name in cluster.partitions_open_to(node.name):
        members = cluster.partitions[name].nodes
        is_last = not members or hostlist.sort_key(members[-1]) < node.order
        members.insert(len(members) if is_last else bisect(members, node.order, key=hostlist.sort_key), node.name)
    return node


def take_stock(cluster: Cluster, node: NodeState) -> str:
    """Work out the node's offer. Returns what it lacks of what is declared, if that matters."""
    record, found = node.record, node.record.inventory
    declared = _declaration(cluster, node.name)
    record.cpus = found.cpus if declared.cpus is None else declared.cpus
    record.memory_mb = found.memory_mb if declared.memory_mb is None else declared.memory_mb
    gpus = _unclaimed_gpus(cluster, node)
    promised = sum(group.count for group in declared.gpus or ())
    if missing := _vanished_gpus(record, gpus)[: max(0, promised - len(gpus))]:
        _mark_off_the_bus(record, missing, cluster.now)
        gpus = sorted([*gpus, *missing], key=lambda gpu: gpu.index)
    lacks = ""
    if node.has_reported and not _is_played(cluster, node):
        lacks = _lack(declared, node, len(gpus))
    if declared.gpus is not None:
        gpus = _as_declared(declared.gpus, gpus, first_unused=len(found.gpus))
    del record.gpus[:]
    record.gpus.extend(gpus)
    for gpu in record.gpus:
        gpu.shards = declared.shards_per_gpu
    node.resize()
    cluster.node_altered(node)
    return lacks


def _declaration(cluster: Cluster, name: str) -> NodeConfig:
    if (pool := cluster.pool_of(name)) is None:
        return cluster.declared.get(name) or NodeConfig(name)
    size = pool.record.declared
    gpus = (GpuGroup(size.gpu_type, size.gpus),) if size.HasField("gpus") else None
    return NodeConfig(name, size.cpus or None, size.memory_mb or None, gpus)


def _is_played(cluster: Cluster, node: NodeState) -> bool:
    """It shares its machine with other nodes, and may declare more than that has."""
    pool = cluster.pool_of(node.name)
    return pool.spec.provider == LOCAL if pool else cluster.config.placeholders


def _unclaimed_gpus(cluster: Cluster, node: NodeState) -> list[Gpu]:
    found = node.record.inventory
    gpus = {device.gpu.uuid: device.gpu for device in found.gpus}
    if found.gpu_fault:
        gpus = {gpu.uuid: gpu for gpu in node.record.gpus if gpu.uuid} | gpus
    if gpus and _is_played(cluster, node):
        # Several agents on one machine find the same GPUs, and each belongs to the node that took it first.
        others = (other.record for other in cluster.nodes.values() if other is not node)
        for taken in (gpu for other in others if other.inventory.hostname == found.hostname for gpu in other.gpus):
            gpus.pop(taken.uuid, None)
    return copies_of(sorted(gpus.values(), key=lambda gpu: gpu.index))


def _vanished_gpus(record: Node, present: list[Gpu]) -> list[Gpu]:
    """Those that it had. If all have gone, the fault is the machine's or the driver's and not a GPU's."""
    cards, numbers = set(map(whole_gpu, present)), {gpu.index for gpu in present}
    vanished = [copy(gpu) for gpu in record.gpus if present and gpu.uuid and whole_gpu(gpu) not in cards]
    for gpu in vanished:
        # The driver closes the gap, so another may have its number now.
        if gpu.index in numbers:
            gpu.index = next(number for number in count() if number not in numbers)
        numbers.add(gpu.index)
    return vanished


def _mark_off_the_bus(record: Node, gpus: list[Gpu], now: float) -> None:
    for gpu in gpus:
        if (uuid := whole_gpu(gpu)) not in standing_faults(record):
            fault = GpuFault(kind=GpuFault.OFF_THE_BUS, node=record.name, description=OFF_THE_BUS, at=now)
            fault.gpu.CopyFrom(Gpu(index=gpu.index, uuid=uuid, type=gpu.type))
            set_fault(record, uuid, fault)


def _as_declared(groups: Iterable[GpuGroup], real: list[Gpu], first_unused: int) -> list[Gpu]:
    """A placeholder's number is one that no real GPU has, so that it gives access to none."""
    types = [group.type.lower() for group in groups for _ in range(group.count)]
    first_unused = max([first_unused, *(gpu.index + 1 for gpu in real)])
    gpus = [*real, *(Gpu(index=first_unused + number) for number in range(len(types)))]
    # A declared type goes to a GPU that has it, if there is one, in whatever order they were declared.
    unmatched = Counter(types) - Counter(gpu.type for gpu in gpus[: len(types)])
    surplus = Counter(gpu.type for gpu in gpus[: len(types)]) - Counter(types)
    names = (kind for kind in types if unmatched[kind] > 0)
    for gpu in gpus[: len(types)]:
        if surplus[gpu.type] > 0:
            surplus[gpu.type] -= 1
            unmatched[kind := next(names)] -= 1
            gpu.type = kind or gpu.type
    return gpus[: len(types)]


def _lack(declared: NodeConfig, node: NodeState, gpus: int) -> str:
    found = node.record.inventory
    for what, promised, real in (
        ("CPUs", declared.cpus or 0, found.cpus),
        ("MB of memory", declared.memory_mb or 0, found.memory_mb),
        ("GPUs", sum(group.count for group in declared.gpus or ()), gpus),
    ):
        if real < promised:
            fault = f": {found.gpu_fault}" if what == "GPUs" and found.gpu_fault else ""
            return f"Has {real} {what} of the {promised} declared{fault}"
    return ""
