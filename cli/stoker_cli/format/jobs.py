"""A job or a step as one line or record shows it."""

import posixpath
from collections.abc import Iterable, Iterator, Sequence

from stoker import dependencies, patterns
from stoker.indices import IndexSet
from stoker.jobs import BATCH_STEP, LIVE_STATES, node_names, state_name, step_name, time_limit_at
from stoker.text import decode
from stoker.volumes import writes_to_store
from stoker_cli.format.display import Display
from stoker_cli.format.resources import node_list, totals_of, tres_counts
from stoker_protos.job_pb2 import (
    DEADLINE,
    FAILED,
    OUT_OF_MEMORY,
    PENDING,
    TIMEOUT,
    Distribution,
    Job,
    JobRequest,
    Share,
    State,
    Step,
    Totals,
)

DEFAULT_QOS = "normal"

_EXPLAINED_STATES = frozenset(map(State.Name, (PENDING, FAILED, TIMEOUT, OUT_OF_MEMORY, DEADLINE)))


class JobView:
    """`task` and `only_partition` narrow a record that stands for several, without copying it."""

    __slots__ = ("_partition", "_state", "display", "job", "only_partition", "task")

    def __init__(self, job: Job, display: Display, task: int | None = None, only_partition: str = "") -> None:
        self.job = job
        self.display = display
        self.task = task
        self.only_partition = only_partition
        self._partition = self._state = ""

    def each_task(self) -> Iterator["JobView"]:
        if self.task is None and self.job.array.tasks:
            for task in IndexSet.parse(self.job.array.tasks):
                yield JobView(self.job, self.display, task, self.only_partition)
        else:
            yield self

    @property
    def task_id(self) -> int | None:
        """Its index, if it is one task of an array."""
        if self.task is None and self.job.array.HasField("task_id"):
            return self.job.array.task_id
        return self.task

    @property
    def tasks(self) -> str:
        """Its index, or its indices and their throttle; empty outside an array."""
        if (task := self.task_id) is not None:
            return str(task)
        array = self.job.array
        return self.display.indices(array.tasks) + (f"%{array.throttle}" if array.throttle else "")

    @property
    def label(self) -> str:
        """As in 7, 7_3 or 7_[4-9%2]."""
        if not self.job.HasField("array"):
            return str(self.job.id)
        return f"{self.job.array.job_id}_{f'[{self.tasks}]' if self.task_id is None else self.tasks}"

    @property
    def array_id(self) -> int:
        return self.job.array.job_id or self.job.id

    @property
    def order(self) -> tuple[int, int]:
        if not self.job.HasField("array"):
            return self.job.id, 0
        task = self.task_id
        return self.array_id, IndexSet.parse(self.job.array.tasks).min if task is None else task

    @property
    def name(self) -> str:
        return decode(self.job.request.name)

    @property
    def comment(self) -> str:
        return decode(self.job.request.comment)

    @property
    def directory(self) -> str:
        return decode(self.job.request.directory)

    @property
    def qos(self) -> str:
        return self.job.request.qos or DEFAULT_QOS

    @property
    def partition(self) -> str:
        """Kept, for it is the dearest of what squeue both sorts by and shows."""
        if not self._partition:
            # Slicing a repeated field is three times as fast as iterating over it.
            self._partition = self.job.partition or self.only_partition or ",".join(self.job.request.partitions[:])
        return self._partition

    @property
    def state(self) -> str:
        if not self._state:
            self._state = state_name(self.job)
        return self._state

    @property
    def accounted_state(self) -> str:
        """The accounts have an end state at once, unless an upload may yet change it."""
        return "COMPLETING" if is_uploading(self.job) else State.Name(self.job.state)

    @property
    def container(self) -> str:
        return container_of(self.job.request)

    @property
    def kept_gpus(self) -> int:
        """Those that --retain-allocation holds at present."""
        return self.totals.gpus if self.job.gpus_kept_until > self.display.now else 0

    @property
    def kept_gpu_seconds(self) -> int:
        """What --retain-allocation has been charged so far."""
        if not self.job.gpus_kept_until:
            return 0
        return self.totals.gpus * _whole_seconds(self.job.ended_at, min(self.job.gpus_kept_until, self.display.now))

    @property
    def reason(self) -> str:
        return self.job.reason or "None"

    @property
    def dependency(self) -> str:
        return dependencies.describe(self.job.dependencies, self.job.any_dependency)

    @property
    def is_batch(self) -> bool:
        return self.job.kind == Job.BATCH

    @property
    def may_requeue(self) -> bool:
        return self.is_batch and (self.job.request.requeue or not self.job.request.HasField("requeue"))

    @property
    def shares(self) -> Sequence[Share]:
        return self.job.allocation

    @property
    def present_nodes(self) -> Sequence[str]:
        """While it is completing, only those that it has yet to leave."""
        return self.job.completing_nodes or node_names(self.job)

    @property
    def nodes_or_reason(self) -> str:
        if self.state in _EXPLAINED_STATES:
            return f"({self.job.reason or 'None'})"
        return node_list(self.present_nodes)

    @property
    def node_count(self) -> int:
        job = self.job
        return len(job.completing_nodes) or len(job.allocation) if job.started_at else job.wanted.nodes

    @property
    def batch_host(self) -> str:
        return self.shares[0].node if self.shares else ""

    @property
    def totals(self) -> Totals:
        """What it has been given or, until then, what it needs."""
        return totals_of(self.shares) if self.shares else self.job.wanted

    @property
    def wanted_tres(self) -> dict[str, int]:
        return tres_counts(self.job.wanted, billed=True)

    @property
    def allocated_tres(self) -> dict[str, int]:
        return tres_counts(totals_of(self.shares), billed=True)

    @property
    def min_cpus(self) -> int:
        """On each node."""
        request = self.job.request
        return max(request.min_cpus_per_node, (request.cpus_per_task or 1) * (request.tasks_per_node or 1))

    @property
    def memory_per_cpu_mb(self) -> int:
        """0 if its memory is counted in another way."""
        request = self.job.request
        return request.memory_per_cpu_mb if request.HasField("memory") else self.job.default_memory_per_cpu_mb

    @property
    def min_memory_mb(self) -> int:
        """For each CPU if that is how it is counted, and otherwise for each node."""
        if self.job.request.HasField("memory") or self.memory_per_cpu_mb:
            return self.memory_per_cpu_mb or self.job.request.memory_per_node_mb
        totals = self.totals
        return totals.memory_mb // max(1, totals.nodes)

    @property
    def oversubscribe(self) -> str:
        request = self.job.request
        return "NO" if request.exclusive else "USER" if request.exclusive_to_user else "OK"

    @property
    def seconds(self) -> int:
        job = self.job
        if not job.started_at:
            return 0
        elapsed = _whole_seconds(job.started_at, job.suspended_at or job.ended_at or self.display.now)
        return max(0, elapsed - int(job.suspended_seconds))

    @property
    def eligible(self) -> float:
        """When nothing but resources kept it waiting any longer, or will."""
        return self.job.eligible_at or (0 if self.job.hold else self.job.request.begin_at)

    @property
    def start(self) -> float:
        """When it started, or is expected to; 0 if nobody knows."""
        job = self.job
        if job.state != PENDING or job.hold:
            return job.started_at
        begin_at = job.request.begin_at if job.request.begin_at > self.display.now else 0
        return max(job.expected_start, begin_at)

    @property
    def end(self) -> float:
        """When it ended, or must; 0 if nobody knows."""
        job = self.job
        if job.state == PENDING:
            return self.start + 60 * job.time_limit_minutes if self.start and job.time_limit_minutes else 0
        return job.ended_at or time_limit_at(job) or 0

    @property
    def waited_seconds(self) -> int:
        """From when it could have started until it did."""
        job = self.job
        until = job.started_at or job.ended_at or self.display.now
        return _whole_seconds(job.eligible_at, until) if job.eligible_at else 0

    def streams(self, *, expand: bool) -> list[str]:
        """The paths of a batch script's stdin, stdout and stderr. The last is empty unless it was named."""
        if not self.is_batch:
            return ["", "", ""]
        request = self.job.request
        typed = (request.input, request.output, request.error)
        paths = [
            decode(posixpath.join(request.directory, pattern) if pattern and not expand else path)
            for pattern, path in zip(typed, patterns.batch_streams(self.job), strict=True)
        ]
        return paths if request.error else [*paths[:2], ""]


