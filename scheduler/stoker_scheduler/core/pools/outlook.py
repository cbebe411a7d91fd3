"""What a job can hope for in a pool, most of whose nodes may not exist."""

from dataclasses import replace
from itertools import islice
from math import ceil

from stoker.text import counted
from stoker.trust.scope import Scope
from stoker.why.words import sentence
from stoker_protos.cluster_pb2 import Inventory, Node
from stoker_protos.job_pb2 import Gpu
from stoker_scheduler.core.cluster import Cluster
from stoker_scheduler.core.demand import Demand
from stoker_scheduler.core.node import NodeState
from stoker_scheduler.core.placement import fit
from stoker_scheduler.core.pool import Portion, Room
from stoker_scheduler.core.pools.state import MAX_NODES, PoolState
from stoker_scheduler.core.queue import Wait
from stoker_scheduler.core.shape import Shape

# The most that is imagined of a machine that has never been seen.
_MOST_CPUS, _MOST_MEMORY_MB, _MOST_GPUS = 1024, 1 << 25, 64


def model(pool: PoolState, demand: Demand, name: str = "") -> NodeState:
    """A node that the pool could start. In what is not known of it, it is just large enough."""
    size = pool.size
    tasks = max(demand.least_tasks(), ceil(demand.tasks / demand.min_nodes))
    part = demand.portion(Room(name, 0, 0, 0, 0, 0), tasks, ceil(demand.gpus / demand.min_nodes))
    gpus = size.gpus if size.HasField("gpus") else min(part.gpus, _MOST_GPUS)
    gpu_type = size.gpu_type or ("" if pool.record.found.gpus else demand.gpu_type)
    record = Node(
        name=name,
        cpus=size.cpus or min(max(1, part.cpus), _MOST_CPUS),
        gpus=[Gpu(index=index, type=gpu_type) for index in range(gpus)],
        owner=pool.spec.owner,
        trusted=pool.spec.trusted,
        inventory=Inventory(),
    )
    whole = demand.portion(Room(name, 0, 0, 0, record.cpus, 0), tasks, part.gpus)
    record.memory_mb = size.memory_mb or min(whole.memory_mb, _MOST_MEMORY_MB)
    return NodeState(record, lambda _: None)


def models(pool: PoolState, shape: Shape, demand: Demand) -> list[NodeState]:
    return [model(pool, demand, name) for name in _names_for(pool, shape, demand)]


def _names_for(pool: PoolState, shape: Shape, demand: Demand) -> list[str]:
    """Of as many nodes as it could use, were the pool at its largest."""
    choice = shape.choice
    if bar_to(pool, shape):
        return []
    named = sorted(filter(pool.owns, choice.among or choice.required))
    others = () if choice.among else (name for name in pool.names() if name not in choice.required)
    most = min(demand.max_nodes, MAX_NODES)
    return [*filter(choice.allows, named), *islice(filter(choice.allows, others), most)][: max(most, len(named))]


def bar_to(pool: PoolState, shape: Shape) -> str | None:
    """Why no machine would ever be started for it, whatever its size."""
    name, spec = pool.name, pool.spec
    if not Scope(name, spec.owner, spec.trusted).covers(shape.user):
        if spec.owner:
            return f"Pool {name} runs the jobs of {spec.owner} only."
        return f"Pool {name} was created without --trusted, so it runs no jobs of root: submit as another user."
    if shape.constraint or shape.reservation:
        return f"Pool {name} starts no machine for a job with --{'constraint' if shape.constraint else 'reservation'}."
    return None


def outline(pool: PoolState, shape: Shape, demand: Demand) -> list[Portion] | None:
    """On as few new nodes as will do."""
    room = demand.capacity_of(model(pool, demand).pool)
    rooms = (room._replace(node=name) for name in _names_for(pool, shape, demand))
    return fit(replace(demand, wide=False), rooms, shape.choice.required)


def wait_for_machines(cluster: Cluster, pool: PoolState, nodes: int) -> Wait | None:
    """For a job that needs so many nodes, which is more than are in service. None if those that are not fill it up."""
    name, record = pool.name, pool.record
    if nodes > pool.spec.max_nodes:
        needs = f"It needs {counted(nodes, 'node')}, and pool {name} may have {pool.spec.max_nodes}"
        return Wait("PoolSize", f"{needs} until an admin runs `stoker pool resize`.")
    if pool.is_capped(cluster.now):
        return Wait("PoolSpendingCap", f"Pool {name} has reached its spending cap for this month.")
    members = (cluster.nodes[member] for member in cluster.partitions[name].nodes)
    if nodes > pool.spec.max_nodes - sum(not node.in_service or node.lacks_gpus for node in members):
        return None
    if record.failed_starts:
        return Wait(
            "PoolTrouble", sentence(f"Pool {name} goes on trying to start machines. Its last trouble: {record.trouble}")
        )
    return Wait("PoolGrowing", f"It needs {counted(nodes, 'node')}, and waits for pool {name} to start machines.")
