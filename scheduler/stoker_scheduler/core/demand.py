"""The arithmetic of a request: how nodes, tasks, CPUs, memory and GPUs follow from each other."""

from dataclasses import dataclass
from enum import Enum, auto
from math import ceil

from stoker.errors import StokerError
from stoker_protos.job_pb2 import JobRequest
from stoker_scheduler.core.pool import Pool, Portion, Room

INVALID_GRES = "Invalid generic resource (gres) specification"
MAX_TASKS_PER_NODE = 4096
GPU_FIELDS = ("gpus", "gpus_per_node", "gres_gpus", "gres_shards", "gpus_per_task")


class Per(Enum):
    NODE = auto()
    CPU = auto()
    GPU = auto()
    # The same part of the node's memory as of its CPUs.
    PROPORTION = auto()
    WHOLE_NODE = auto()


@dataclass(frozen=True, slots=True)
class Demand:
    """A request with every implied count worked out. In the counts, 0 means "not constrained"."""

    min_nodes: int
    max_nodes: int
    # Take as many nodes as can be had, not as few.
    wide: bool
    # Deal tasks to the nodes in turn, not by filling the first.
    even: bool
    tasks: int
    # The most on a node if `tasks` is set, otherwise the number.
    tasks_per_node: int
    cpus_per_task: int
    cpus_per_gpu: int
    min_cpus: int
    memory_per: Per
    memory_mb: int
    gpu_type: str
    gpus: int
    gpus_per_node: int
    gpus_per_task: int
    exclusive: bool
    overcommit: bool
    # It takes only so many shards of its one GPU on each node.
    shards: int = 0
    # A sweep's own job: it runs on a node, and holds nothing there.
    weightless: bool = False

    @property
    def may_use_one_node(self) -> bool:
        return self.min_nodes == 1 and (self.max_nodes == 1 or not self.wide)

    @property
    def is_elastic(self) -> bool:
        """Its nodes may take unequal parts of it."""
        return bool(self.tasks or self.gpus)

    def room_in(self, pool: Pool) -> Room:
        return pool.room(self.gpu_type, self.shards)

    def capacity_of(self, pool: Pool) -> Room:
        return pool.capacity(self.gpu_type, self.shards)

    def least_tasks(self) -> int:
        return 1 if self.tasks else self.tasks_per_node or 1

    def least_gpus(self, tasks: int) -> int:
        """The fewest GPUs that a node with so many tasks must give."""
        return max(self.gpus_per_node, self.gpus_per_task * tasks, min(self.gpus, 1))

    def cpus_for(self, tasks: int, gpus: int) -> int:
        if self.weightless:
            return 0
        for_tasks = self.cpus_per_task * (1 if self.overcommit else tasks)
        return max(for_tasks, self.cpus_per_gpu * gpus, self.min_cpus)

    def portion(self, room: Room, tasks: int, gpus: int = 0) -> Portion:
        """What so many tasks, with at least so many GPUs, would take of a node."""
        gpus = max(gpus, self.least_gpus(tasks))
        cpus = max(self.cpus_for(tasks, gpus), room.total_cpus if self.exclusive else 0)
        match self.memory_per:
            case Per.NODE:
                memory_mb = self.memory_mb
            case Per.CPU:
                memory_mb = self.memory_mb * cpus
            case Per.GPU:
                memory_mb = self.memory_mb * gpus
            case Per.PROPORTION:
                memory_mb = room.total_memory_mb * cpus // max(1, cpus, room.total_cpus)
            case Per.WHOLE_NODE:
                memory_mb = room.total_memory_mb
        return Portion(room.node, tasks, cpus, memory_mb, gpus)

    def fits(self, room: Room, tasks: int, gpus: int = 0) -> bool:
        # With --overcommit nothing else bounds them.
        if tasks > MAX_TASKS_PER_NODE:
            return False
        portion = self.portion(room, tasks, gpus)
        return portion.cpus <= room.cpus and portion.memory_mb <= room.memory_mb and portion.gpus <= room.gpus


def asks_about_gpus(request: JobRequest) -> bool:
    """Even for none: --gres=gpu:0 turns a default off."""
    return any(field.name in GPU_FIELDS for field, _ in request.ListFields())


