"""What --machine stands for: a type of the configuration's, or else a built-in one, fitted to the cluster's nodes."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from stoker.config.model import GpuGroup, MachineConfig
from stoker.errors import StokerError
from stoker.runs.prices import price_of
from stoker.spelling import nearest, quoted
from stoker.text import counted
from stoker_protos.job_pb2 import GpuCount, Job, JobRequest, User
from stoker_protos.runs_pb2 import MachineType, MachineTypes, Prices
from stoker_scheduler.core.cluster import Cluster
from stoker_scheduler.core.demand import asks_about_gpus
from stoker_scheduler.core.prospects import prospects_of
from stoker_scheduler.core.shape import shape_of


class _BuiltIn(NamedTuple):
    most_cpus: int
    gpus: int
    aliases: str


# Under the names that Cloud ML and Batch AI gave such machines.
_BUILT_IN = {
    "standard": _BuiltIn(4, 0, "cpu basic n1-standard-4 n1-highmem-4 standard_d3_v2 standard_d4s_v3"),
    "large_model": _BuiltIn(8, 0, "complex_model_s n1-standard-8 n1-highmem-8 standard_d4_v2 standard_d8s_v3"),
    "complex_model_m": _BuiltIn(16, 0, "n1-standard-16 n1-highmem-16 n1-highcpu-16 standard_d5_v2 standard_d16s_v3"),
    "complex_model_l": _BuiltIn(32, 0, "n1-standard-32 n1-highmem-32 n1-highcpu-32 standard_d32s_v3"),
    "standard_gpu": _BuiltIn(
        8,
        1,
        "gpu basic_gpu standard_p100 standard_v100 large_model_v100 "
        "standard_nc6 standard_nc6s_v2 standard_nc6s_v3 standard_nd6s standard_nv6",
    ),
    "standard_nc12": _BuiltIn(12, 2, "standard_nc12s_v2 standard_nc12s_v3 standard_nd12s standard_nv12"),
    "complex_model_m_gpu": _BuiltIn(
        16,
        4,
        "complex_model_m_p100 complex_model_m_v100 standard_nc24 standard_nc24r standard_nc24s_v2 "
        "standard_nc24s_v3 standard_nc24rs_v3 standard_nd24s standard_nv24",
    ),
    "complex_model_l_gpu": _BuiltIn(32, 8, "complex_model_l_v100"),
}
_MEANINGS = {alias: name for name, built_in in _BUILT_IN.items() for alias in built_in.aliases.split()}


def fill_in(cluster: Cluster, request: JobRequest) -> list[str]:
    """Add to a new request what its type asks for and its other options leave open. Returns hints."""
    if not request.machine:
        return []
    machine = _named(cluster, request.machine, request.partitions or _default_partitions(cluster))
    request.machine = machine.name
    if machine.partition and not request.partitions:
        request.partitions.append(machine.partition)
    if machine.cpus and not (request.cpus_per_task or request.cpus_per_gpu or request.min_cpus_per_node):
        request.min_cpus_per_node = machine.cpus
    if machine.memory_mb and not request.WhichOneof("memory"):
        request.memory_per_node_mb = machine.memory_mb
    if asks_about_gpus(request):
        return []
    if machine.gpus.count or any(partition.default_gpus_per_node for partition in cluster.partitions.values()):
        request.gres_gpus.CopyFrom(GpuCount(type=machine.gpus.type, count=machine.gpus.count))
    if machine.gpus.count or machine in cluster.config.machines or not _BUILT_IN[machine.name].gpus:
        return []
    return [f"This cluster has no GPU, so {machine.name} runs without one."]


def of_new_nodes(cluster: Cluster, name: str) -> MachineConfig:
    """For a pool, whose nodes are made to the type's measure."""
    machine = _named(cluster, name, ())
    if machine in cluster.config.machines:
        return machine
    cpus, gpus, _ = _BUILT_IN[machine.name]
    return MachineConfig(machine.name, cpus=cpus, gpus=GpuGroup("", gpus))


