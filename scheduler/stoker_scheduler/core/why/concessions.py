"""What a waiting job could do without. Each is spelt for people, for `scontrol update`, and as the request that is."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from stoker.text import counted
from stoker.times import format_duration
from stoker.units import format_memory
from stoker_protos.job_pb2 import GpuCount, Job, JobRequest
from stoker_scheduler.core.cluster import Cluster
from stoker_scheduler.core.demand import GPU_FIELDS
from stoker_scheduler.core.sharing import limits
from stoker_scheduler.core.sharing.books import payer_of

_MOST_ALTERNATIVES = 8
# Another QOS has terms of its own, and may cost more; it ranks with giving up half.
_LOSS_OF_QOS = 0.5
# The key of `scontrol update` for each way to ask for GPUs, and where they then are.
_GPU_KEYS = {
    "gpus": ("TresPerJob=gres/gpu:", ""),
    "gpus_per_node": ("Gres=gpu:", " on each node"),
    "gres_gpus": ("Gres=gpu:", " on each node"),
    "gres_shards": ("Gres=shard:", " on each node"),
    "gpus_per_task": ("TresPerTask=gres/gpu:", " for each task"),
}
# Round lengths: every five minutes, then every quarter of an hour, then every hour up to four weeks.
_MINUTES = (*range(5, 120, 5), *range(120, 24 * 60, 15), *range(24 * 60, 28 * 24 * 60 + 1, 60))


class Change(NamedTuple):
    # As in "with 2 GPUs instead of 4".
    phrase: str
    assignments: str
    request: JobRequest
    # The part of what it asked for that it gives up.
    loss: float = 0


class Scale(NamedTuple):
    """Ever more of one concession. No two scales change the same field."""

    values: Sequence[int]
    change: Callable[[int], Change]


def scales(cluster: Cluster, job: Job) -> list[Scale]:
    """Those that a user would mind most come first."""
    request = job.request
    gpus = _gpus(request)
    taken = {field.name for field, _ in gpus.change(1).request.ListFields()} if gpus else set()
    found = [gpus, _width(request, taken), _time(cluster, job), _memory(request), _cpus(request)]
    found += (Scale([0], lambda _, change=change: change) for change in _relaxations(request))  # type: ignore[misc]
    return [scale for scale in found if scale and scale.values]


def alternatives(cluster: Cluster, job: Job) -> Iterator[Change]:
    """Changes that are not more or less of something, and so are tried only on their own."""
    request = job.request
    for name in [name for name in cluster.partitions if name not in request.partitions][:_MOST_ALTERNATIVES]:
        yield Change(f"with --partition={name}", f"Partition={name}", JobRequest(partitions=[name]))
    tree = cluster.books.tree
    allowed = tree.allowed_qos((request.account, job.user.name)) if tree.in_use else ()
    for name in [name for name in allowed if name != request.qos][:_MOST_ALTERNATIVES]:
        risk = ", in which it can be preempted" if cluster.priorities.yields(name) else ""
        yield Change(f"with --qos={name}{risk}", f"QOS={name}", JobRequest(qos=name), _LOSS_OF_QOS)
    if (field := _gpu_field(request)) and (gpus := getattr(request, field)).type:
        others = (gpu for stock in cluster.vacancies.stocks() for gpu in stock.sample.record.gpus)
        risk = ", perhaps a MIG slice" if any(gpu.parent_uuid and gpu.type != gpus.type for gpu in others) else ""
        phrase = f"with any type of GPU instead of {gpus.type}{risk}"
        yield Change(phrase, *_asking_for_gpus(field, GpuCount(count=gpus.count)))


def _gpu_field(request: JobRequest) -> str | None:
    return next((field for field in GPU_FIELDS if getattr(request, field).count), None)


def _asking_for_gpus(field: str, gpus: GpuCount) -> tuple[str, JobRequest]:
    request = JobRequest()
    getattr(request, "gres_gpus" if field == "gpus_per_node" else field).CopyFrom(gpus)
    return f"{_GPU_KEYS[field][0]}{f'{gpus.type}:' if gpus.type else ''}{gpus.count}", request


def _gpus(request: JobRequest) -> Scale | None:
    if not (field := _gpu_field(request)):
        return None
    asked, is_wide = getattr(request, field), request.min_nodes > 1 or request.tasks > 1 or field == "gpus_per_task"

    def change(count: int) -> Change:
        assignments, changes = _asking_for_gpus(field, GpuCount(type=asked.type, count=count))
        # Who asks for a task for each GPU wants that to stay so.
        counts_gpus = field not in ("gpus_per_task", "gres_shards")
        if counts_gpus and request.tasks == asked.count:
            assignments, changes.tasks = f"{assignments} NumTasks={count}", count
        elif counts_gpus and request.tasks_per_node == asked.count and not request.tasks:
            assignments, changes.tasks_per_node = f"{assignments} TasksPerNode={count}", count
        where = _GPU_KEYS[field][1] if is_wide else ""
        phrase = f"with {counted(count, 'shard' if field == 'gres_shards' else 'GPU')}{where} instead of {asked.count}"
        return Change(phrase, assignments, changes, 1 - count / asked.count)

    return Scale(range(asked.count - 1, 0, -1), change)


def _width(request: JobRequest, taken: set[str]) -> Scale | None:
    nodes, tasks = request.min_nodes, 0 if "tasks" in taken else request.tasks

    def on_nodes(count: int) -> Change:
        assignments, changes = f"NumNodes={count}", JobRequest(min_nodes=count, max_nodes=count)
        if tasks and not tasks % nodes:
            changes.tasks = tasks // nodes * count
            assignments += f" NumTasks={changes.tasks}"
        return Change(f"with {counted(count, 'node')} instead of {nodes}", assignments, changes, 1 - count / nodes)

    if nodes > 1:
        return Scale(range(nodes - 1, 0, -1), on_nodes)
    if tasks:
        return _fewer(tasks, "task", "", "NumTasks", "tasks")
    if "tasks_per_node" not in taken:
        return _fewer(request.tasks_per_node, "task", " on each node", "TasksPerNode", "tasks_per_node")
    return None


def _cpus(request: JobRequest) -> Scale:
    each = " for each task" if max(request.tasks, request.tasks_per_node, request.min_nodes) > 1 else ""
    return _fewer(request.cpus_per_task, "CPU", each, "CPUsPerTask", "cpus_per_task")


def _fewer(asked: int, noun: str, where: str, key: str, field: str) -> Scale:
    def change(count: int) -> Change:
        setattr(changes := JobRequest(), field, count)
        return Change(
            f"with {counted(count, noun)}{where} instead of {asked}", f"{key}={count}", changes, 1 - count / asked
        )

    return Scale(range(asked - 1, 0, -1), change)


def _time(cluster: Cluster, job: Job) -> Scale:
    asked = job.time_limit_minutes

    def change(minutes: int) -> Change:
        length, loss = format_duration(60 * minutes), 1 - minutes / (asked or 2 * _MINUTES[-1])
        return Change(f"with --time={length}", f"TimeLimit={length}", JobRequest(time_limit_minutes=minutes), loss)

    lengths = {*_MINUTES, *time_caps(cluster, job)}
    # A job that checkpoints is to have as long for its work as for saving it.
    least = max(1, job.request.min_time_minutes, 2 * job.request.checkpoint.seconds / 60)
    return Scale(
        sorted((each for each in lengths if least <= each and (not asked or each < asked)), reverse=True), change
    )


def time_caps(cluster: Cluster, job: Job) -> set[int]:
    """Limits on its length that do not move."""
    partitions = (cluster.partitions[name] for name in job.request.partitions if name in cluster.partitions)
    rules = limits.rules_of(cluster.books, payer_of(job))
    return {each.max_time_minutes for each in partitions} | {rule.bound for rule in rules if rule.name == "MaxWall"}


def _memory(request: JobRequest) -> Scale | None:
    if request.memory_per_cpu_mb:
        field, option, key = "memory_per_cpu_mb", "--mem-per-cpu", "MinMemoryCPU"
    elif request.memory_per_node_mb:
        field, option, key = "memory_per_node_mb", "--mem", "MinMemoryNode"
    else:
        return None
    asked = getattr(request, field)

    def change(mb: int) -> Change:
        setattr(changes := JobRequest(), field, mb)
        size = f"{mb}M" if mb % 1024 else f"{mb // 1024}G"
        return Change(
            f"with {option}={size} instead of {format_memory(asked)}", f"{key}={size}", changes, 1 - mb / asked
        )

    unit = 1024 if asked > 8192 else 100
    return Scale(range((asked - 1) // unit * unit, 0, -unit), change)


def _relaxations(request: JobRequest) -> Iterator[Change]:
    if request.exclusive:
        yield Change("without --exclusive", "OverSubscribe=YES", JobRequest(exclusive=False))
    if request.constraint:
        yield Change("without --constraint", "Features=", JobRequest(constraint=""))
    if request.nodelist:
        yield Change("without --nodelist", "ReqNodeList=", JobRequest(nodelist=""))
    if request.exclude:
        yield Change("without --exclude", "ExcNodeList=", JobRequest(exclude=""))
    if request.reservation:
        yield Change("without --reservation", "ReservationName=", JobRequest(reservation=""))
