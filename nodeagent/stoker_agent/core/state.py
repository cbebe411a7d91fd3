"""The jobs and steps that a node holds."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

from stoker.jobs import BATCH_STEP
from stoker_agent.core.permits import Revocations
from stoker_agent.keeper.protocol import Account
from stoker_protos.cluster_pb2 import NamedVolume
from stoker_protos.job_pb2 import Attempt, Gpu, Inheritance, Job, Pull, Share, Usage
from stoker_protos.node_pb2 import NodeSettings, Order, Troubles


class JobKey(NamedTuple):
    job_id: int
    attempt: int

    @classmethod
    def of(cls, attempt: Attempt) -> "JobKey":
        return cls(attempt.job_id, attempt.number)

    def message(self) -> Attempt:
        return Attempt(job_id=self.job_id, number=self.attempt)

    def __str__(self) -> str:
        return f"{self.job_id}.{self.attempt}"


class StepKey(NamedTuple):
    job: JobKey
    step_id: int

    @classmethod
    def parse(cls, text: str) -> "StepKey | None":
        """None for what else the keeper runs, such as "7.0.prolog"."""
        try:
            job_id, attempt, step_id = map(int, text.split("."))
        except ValueError:
            return None
        return cls(JobKey(job_id, attempt), step_id)

    @property
    def is_shell(self) -> bool:
        return self.step_id < BATCH_STEP

    def __str__(self) -> str:
        return f"{self.job}.{self.step_id}"


@dataclass
class LocalRun:
    """What its workers have made of a run on this node."""

    folder: str
    # For those of the submitter's variables that name what the node lacks.
    substitutes: dict[str, str] = field(default_factory=dict)
    has_packages: bool = False
    source_folders: list[str] = field(default_factory=list)


@dataclass
class JobRecord:
    """What is kept of a job on disk."""

    job: Job
    inheritance: Inheritance
    # As they were when it started.
    settings: NodeSettings
    # The keeper of its steps.
    keeper: str
    scratch: str
    # Those of its volumes that the configuration names.
    volumes: list[NamedVolume] = field(default_factory=list)

    # Set once the hooks have run.
    account: Account | None = None
    gpus_confined: bool = False
    # For a run, `job` has this node's paths, and `ordered` is the controller's.
    run: LocalRun | None = None
    ordered: Job | None = None
    # Of the steps that the keeper has been told to forget.
    usage: Usage = field(default_factory=Usage)
    # The first to fail on this node.
    failed_step: int | None = None
    end: Order.EndJob | None = None
    # The controller knows that the job has left.
    gone: bool = False

    @cached_property
    def key(self) -> JobKey:
        return JobKey(self.job.id, self.job.attempt)

    @property
    def retain_until(self) -> float:
        return self.end.retain_until if self.end else 0

    @property
    def holds_gpus(self) -> bool:
        return not self.end or self.end.keeps_gpus

    def held_gpus(self, node: str) -> Sequence[Gpu]:
        return self.share(node).gpus if self.holds_gpus else []

    def share(self, node: str) -> Share:
        return next(share for share in self.job.allocation if share.node == node)


class Phase(IntEnum):
    """A job passes through these in order."""

    PREPARING = 1
    RUNNING = 2
    # It has been ended, and processes are left.
    STOPPING = 3
    CLEANING = 4
    # JobGone has been sent, but not acknowledged.
    LEAVING = 5
    RETAINED = 6
    # The controller has closed its window, and shells are left.
    EXPIRED = 7
    DISCARDING = 8


@dataclass
class Stillness:
    """For how long something has shown no life."""

    seconds: float = 0
    # Whether that is past the watchdog's time. None until it is, or life is seen: an earlier agent may know better.
    is_long: bool | None = None


@dataclass
class LocalJob:
    record: JobRecord
    phase: Phase = Phase.PREPARING
    # JobFailed has been sent, so nothing more may start.
    failed: bool = False
    suspended: bool = False
    drain_reason: str = ""
    failure: str = ""
    # What the controller was last told that its steps wait for.
    pulls_told: list[Pull] = field(default_factory=list)
    idle: Stillness = field(default_factory=Stillness)
    # Those that had not ended at the last sample.
    sampled_steps: list[StepKey] | None = None

    def can_be_entered(self) -> bool:
        if self.phase is Phase.RUNNING:
            return not self.failed
        retained = self.phase in (Phase.LEAVING, Phase.RETAINED) and self.record.retain_until > 0
        return retained and self.record.account is not None


@dataclass
class StepLoad:
    user_seconds: float
    system_seconds: float
    memory_bytes: int
    # Where each of its processes has got to in its stdout and stderr. None if that is not to be had.
    output_marks: frozenset[bytes] | None = None


@dataclass
class LocalStep:
    """It may outlive its job: the spool stays until srun has read it."""

    key: StepKey
    keeper: str
    # Kept while it waits for its job's hooks, and then for its sandbox.
    order: Order.StartStep | None = None
    pull: Pull | None = None
    # The job whose resources a shell has, if not its own.
    lender: JobKey | None = None
    # The keeper has confirmed that it has the step.
    kept: bool = False
    shepherd: int = 0
    # The user and system seconds that its shepherd had counted before it began.
    spent_before: Sequence[float] = (0, 0)
    streamed: bool = False
    gpu_uuids: list[str] = field(default_factory=list)
    usage: Usage = field(default_factory=Usage)
    ended: bool = False
    # It has ended but for processes that KILL does not end.
    lingers: bool = False
    failed: bool = False
    # The controller has its end on disk.
    acknowledged: bool = False
    drained: bool = False
    readers: int = 0
    unread_seconds: float = 0
    # The controller has been told of its first task to fail.
    failure_told: bool = False
    waiting: Stillness = field(default_factory=Stillness)
    # Since the last sample.
    relayed_output: bool = False
    last_load: StepLoad | None = None

    @property
    def running(self) -> bool:
        return self.order is None and not self.ended

    @property
    def cgroup(self) -> StepKey:
        return StepKey(self.lender or self.key.job, self.key.step_id)


@dataclass
class Node:
    name: str
    # The keeper that new jobs go to.
    keeper: str
    scratch_root: str
    # Set where several nodes share one scratch_root.
    scratch_salt: str = ""
    # Those of an earlier protocol, which finish what they have and start nothing.
    outdated_keepers: frozenset[str] = frozenset()
    settings: NodeSettings = field(default_factory=NodeSettings)
    revocations: Revocations = field(default_factory=Revocations)
    jobs: dict[JobKey, LocalJob] = field(default_factory=dict)
    # Folders that a launch writes to, and that have no room.
    full_disks: list[str] = field(default_factory=list)
    # As the controller was last told.
    troubles: Troubles = field(default_factory=Troubles)
    _steps: dict[JobKey, dict[int, LocalStep]] = field(default_factory=dict)

    def step(self, key: StepKey) -> LocalStep | None:
        return self._steps.get(key.job, {}).get(key.step_id)

    def steps_of(self, job: JobKey) -> list[LocalStep]:
        return list(self._steps.get(job, {}).values())

    def all_steps(self) -> Iterator[LocalStep]:
        for job in list(self._steps):
            yield from self.steps_of(job)

    def add_step(self, step: LocalStep) -> LocalStep:
        self._steps.setdefault(step.key.job, {})[step.key.step_id] = step
        return step

    def remove_step(self, key: StepKey) -> None:
        del self._steps[key.job][key.step_id]
        if not self._steps[key.job]:
            del self._steps[key.job]

    def keeper_for(self, key: JobKey) -> str:
        job = self.jobs.get(key)
        stays = job and job.phase <= Phase.RUNNING and not job.failed and job.record.keeper not in self.outdated_keepers
        return job.record.keeper if job and stays else self.keeper

    def needs_keeper(self, keeper: str) -> bool:
        jobs = (job.record.keeper for job in self.jobs.values() if not job.record.gone)
        return keeper in jobs or any(step.keeper == keeper for step in self.all_steps())