def demand_of(request: JobRequest, named_nodes: int) -> Demand:
    """`named_nodes` is the length of --nodelist."""
    gpus, gpus_per_task = request.gpus.count, request.gpus_per_task.count
    gpus_per_node = request.gpus_per_node.count or request.gres_gpus.count
    if shards := request.gres_shards.count:
        if gpus or gpus_per_node or gpus_per_task:
            raise StokerError(f"{INVALID_GRES}: a job has whole GPUs or shards of one, not both")
        gpus_per_node = 1
    tasks, tasks_per_node = request.tasks, request.tasks_per_node
    if gpus and gpus_per_task:
        tasks, gpus = _quotient(gpus, gpus_per_task, tasks, "--gpus-per-task", "tasks"), 0
    if per_gpu := request.tasks_per_gpu:
        if gpus_per_node:
            tasks_per_node = tasks_per_node or gpus_per_node * per_gpu
        elif gpus:
            tasks = tasks or gpus * per_gpu
        else:
            gpus = ceil(tasks / per_gpu)

    min_nodes, max_nodes = request.min_nodes, max(request.min_nodes, request.max_nodes)
    if gpus and gpus_per_node:
        exact = min_nodes if min_nodes == max_nodes else 0
        min_nodes = max_nodes = _quotient(gpus, gpus_per_node, exact, "--gpus-per-node", "nodes")
        gpus = 0
    ranged = min_nodes < max_nodes
    if not max_nodes:
        min_nodes, max_nodes = named_nodes, tasks or max(gpus, named_nodes)
    elif named_nodes <= max_nodes:
        min_nodes = max(min_nodes, named_nodes)
    min_nodes = max(min_nodes, 1, ceil(tasks / tasks_per_node) if tasks_per_node else 0)
    max_nodes = max(max_nodes, 1)
    if tasks:
        min_nodes, max_nodes = min(min_nodes, tasks), min(max_nodes, tasks)
    if min_nodes > max_nodes:
        raise StokerError(
            f"Requested node configuration is not available: {tasks} tasks at {tasks_per_node} on each "
            f"need {min_nodes} nodes, and at most {max_nodes} were asked for"
        )
    if request.overcommit and max(tasks_per_node, ceil(tasks / max_nodes)) > MAX_TASKS_PER_NODE:
        raise StokerError(f"More processors requested than permitted: a node runs at most {MAX_TASKS_PER_NODE} tasks")
    if gpus and gpus < min_nodes:
        raise StokerError(f"{INVALID_GRES}: each of the {min_nodes} nodes needs a GPU, and --gpus is {gpus}")

    memory_per, memory_mb = _memory(request)
    if not (gpus or gpus_per_node or gpus_per_task) and (memory_per is Per.GPU or request.tasks_per_gpu):
        raise StokerError(f"{INVALID_GRES}: --mem-per-gpu and --ntasks-per-gpu need GPUs; add --gpus or --gres=gpu")
    return Demand(
        min_nodes=min_nodes,
        max_nodes=min(max_nodes, gpus or max_nodes),
        wide=ranged or request.spread,
        even=request.spread or bool(request.tasks_per_gpu),
        tasks=tasks,
        tasks_per_node=tasks_per_node,
        cpus_per_task=request.cpus_per_task or 1,
        cpus_per_gpu=request.cpus_per_gpu,
        min_cpus=request.min_cpus_per_node,
        memory_per=memory_per,
        memory_mb=memory_mb,
        gpu_type=_gpu_type(request),
        gpus=gpus,
        gpus_per_node=gpus_per_node,
        gpus_per_task=gpus_per_task,
        exclusive=request.exclusive,
        overcommit=request.overcommit,
        shards=shards,
        weightless=request.HasField("sweep"),
    )


def _quotient(gpus: int, each: int, stated: int, option: str, things: str) -> int:
    count, rest = divmod(gpus, each)
    if rest or stated not in (0, count):
        raise StokerError(f"{INVALID_GRES}: --gpus={gpus} must be {option}={each} times the number of {things}")
    return count


def _memory(request: JobRequest) -> tuple[Per, int]:
    match request.WhichOneof("memory"):
        case None:
            return Per.PROPORTION, 0
        case "memory_per_cpu_mb" if request.memory_per_cpu_mb:
            return Per.CPU, request.memory_per_cpu_mb
        case "memory_per_gpu_mb" if request.memory_per_gpu_mb:
            return Per.GPU, request.memory_per_gpu_mb
        case "memory_per_node_mb" if request.memory_per_node_mb:
            return Per.NODE, request.memory_per_node_mb
        case _:
            return Per.WHOLE_NODE, 0


def _gpu_type(request: JobRequest) -> str:
    types: set[str] = {getattr(request, field).type.lower() for field in GPU_FIELDS} - {""}
    if len(types) > 1:
        raise StokerError(f"{INVALID_GRES}: a job has one type of GPU, not {' and '.join(sorted(types))}")
    return types.pop() if types else ""