def describe(cluster: Cluster, user: User) -> MachineTypes:
    config, configured = cluster.config.prices, _configured(cluster)
    prices = Prices(
        currency=config.currency, cpu_hour=config.cpu_hour, gpu_hour=config.gpu_hour, gpu_types=dict(config.gpu_types)
    )
    listing = MachineTypes(prices=prices)
    for name in _names(cluster):
        machine = _named(cluster, name, _default_partitions(cluster))
        shown = listing.types.add(
            name=machine.name,
            description=machine.description,
            cpus=machine.cpus,
            memory_mb=machine.memory_mb,
            gpus=GpuCount(type=machine.gpus.type, count=machine.gpus.count),
            partition=machine.partition,
            built_in=name not in configured,
            aliases=[alias for alias, meant in _MEANINGS.items() if meant == name and alias not in configured],
        )
        _add_prospects(cluster, user, shown, prices)
    return listing


def _add_prospects(cluster: Cluster, user: User, shown: MachineType, prices: Prices) -> None:
    job = Job(user=user, request=JobRequest(machine=shown.name))
    fill_in(cluster, job.request)
    job.request.partitions[:] = list(job.request.partitions) or _default_partitions(cluster)
    prospects = prospects_of(cluster, shape_of(job))
    able = {
        node.name: node
        for prospect in prospects
        if not prospect.obstacle
        for node in prospect.nodes
        if prospect.demand.fits(prospect.demand.capacity_of(node.pool), 1)
    }
    shown.nodes = len(able)
    if not able:
        obstacles = (prospect.obstacle.explanation for prospect in prospects if prospect.obstacle)
        shown.obstacle = next(obstacles, "Its partition has no such node.")
    types = {shown.gpus.type} - {""} or {gpu.type for node in able.values() for gpu in node.record.gpus} or {""}
    shown.hourly_price = min(price_of(prices, shown.cpus or 1, shown.gpus.count, gpu_type) for gpu_type in types)


def _named(cluster: Cluster, name: str, partitions: Iterable[str]) -> MachineConfig:
    configured, key = _configured(cluster), name.lower()
    key = key if key in configured else _MEANINGS.get(key, key)
    if key in configured:
        return configured[key]
    if key in _BUILT_IN:
        return _fitted(cluster, key, set(partitions))
    guess = f"did you mean {close}? " if (close := nearest(name, [*_names(cluster), *_MEANINGS])) else ""
    raise StokerError(f"there is no machine type {quoted(name)}; {guess}There are: {', '.join(_names(cluster))}")


def _fitted(cluster: Cluster, name: str, partitions: set[str]) -> MachineConfig:
    """It takes no more of a node's CPUs than of its GPUs, and so leaves the others usable. Memory follows the CPUs."""
    most_cpus, gpus, _ = _BUILT_IN[name]
    description = f"Up to {most_cpus} CPUs" + (f", and {counted(gpus, 'GPU')} of any type" if gpus else "")
    if gpus and partitions.isdisjoint(cluster.pools) and _is_own_machine_without_gpus(cluster):
        gpus, description = 0, f"Up to {most_cpus} CPUs; this cluster has no GPU"
    cpus = max(1, min([most_cpus, *_cpus_to_spare(cluster, gpus, partitions)]))
    return MachineConfig(name, description, cpus, gpus=GpuGroup("", gpus))


def _cpus_to_spare(cluster: Cluster, gpus: int, partitions: set[str]) -> Iterator[int]:
    for size in (pool.size for pool in cluster.pools.values() if pool.name in partitions):
        if size.cpus and size.gpus >= gpus:
            yield size.cpus * gpus // size.gpus if gpus else size.cpus
    # A personal cluster takes a foreign partition for its own.
    is_foreign = partitions.isdisjoint(cluster.partitions)
    for stock in cluster.vacancies.stocks():
        node = stock.sample.record
        if node.cpus and len(node.gpus) >= gpus and (is_foreign or partitions & stock.partitions):
            yield node.cpus * gpus // len(node.gpus) if gpus else node.cpus


def _is_own_machine_without_gpus(cluster: Cluster) -> bool:
    """A driver that is broken is another matter."""
    nodes = [node.record for node in cluster.nodes.values()] if cluster.config.personal else []
    return bool(nodes) and not any(node.gpus or node.inventory.gpu_fault for node in nodes)


def _configured(cluster: Cluster) -> dict[str, MachineConfig]:
    return {machine.name.lower(): machine for machine in cluster.config.machines}


def _names(cluster: Cluster) -> list[str]:
    return list(dict.fromkeys([*_configured(cluster), *_BUILT_IN]))


def _default_partitions(cluster: Cluster) -> list[str]:
    """All, if none is the default."""
    return [name for name, partition in cluster.partitions.items() if partition.is_default] or list(cluster.partitions)
