"""What can happen to the controller. The type parameter is what the sender gets back."""

from dataclasses import dataclass
from typing import Generic, TypeVar

from stoker.trust.scope import Scope
from stoker_protos import controller_pb2 as api
from stoker_protos.cluster_pb2 import Reservation
from stoker_protos.job_pb2 import Job, Step, User
from stoker_protos.node_pb2 import Hello, Report

Reply = TypeVar("Reply")


class Event(Generic[Reply]):
    pass


@dataclass(frozen=True)
class Caller:
    user: User
    is_admin: bool = False
    # The one that vouched.
    node: str = ""

    def may_touch(self, job: Job) -> bool:
        return self.is_admin or job.user.name == self.user.name


@dataclass(frozen=True)
class Accepted:
    job: Job
    hints: list[str]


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
