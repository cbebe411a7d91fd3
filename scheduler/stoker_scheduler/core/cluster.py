"""Everything that the controller knows, and the few operations that every handler needs."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Generic, TypeVar

from stoker import hostlist
from stoker.config.model import Config, NodeConfig
from stoker.errors import Untrusted
from stoker.jobs import has_ended
from stoker.text import legible
from stoker.trust.scope import Scope
from stoker_protos.access_pb2 import AuditEntry, Member, Token
from stoker_protos.cluster_pb2 import Partition, Reservation
from stoker_protos.job_pb2 import Job, JobEvent, Step
from stoker_protos.node_pb2 import Order, Report
from stoker_scheduler.core.agenda import Agenda
from stoker_scheduler.core.alarms import Alarms
from stoker_scheduler.core.events import Accepted, JobSubmitted
from stoker_scheduler.core.history import ClockSetting, History
from stoker_scheduler.core.node import NodeState
from stoker_scheduler.core.outcome import Outcome, Send
from stoker_scheduler.core.pool import Portion
from stoker_scheduler.core.pools.state import PoolState
from stoker_scheduler.core.queue import Queue
from stoker_scheduler.core.shape import Shape
from stoker_scheduler.core.sharing.books import Books
from stoker_scheduler.core.sharing.priority import Priorities
from stoker_scheduler.core.vacancies import Vacancies

if TYPE_CHECKING:
    from stoker_scheduler.core.prospects import Prospect

Key = TypeVar("Key")
# A user and a job name.
Namesakes = tuple[str, bytes]


def is_over(job: Job) -> bool:
    """It has ended and left its nodes. Nothing but a requeue or its retention can still change."""
    return has_ended(job) and not job.completing_nodes


class JobIndex(Generic[Key]):
    """Sets of job ids. A key with none takes no memory."""

    def __init__(self) -> None:
        self._ids: dict[Key, set[int]] = {}

    def __getitem__(self, key: Key) -> set[int]:
        return self._ids.get(key) or set()

    def add(self, key: Key, job_id: int) -> None:
        self._ids.setdefault(key, set()).add(job_id)

    def discard(self, key: Key, job_id: int) -> None:
        ids = self[key]
        ids.discard(job_id)
        if not ids:
            self._ids.pop(key, None)


@dataclass
class Cluster:
    config: Config
    history: History
    now: float
    next_job_id: int
    clock: ClockSetting | None = None

    nodes: dict[str, NodeState] = field(default_factory=dict)
    declared: dict[str, NodeConfig] = field(default_factory=dict)
    # By node: certificates and invitations with a lower serial are void.
    lowest_serials: dict[str, int] = field(default_factory=dict)
    partitions: dict[str, Partition] = field(default_factory=dict)
    # Partitions that every node but a pool's belongs to, also one that joins later.
    open_partitions: set[str] = field(default_factory=set)
    pools: dict[str, PoolState] = field(default_factory=dict)
    reservations: dict[str, Reservation] = field(default_factory=dict)
    members: dict[str, Member] = field(default_factory=dict)
    tokens: dict[str, Token] = field(default_factory=dict)

    # Jobs that are not over, and their running steps.
    jobs: dict[int, Job] = field(default_factory=dict)
    steps: dict[int, dict[int, Step]] = field(default_factory=dict)
    # Jobs that are over, while their retention window is open.
    retained: dict[int, Job] = field(default_factory=dict)

    # What follows can all be derived from the above.
    queue: Queue = field(default_factory=Queue)
    # By array id: its records that are not over, and those of them that hold nodes.
    array_records: JobIndex[int] = field(default_factory=JobIndex)
    array_started: JobIndex[int] = field(default_factory=JobIndex)
    by_user: JobIndex[str] = field(default_factory=JobIndex)
    namesakes: JobIndex[Namesakes] = field(default_factory=JobIndex)
    # Who waits for a job or an array, or for a name to be free.
    dependents: JobIndex[int | Namesakes] = field(default_factory=JobIndex)
    # The jobs with --exclusive=user.
    exclusive_to_user: set[int] = field(default_factory=set)
    # By job id and node: what the nodes last said of a running job's signs of life.
    stillness: dict[int, dict[str, Report.Stillness]] = field(default_factory=dict)
    licenses_in_use: Counter[str] = field(default_factory=Counter)
    master_ports: set[tuple[str, int]] = field(default_factory=set)
    prospects: "dict[Shape, list[Prospect]]" = field(default_factory=dict)
    # By job id: the room that a job has preempted others for.
    preemptors: dict[int, list[Portion]] = field(default_factory=dict)
    # When a job may be able to start, though nothing has happened.
    pass_at: float | None = None
    # When to look at the pools again, and when that was last done.
    pools_due_at: float = 0
    pools_seen_at: float = 0
    job_alarms: Alarms[int] = field(default_factory=Alarms)
    node_alarms: Alarms[str] = field(default_factory=Alarms)
    reservation_alarms: Alarms[str] = field(default_factory=Alarms)

    # The present batch of events: what it has done, and what it leaves for its end.
    outcome: Outcome = field(default_factory=Outcome)
    # Jobs that it has made and finished, which history does not know of yet.
    requests: dict[tuple[str, bytes], int] = field(default_factory=dict)
    just_over: dict[int, Job] = field(default_factory=dict)
    # Jobs that have started or are over, for the sake of those that wait on them.
    moved: list[Job] = field(default_factory=list)
    to_review: set[int] = field(default_factory=set)
    pass_due: bool = False
    # srun's jobs, whose steps are tried once the pass is over.
    first_steps: list[tuple[JobSubmitted, Accepted]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.vacancies = Vacancies(self)
        self.books = Books(self)
        self.priorities = Priorities(self)
        self.agenda = Agenda(self)

    def find(self, job_id: int) -> Job | None:
        """A job's latest attempt, wherever it is."""
        return self.jobs.get(job_id) or self.just_over.get(job_id) or self.retained.get(job_id) or self._recall(job_id)

    def _recall(self, job_id: int) -> Job | None:
        return self.history.job(job_id) if job_id < self.next_job_id else None

    def family(self, array_id: int, task_id: int | None = None) -> list[Job]:
        """An array's records, over or not. With `task_id`, some may be left out, but not that task's."""
        records = {job.id: self.retained.get(job.id, job) for job in self.history.array_records(array_id, task_id)}
        records |= {job.id: job for job in self.just_over.values() if job.array.job_id == array_id}
        records |= {job_id: self.jobs[job_id] for job_id in self.array_records[array_id]}
        return list(records.values())

    def needs_history_of(self, job_id: int) -> bool:
        """It is an array that is not over, or another job waits on it."""
        return bool(self.array_records[job_id] or self.dependents[job_id])

    def new_job_id(self) -> int:
        self.next_job_id += 1
        return self.next_job_id - 1

    def remember(self, job: Job) -> None:
        self.jobs[job.id] = job
        self.just_over.pop(job.id, None)
        self.by_user.add(job.user.name, job.id)
        self.books.count(job)
        self.namesakes.add(namesakes_of(job), job.id)
        if job.request.exclusive_to_user:
            self.exclusive_to_user.add(job.id)
        if job.HasField("array"):
            self.array_records.add(job.array.job_id, job.id)

    def forget(self, job: Job) -> None:
        del self.jobs[job.id]
        self.just_over[job.id] = job
        self.by_user.discard(job.user.name, job.id)
        self.books.discount(job)
        self.namesakes.discard(namesakes_of(job), job.id)
        self.exclusive_to_user.discard(job.id)
        self.array_records.discard(job.array.job_id, job.id)

    def steps_of(self, job: Job) -> list[Step]:
        return list(self.steps.get(job.id, {}).values())

    def in_order(self, names: Iterable[str]) -> list[NodeState]:
        return [self.nodes[name] for name in sorted(names, key=hostlist.sort_key)]

    def pool_of(self, node: str) -> PoolState | None:
        return next((pool for pool in self.pools.values() if pool.owns(node)), None) if self.pools else None

    def partitions_open_to(self, node: str) -> Iterable[str]:
        """Those that it is in without being named."""
        return [pool.name] if (pool := self.pool_of(node)) else self.open_partitions

    def check_enrolled(self, scope: Scope) -> None:
        if scope.serial < self.lowest_serials.get(scope.node, 0):
            raise Untrusted(
                f"Access/permission denied: node {scope.node} has been revoked, or another machine has joined under "
                f"its name. An admin can bring it back with `stoker invite {scope.node}`"
            )

    def rearranged(self) -> None:
        """Nodes, partitions or reservations have changed, so what a shape can hope for must be found again."""
        self.vacancies.all_altered()
        self.prospects.clear()
        self.pass_due = True

    def node_altered(self, node: NodeState) -> None:
        """The same for one node, which costs less."""
        self.vacancies.node_altered(node)
        self.prospects.clear()
        self.pass_due = True

    def look_again_by(self, at: float) -> None:
        self.pass_at = min(self.pass_at or at, at)

    def save(self, job: Job) -> None:
        self.outcome.changes.jobs[job.id, job.attempt] = job
        self.vacancies.job_saved(job)

    def save_step(self, step: Step) -> None:
        self.outcome.changes.steps[step.attempt.job_id, step.attempt.number, step.id] = step

    def save_node(self, node: NodeState) -> None:
        self.outcome.changes.nodes[node.name] = node.record
        self.node_altered(node)

    def change_pool(self, pool: PoolState) -> None:
        """Comes before each change of its record, since the bill until now goes by the record as it was."""
        pool.record.spent, pool.record.billed_at = pool.spent_by(self.now), self.now
        self.outcome.changes.pools[pool.name] = pool.record
        # What its jobs wait for may be different now.
        self.prospects.clear()
        self.pass_due = True

    def save_blob(self, content: bytes) -> bytes:
        digest = hashlib.sha256(content).digest()
        self.outcome.changes.blobs[digest] = content
        return digest

    def blob(self, digest: bytes) -> bytes:
        blobs = self.outcome.changes.blobs
        return blobs[digest] if digest in blobs else self.history.blob(digest)

    def log(self, job: Job, kind: str, text: str = "") -> None:
        event = JobEvent(at=self.now, job_id=job.id, attempt=job.attempt, kind=kind, text=legible(text))
        self.outcome.changes.events.append(event)

    def audit(self, entry: AuditEntry) -> None:
        entry.at = self.now
        self.outcome.changes.audit.append(entry)

    def send(self, nodes: Sequence[str], order: Order) -> None:
        if nodes:
            self.outcome.effects.append(Send(tuple(nodes), order))


def namesakes_of(job: Job) -> Namesakes:
    return job.user.name, job.request.name
