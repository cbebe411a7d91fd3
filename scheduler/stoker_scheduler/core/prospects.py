"""Where a shape could run if the nodes were empty, and otherwise why not."""

from dataclasses import dataclass, replace
from functools import lru_cache
from math import ceil

from stoker import hostlist
from stoker.text import counted
from stoker.times import format_duration
from stoker.units import format_memory
from stoker_protos.cluster_pb2 import Partition
from stoker_scheduler.core.cluster import Cluster
from stoker_scheduler.core.demand import Demand, Per
from stoker_scheduler.core.node import NodeState
from stoker_scheduler.core.placement import fit
from stoker_scheduler.core.pool import Portion, Room, of_type
from stoker_scheduler.core.pools import outlook
from stoker_scheduler.core.queue import Wait
from stoker_scheduler.core.shape import Shape, anybodys
from stoker_scheduler.core.territory import Floors, Territory
from stoker_scheduler.core.vacancies import SOME_SHARDS, Floor, Stock

_MOST_SHAPES_REMEMBERED = 10_000
_MOST_NODES_NAMED = 64
_CLOSED = {Partition.DOWN: "PartitionDown", Partition.INACTIVE: "PartitionInactive"}


@dataclass(frozen=True)
class Prospect:
    """A shape in one of its partitions."""

    partition: str
    # With the partition's defaults.
    demand: Demand
    minutes: int
    # Equal for all that would find the same room, given the same time limit and user.
    footprint: object
    territory: Territory
    # What a node must have free to hold all of it, and to hold a part.
    floors_for_all: Floors
    floors_for_part: Floors
    # How it would lie on the partition's nodes if all were empty and in service.
    outline: list[Portion] | None
    # Why waiting for other jobs to end will not help.
    obstacle: Wait | None = None
    # No node that the cluster knows of could ever run it.
    hopeless: bool = False
    # The obstacle is only that its pool has too few nodes.
    awaits_machines: bool = False

    @property
    def nodes(self) -> list[NodeState]:
        """Those in service that the shape may use, the preferred first. It costs as much as there are nodes."""
        return [node for node in self.territory.nodes if node.in_service]


def prospects_of(cluster: Cluster, shape: Shape) -> list[Prospect]:
    """One for each of its partitions that exists, in the order to try them."""
    if (known := cluster.prospects.get(shape)) is None:
        if len(cluster.prospects) >= _MOST_SHAPES_REMEMBERED:
            cluster.prospects.clear()
        known = cluster.prospects[shape] = _as_for_anybody(cluster, shape) or _prospects(cluster, shape)
    return known


def _as_for_anybody(cluster: Cluster, shape: Shape) -> list[Prospect] | None:
    """Users share their prospects, unless a node is one user's own or a refusal may name them."""
    if shape.user in ("", "root") or any(stock.sample.record.owner for stock in cluster.vacancies.stocks()):
        return None
    if any(pool.spec.owner for pool in cluster.pools.values()):
        return None
    shared = prospects_of(cluster, anybodys(shape))
    return None if any(prospect.hopeless for prospect in shared) else shared


def _prospects(cluster: Cluster, shape: Shape) -> list[Prospect]:
    partitions = [cluster.partitions[name] for name in shape.partitions if name in cluster.partitions]
    partitions.sort(key=lambda partition: -partition.priority_tier)
    return [_prospect(cluster, shape, partition) for partition in partitions]


