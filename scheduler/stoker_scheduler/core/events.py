"""What can happen to the controller. The type parameter is what the sender gets back."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from stoker.trust.scope import Scope
from stoker_protos import controller_pb2 as api
from stoker_protos.access_pb2 import ADMIN, OPERATOR, USER, AuditEntry, Role
from stoker_protos.cluster_pb2 import Reservation
from stoker_protos.job_pb2 import Job, Step, User
from stoker_protos.node_pb2 import Hello, Report

Reply = TypeVar("Reply")


class Event(Generic[Reply]):
    pass


@dataclass(frozen=True)
class Caller:
    user: User
    role: Role.ValueType = USER
    # The one that vouched, or else the id of the token that was shown.
    node: str = ""
    token: str = ""
    # Of the certificate with which the node vouched.
    serial: int = 0

    @property
    def is_admin(self) -> bool:
        return self.role >= ADMIN

    @property
    def is_operator(self) -> bool:
        return self.role >= OPERATOR

    def may_touch(self, job: Job) -> bool:
        """Its script, environment, output, shell and event log."""
        return self.is_admin or job.user.name == self.user.name

    def may_steer(self, job: Job) -> bool:
        """Cancel it, hold it and so on, none of which shows what is in it."""
        return self.is_operator or job.user.name == self.user.name

    def did(self, action: str, details: str) -> AuditEntry:
        origin = f"token {self.token}" if self.token else f"node {self.node}"
        return AuditEntry(user=self.user.name, role=self.role, origin=origin, action=action, details=details)


@dataclass(frozen=True)
class Audited(Event[Reply]):
    """An entry for the audit log, committed with the event that it tells of, if there is one."""

    entry: AuditEntry
    event: Event[Reply] | None = None


@dataclass
class Accepted:
    job: Job
    hints: list[str]
    # Set at the end of the batch.
    first_step: "StepPlaced | None" = None


@dataclass(frozen=True)
class StepPlaced:
    job: Job
    step: Step
    warnings: list[str]


@dataclass(frozen=True)
class StepBlocked:
    """The step must wait until something about its job changes."""

    # Empty if the wait is not worth telling of, as while the job's nodes are being prepared.
    explanation: str


@dataclass(frozen=True)
class JobSubmitted(Event[Accepted]):
    caller: Caller
    submission: api.Submission


@dataclass(frozen=True)
class JobsSubmitted(Event[list[api.Receipt]]):
    caller: Caller
    submissions: Sequence[api.Submission]


@dataclass(frozen=True)
class StepSubmitted(Event[StepPlaced | StepBlocked]):
    caller: Caller
    submission: api.StepSubmission


@dataclass(frozen=True)
class JobsControlled(Event[api.JobControlOutcome]):
    caller: Caller
    control: api.JobControl


@dataclass(frozen=True)
class NodesUpdated(Event[None]):
    caller: Caller
    update: api.NodeUpdate


@dataclass(frozen=True)
class PartitionUpdated(Event[None]):
    update: api.PartitionUpdate


@dataclass(frozen=True)
class ReservationSaved(Event[Reservation]):
    update: api.ReservationUpdate


@dataclass(frozen=True)
class ReservationDeleted(Event[None]):
    name: str


@dataclass(frozen=True)
class NodeConnected(Event[None]):
    scope: Scope
    hello: Hello
    reports: list[Report]


@dataclass(frozen=True)
class NodeReported(Event[None]):
    node: str
    reports: list[Report]


@dataclass(frozen=True)
class NodeDisconnected(Event[None]):
    node: str


@dataclass(frozen=True)
class NodeJoined(Event[None]):
    scope: Scope


@dataclass(frozen=True)
class RevocationOrdered(Event[api.NodesRevoked]):
    caller: Caller
    revocation: api.NodeRevocation
