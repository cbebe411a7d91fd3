"""Where a step's tasks go among its job's shares, beside the steps that are running."""

from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import replace
from itertools import chain, islice, zip_longest

from stoker import hostlist
from stoker.errors import StokerError
from stoker.jobs import BATCH_STEP
from stoker.text import counted
from stoker_protos.job_pb2 import Distribution, Job, JobRequest, Share, Step
from stoker_scheduler.core.demand import INVALID_GRES, Demand, Per, asks_about_gpus
from stoker_scheduler.core.placement import fit
from stoker_scheduler.core.pool import Pool, Portion
from stoker_scheduler.core.shape import NodeChoice, demand_and_choice


class StepPlanner:
    """Refuses a step that its job could never hold."""

    def __init__(self, job: Job, step: Step) -> None:
        self.warnings: list[str] = []
        self._job, self._step = job, step
        # A lone srun's options have shaped the allocation, and its step takes that as it is.
        self._is_whole_job = job.kind == Job.SINGLE_STEP and not job.next_step_id
        if self._is_whole_job:
            return
        request = self._within_job(step.request)
        self._takes_all_gpus = not asks_about_gpus(request)
        demand, self._choice = demand_and_choice(request)
        exact = step.spec.exact or request.exclusive or request.HasField("cpus_per_gpu")
        exact = exact or step.request.HasField("cpus_per_task")
        self._demand = replace(
            demand, even=True, wide=demand.wide and not request.nodelist, exclusive=not exact, min_cpus=0
        )
        if not _reserves_memory(step):
            self._demand = replace(self._demand, memory_per=Per.NODE, memory_mb=0)
        self._shares = self._eligible(self._choice)
        if _counts_tasks_by_cpus(step.request):
            self._fill_nodes()
        if not self._portions(self._pools([])):
            raise self._refusal(self._demand)

    def layout(self, running: Iterable[Step]) -> list[Share] | None:
        """None while other steps hold what this one needs."""
        shares = self._whole_job() if self._is_whole_job else self._carve(running)
        if not shares:
            return None
        ranks = _ranks([share.tasks for share in shares], self._distribution())
        return [
            Share(node=s.node, cpus=s.cpus, memory_mb=s.memory_mb, gpus=s.gpus, tasks=s.tasks, ranks=own)
            for s, own in zip(shares, ranks, strict=True)
        ]

    def _whole_job(self) -> list[Share]:
        shares, request = [copy(share) for share in self._job.allocation], self._step.request
        for share in shares if _counts_tasks_by_cpus(request) else ():
            share.tasks = max(share.tasks, len(share.cpus) // request.cpus_per_task)
        return shares

    def _fill_nodes(self) -> None:
        """Give the step as many tasks as the nodes that it would have can hold, if they can."""
        pools, single = self._pools([]), self._demand
        used = self._portions(pools) or []
        tasks = sum(pools[portion.node].capacity("").cpus // single.cpus_per_task for portion in used)
        self._demand = replace(single, tasks=tasks)
        if not self._portions(pools):
            self._demand = single

    def _distribution(self) -> Distribution:
        own = self._step.request
        return own.distribution if own.HasField("distribution") else self._job.request.distribution

    def _within_job(self, asked: JobRequest) -> JobRequest:
        """The request, with what it leaves out or merely inherits made to agree with the job."""
        job, request = self._job, JobRequest()
        request.CopyFrom(asked)
        named = len(set(hostlist.expand(request.nodelist))) if request.nodelist else 0
        excluded = set(hostlist.expand(request.exclude)) if request.exclude else set()
        width = sum(share.node not in excluded for share in job.allocation[self._step.spec.relative :])
        if request.min_nodes > len(job.allocation):
            raise StokerError(
                f"Requested node configuration is not available: the step needs {request.min_nodes} nodes, "
                f"and its job has {len(job.allocation)}"
            )
        if not request.min_nodes:
            request.min_nodes = named or width
            request.max_nodes = max(request.min_nodes, width if request.tasks else 0)
        request.min_nodes = max(1, min(request.min_nodes, width))
        request.max_nodes = max(1, min(request.max_nodes or request.min_nodes, width))
        if request.tasks > request.tasks_per_node * request.max_nodes > 0:
            self.warnings.append(f"ignoring --ntasks-per-node={request.tasks_per_node}, which is too few for the tasks")
            request.ClearField("tasks_per_node")
        if not request.cpus_per_task and not request.cpus_per_gpu:
            request.cpus_per_task = job.request.cpus_per_task
        request.overcommit |= job.request.overcommit
        # The job's own total, which srun inherits, means "all of them" on whichever nodes the step has.
        if request.gpus.count and request.gpus == job.request.gpus:
            request.ClearField("gpus")
        if not asks_about_gpus(request):
            request.ClearField("tasks_per_gpu")
            request.ClearField("cpus_per_gpu")
            if request.HasField("memory_per_gpu_mb"):
                request.ClearField("memory")
        return request

    def _eligible(self, choice: NodeChoice) -> list[Share]:
        if outside := (choice.required | choice.among) - {share.node for share in self._job.allocation}:
            raise StokerError(
                f"Requested node configuration is not available: {hostlist.fold(sorted(outside))} is not in the job"
            )
        return [share for share in self._job.allocation[self._step.spec.relative :] if choice.allows(share.node)]

    def _pools(self, running: Iterable[Step]) -> dict[str, Pool]:
        pools = {share.node: Pool(share.node, share.cpus, share.memory_mb, share.gpus) for share in self._shares}
        for step in filter(holds_resources, running):
            for share in step.layout:
                if share.node in pools and share.node in step.running_nodes:
                    memory_mb = share.memory_mb if _reserves_memory(step) else 0
                    # What jobs can share, so can steps.
                    gpus = [gpu for gpu in share.gpus if not gpu.held_shards]
                    pools[share.node].take(Share(cpus=share.cpus, gpus=gpus, memory_mb=memory_mb))
        return pools

    def _portions(self, pools: dict[str, Pool]) -> list[Portion] | None:
        demand = self._demand
        usable = [p for p in pools.values() if not self._takes_all_gpus or p.room("").gpus == p.capacity("").gpus]
        rooms = [pool.room(demand.gpu_type) for pool in usable]
        # With as many tasks as its job, a step lies as the job does, if it can.
        if demand.tasks == sum(share.tasks for share in self._shares) and not demand.gpus:
            pairs = list(zip(rooms, (share.tasks for share in self._shares), strict=False))
            on_all_nodes = len(rooms) == len(self._job.allocation) == demand.min_nodes
            if on_all_nodes and all(
                demand.fits(*pair) and pair[1] <= (demand.tasks_per_node or pair[1]) for pair in pairs
            ):
                return [demand.portion(*pair) for pair in pairs]
        return fit(demand, rooms, self._choice.required)

    def _carve(self, running: Iterable[Step]) -> list[Share]:
        pools = self._pools([] if self._step.spec.overlap else running)
        whole = {share.node: share for share in self._shares}
        shares = []
        for portion in self._portions(pools) or []:
            if self._takes_all_gpus:
                portion = portion._replace(gpus=len(whole[portion.node].gpus))
            if not portion.memory_mb:
                portion = portion._replace(memory_mb=whole[portion.node].memory_mb)
            shares.append(pools[portion.node].carve(portion, self._demand.gpu_type))
        return shares

    def _refusal(self, demand: Demand) -> StokerError:
        rooms = [pool.capacity(demand.gpu_type) for pool in self._pools([]).values()]
        without_memory = replace(demand, memory_per=Per.NODE, memory_mb=0)
        if fit(without_memory, rooms, self._choice.required):
            most = max(room.memory_mb for room in rooms)
            return StokerError(f"Memory specification can not be satisfied: the job has at most {most}M on a node")
        if fit(replace(without_memory, gpus=0, gpus_per_node=0, gpus_per_task=0), rooms, self._choice.required):
            return StokerError(f"{INVALID_GRES}: the job has {counted(sum(room.gpus for room in rooms), 'such GPU')}")
        has = f"{counted(sum(room.cpus for room in rooms), 'CPU')} on {counted(len(rooms), 'node')}"
        return StokerError(f"More processors requested than permitted: the job has {has} for this step")


def holds_resources(step: Step) -> bool:
    return step.id != BATCH_STEP and not step.spec.overlap


def _counts_tasks_by_cpus(request: JobRequest) -> bool:
    """In Slurm, -c without any count of tasks changes the default from one on each node to as many as fit."""
    counted_otherwise = request.tasks or request.tasks_per_node or request.tasks_per_gpu or request.gpus_per_task.count
    return bool(request.cpus_per_task) and not counted_otherwise


def _reserves_memory(step: Step) -> bool:
    """A step that names no amount may use all of its job's, and keeps none from the others."""
    request = step.request
    gpu_memory = request.memory_per_gpu_mb and asks_about_gpus(request)
    return bool(request.memory_per_node_mb or request.memory_per_cpu_mb or gpu_memory)


def _ranks(counts: Sequence[int], distribution: Distribution) -> list[list[int]]:
    """The ranks of each node's tasks: the nodes take turns, each taking so many ranks at a time."""
    at_a_time = {Distribution.CYCLIC: 1, Distribution.PLANE: distribution.plane_size}.get(distribution.kind)
    size = at_a_time or max(counts)
    turns = [[(node, min(size, count - done)) for done in range(0, count, size)] for node, count in enumerate(counts)]
    ranks: list[list[int]] = [[] for _ in counts]
    numbers = iter(range(sum(counts)))
    for node, taken in filter(None, chain.from_iterable(zip_longest(*turns))):
        ranks[node] += islice(numbers, taken)
    return ranks