def _prospect(cluster: Cluster, shape: Shape, partition: Partition) -> Prospect:
    demand, required = _with_defaults(cluster, shape, partition), shape.choice.required
    territory = Territory(cluster, shape, partition.name)
    sample = territory.sample(demand.max_nodes)
    outline = fit(demand, (_size(node, demand) for node in sample), required)
    obstacle, hopeless, awaits_machines = _limit(shape, demand, partition), False, False
    pool = cluster.pools.get(partition.name)
    if outline is None and pool:
        outline = outlook.outline(pool, shape, demand)
    is_known = partition.nodes and all(node.has_reported or node.record.cpus for node in sample)
    if outline is None and (pool or is_known):
        nodes = outlook.models(pool, shape, demand) if pool else territory.nodes
        if shortage := (pool and outlook.bar_to(pool, shape)) or _shortage(shape, demand, nodes, partition):
            obstacle, hopeless = Wait("PartitionConfig", shortage), True
        obstacle = obstacle or _too_small(demand, partition, nodes)
    if not obstacle and not fit(demand, (demand.capacity_of(n.pool) for n in sample if n.in_service), required):
        if pool and outline:
            fewest = demand.min_nodes if demand.wide else len(outline)
            obstacle, awaits_machines = outlook.wait_for_machines(cluster, pool, fewest), True
        obstacle = obstacle or _unavailable(cluster, shape, territory.sample(_MOST_NODES_NAMED))

    sizes = {stock: demand.capacity_of(stock.sample.pool) for stock in territory.stocks if stock.in_service}
    for_all = _floors(demand, sizes, 1) if demand.may_use_one_node else {}
    for_part = _floors(demand, sizes, demand.max_nodes)
    minutes = _minutes(shape, partition)
    footprint = _token(partition.name, demand, shape.choice, shape.reservation, shape.constraint, shape.user == "root")
    chances = outline, obstacle, hopeless, awaits_machines
    return Prospect(partition.name, demand, minutes, footprint, territory, for_all, for_part, *chances)


@lru_cache(maxsize=_MOST_SHAPES_REMEMBERED)
def _token(*parts: object) -> object:
    """It stands for them, and is quicker to compare."""
    return object()


def _floors(demand: Demand, sizes: dict[Stock, Room], nodes: int) -> Floors:
    """What is left for one of so many nodes, when the others do all that they can."""
    if not sizes:
        return {}
    most_tasks = max(size.cpus for size in sizes.values()) // demand.cpus_per_task
    most_tasks = demand.tasks_per_node or (demand.tasks if demand.overcommit else most_tasks)
    tasks = max(demand.least_tasks(), demand.tasks - (nodes - 1) * most_tasks)
    gpus = max(0, demand.gpus - (nodes - 1) * max(size.gpus for size in sizes.values()))
    portions = {s: demand.portion(size, tasks, gpus) for s, size in sizes.items() if demand.fits(size, tasks, gpus)}
    return {s: Floor(SOME_SHARDS if demand.shards else p.gpus, p.cpus, p.memory_mb) for s, p in portions.items()}


def _with_defaults(cluster: Cluster, shape: Shape, partition: Partition) -> Demand:
    demand = shape.demand
    per_cpu = partition.default_memory_per_cpu_mb or cluster.config.jobs.default_memory_per_cpu_mb
    if demand.memory_per is Per.PROPORTION and per_cpu:
        demand = replace(demand, memory_per=Per.CPU, memory_mb=per_cpu)
    if shape.takes_default_gpus and not demand.weightless:
        demand = replace(demand, gpus_per_node=partition.default_gpus_per_node)
    if demand.min_nodes <= partition.max_nodes < demand.max_nodes:
        demand = replace(demand, max_nodes=partition.max_nodes)
    return demand


def _minutes(shape: Shape, partition: Partition) -> int:
    most = partition.max_time_minutes
    if shape.demand.weightless:
        return 0
    if shape.minutes is None:
        return partition.default_time_minutes or most
    if 0 < shape.min_minutes <= most:
        return min(shape.minutes or most, most)
    return shape.minutes


def _size(node: NodeState, demand: Demand) -> Room:
    """With the GPUs that do not work just now."""
    return demand.capacity_of(node.pool)._replace(gpus=len(of_type(node.record.gpus, demand.gpu_type, demand.shards)))


def _limit(shape: Shape, demand: Demand, partition: Partition) -> Wait | None:
    name, most = partition.name, partition.max_time_minutes
    if reason := _CLOSED.get(partition.availability):
        return Wait(reason, f"Partition {name} starts no jobs at present.")
    if most and not demand.weightless and not 0 < _minutes(shape, partition) <= most:
        return Wait("PartitionTimeLimit", f"Partition {name} allows at most --time={format_duration(60 * most)}.")
    if 0 < partition.max_nodes < demand.min_nodes:
        return Wait("PartitionNodeLimit", f"Partition {name} allows at most {counted(partition.max_nodes, 'node')}.")
    return None