class StepView:
    __slots__ = ("display", "job", "owner", "step")

    def __init__(self, step: Step, owner: JobView) -> None:
        self.step = step
        self.owner = owner
        self.job = owner.job
        self.display = owner.display

    @property
    def label(self) -> str:
        return f"{self.owner.label}.{step_name(self.step.id)}"

    @property
    def raw_label(self) -> str:
        return f"{self.job.id}.{step_name(self.step.id)}"

    @property
    def order(self) -> tuple[int, int, bool, int]:
        return *self.owner.order, self.step.id == BATCH_STEP, self.step.id

    @property
    def name(self) -> str:
        return decode(self.step.request.name)

    @property
    def state(self) -> str:
        return State.Name(self.step.state)

    @property
    def container(self) -> str:
        request = self.step.request
        return container_of(request) or ("" if request.container_name else self.owner.container)

    @property
    def is_live(self) -> bool:
        return self.step.state in LIVE_STATES

    @property
    def shares(self) -> Sequence[Share]:
        return self.step.layout

    @property
    def nodes(self) -> str:
        return node_list([share.node for share in self.shares])

    @property
    def totals(self) -> Totals:
        return totals_of(self.shares)

    @property
    def allocated_tres(self) -> dict[str, int]:
        return tres_counts(self.totals)

    @property
    def distribution(self) -> str:
        if self.step.id == BATCH_STEP:
            return "Unknown"
        if not self.step.request.HasField("distribution") and self.totals.tasks == len(self.shares):
            return "Cyclic"
        return Distribution.Kind.Name(self.step.request.distribution.kind).capitalize()

    @property
    def seconds(self) -> int:
        step = self.step
        return _whole_seconds(step.started_at, step.ended_at or self.display.now) if step.started_at else 0


def container_of(request: JobRequest) -> str:
    return decode(request.container_image or request.container_bundle)


def is_uploading(job: Job) -> bool:
    return bool(job.completing_nodes) and writes_to_store(job)


def steps_of(views: Iterable[JobView], steps: Iterable[Step]) -> Iterator[tuple[JobView, list[StepView]]]:
    """Each job with its own steps, the batch script first."""
    by_attempt: dict[tuple[int, int], list[Step]] = {}
    for step in sorted(steps, key=lambda step: step.id):
        by_attempt.setdefault((step.attempt.job_id, step.attempt.number), []).append(step)
    for view in views:
        yield view, [StepView(step, view) for step in by_attempt.get((view.job.id, view.job.attempt), ())]


def _whole_seconds(start: float, end: float) -> int:
    """The difference between the two times as they are printed, which scripts compare with it."""
    return max(0, int(end) - int(start))