def _unavailable(cluster: Cluster, shape: Shape, allowed: list[NodeState]) -> Wait:
    missing = [node.name for node in allowed if not node.in_service or node.lacks_gpus]
    names = hostlist.fold([name for name in missing if name in shape.choice.required] or missing)
    if not names:
        others = sorted(cluster.pools.keys() - shape.partitions)
        advice = f" A pool grows only for jobs that name it, as with --partition={others[0]}." if others else ""
        return Wait("ReqNodeNotAvail", f"No node has joined its partition yet.{advice}")
    return Wait(
        f"ReqNodeNotAvail, UnavailableNodes:{names}", f"It needs nodes or GPUs that are out of service: {names}."
    )


def _too_small(demand: Demand, partition: Partition, allowed: list[NodeState]) -> Wait:
    if demand.min_nodes > len(allowed):
        has = f"{counted(len(allowed), 'node')} for it"
        return Wait(
            "PartitionNodeLimit", f"It needs {demand.min_nodes} nodes, and partition {partition.name} has {has}."
        )
    most = sum(node.record.cpus for node in allowed)
    needs = counted(demand.tasks * demand.cpus_per_task, "CPU")
    return Wait("PartitionConfig", f"It needs {needs}, and partition {partition.name} has {most}.")


def _shortage(shape: Shape, demand: Demand, allowed: list[NodeState], partition: Partition) -> str | None:
    """What no node has enough of. None if more nodes like these would do, which Slurm leaves pending."""
    where = f"in partition {partition.name}"
    if barred := shape.choice.required - {node.name for node in allowed}:
        return f"It names {hostlist.fold(sorted(barred))}, which it may not use {where}."
    if not allowed:
        return f"No node {where} meets its --constraint, --exclude and --reservation, and runs jobs of {shape.user}."
    rooms = [_size(node, demand) for node in allowed]
    tasks = max(demand.least_tasks(), ceil(demand.tasks / demand.max_nodes))
    gpus = max(demand.least_gpus(tasks), ceil(demand.gpus / demand.max_nodes))
    all_gpus = max(demand.gpus, demand.gpus_per_task * demand.tasks)
    if demand.shards and not any(room.gpus for room in rooms):
        most = max((gpu.shards for n in allowed for gpu in of_type(n.record.gpus, demand.gpu_type)), default=0)
        return f"It needs {counted(demand.shards, 'shard')} of one GPU, and no GPU {where} has more than {most}."
    if gpus > (most := max(room.gpus for room in rooms)):
        return (
            f"It needs {_gpus(gpus, demand)} on one node, and the most {where} is {most}{_gpu_advice(demand, allowed)}."
        )
    if all_gpus > (most := sum(room.gpus for room in rooms)):
        return f"It needs {_gpus(all_gpus, demand)}, and there are {most} {where}."
    if (cpus := demand.cpus_for(tasks, gpus)) > (most := max(room.cpus for room in rooms)):
        return f"It needs {cpus} CPUs on one node, and the most {where} is {most}."
    memory_mb = min(demand.portion(room, tasks, gpus).memory_mb for room in rooms)
    if memory_mb > (most := max(room.memory_mb for room in rooms)):
        return f"It needs {format_memory(memory_mb)} of memory on one node, and the most {where} is {most}M."
    suitable = sum(demand.fits(room, tasks, gpus) for room in rooms)
    too_many_cpus = demand.tasks * demand.cpus_per_task > sum(room.cpus for room in rooms)
    if suitable and (demand.min_nodes > len(rooms) or too_many_cpus):
        return None
    each = f"{counted(cpus, 'CPU')}, {format_memory(memory_mb)} of memory and {_gpus(gpus, demand)}"
    return f"It needs {each} on each node, and the {counted(suitable, 'such node')} {where} cannot hold all of it."


def _gpus(count: int, demand: Demand) -> str:
    return counted(count, f"{demand.gpu_type} GPU".strip())


def _gpu_advice(demand: Demand, nodes: list[NodeState]) -> str:
    for node in nodes:
        if fault := node.record.inventory.gpu_fault:
            return f" (on {node.name}: {fault})"
    types = sorted({gpu.type for node in nodes for gpu in node.record.gpus} - {""})
    return f" (the types there: {', '.join(types)})" if demand.gpu_type and types else ""
