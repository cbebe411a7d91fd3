"""What happens to a node, beside the controller's orders; and what the core wants done."""

from dataclasses import dataclass, field

from stoker_agent.core.containers import Venue
from stoker_agent.core.state import JobKey, JobRecord, LocalStep, StepKey, StepLoad
from stoker_agent.keeper.protocol import Account, Message, Status
from stoker_protos.job_pb2 import Pull
from stoker_protos.node_pb2 import Order, Report
from stoker_protos.tasks_pb2 import ShellRequest


@dataclass
class Recovered:
    """The agent has started, and found these."""

    records: list[JobRecord]
    # What each keeper that is still alive holds.
    holdings: dict[str, list[Status]]


@dataclass
class Prepared:
    job: JobKey
    account: Account


@dataclass
class PreparationFailed:
    job: JobKey
    cause: str
    # The node is to blame, and is to be drained: by its troubles if the fault is a passing one, or else for an admin.
    node_fault: bool
    passing: bool = False


@dataclass
class Cleaned:
    job: JobKey
    drain_reason: str = ""
    # Why the job has failed after all.
    failure: str = ""


@dataclass
class FoundEmpty:
    """The job has left no file that retention could keep."""

    job: JobKey


@dataclass
class Discarded:
    job: JobKey


@dataclass
class PullProgressed:
    step: StepKey
    pull: Pull | None


@dataclass
class SandboxOpened:
    step: StepKey
    venue: Venue


@dataclass
class Connected:
    """A new stream to the controller has begun."""


@dataclass
class StepChanged:
    step: StepKey
    status: Status


@dataclass
class KeeperLost:
    keeper: str
    # The keeper that new jobs go to from now on.
    current: str


@dataclass
class Acknowledged:
    report: Report


@dataclass
class ShellRequested:
    step: StepKey
    request: ShellRequest
    venue: Venue = field(default_factory=Venue)
    # A job that is running here, and whose resources the shell is to have.
    lender: JobKey | None = None


@dataclass
class ReadersChanged:
    step: StepKey
    by: int


@dataclass
class GpuLoad:
    memory_bytes: int
    busy_seconds: float
    # True also where the driver does not say.
    loaded: bool = True
    uses_memory: bool = True


@dataclass
class Sampled:
    steps: dict[StepKey, StepLoad]
    # By UUID; the time is that since the last sample.
    gpus: dict[str, GpuLoad]
    seconds: float = 0


@dataclass
class DisksChecked:
    full: list[str]


@dataclass
class Tick:
    # Since the last one, but for any time that the agent or the controller was away: srun needs both to come back.
    seconds: float


Event = (
    Order
    | Recovered
    | Prepared
    | PreparationFailed
    | Cleaned
    | FoundEmpty
    | Discarded
    | PullProgressed
    | SandboxOpened
    | Connected
    | StepChanged
    | KeeperLost
    | Acknowledged
    | ShellRequested
    | ReadersChanged
    | Sampled
    | DisksChecked
    | Tick
)


@dataclass
class Prepare:
    """Write the record, then run the hooks. Answered by Prepared or PreparationFailed."""

    record: JobRecord


@dataclass
class Save:
    record: JobRecord


@dataclass
class Inspect:
    """Answered with FoundEmpty, or not at all."""

    record: JobRecord


@dataclass
class Clean:
    """Undo the hooks, but for what retention keeps. Answered by Cleaned."""

    record: JobRecord


@dataclass
class Discard:
    """Remove the rest, the record last. Answered by Discarded."""

    record: JobRecord


@dataclass
class OpenSandbox:
    """Answered by SandboxOpened, unless ReleaseStep comes first."""

    record: JobRecord
    step: StepKey
    order: Order.StartStep


@dataclass
class LaunchStep:
    record: JobRecord
    step: LocalStep
    order: Order.StartStep
    venue: Venue


@dataclass
class LaunchShell:
    record: JobRecord
    step: LocalStep
    request: ShellRequest
    venue: Venue
    lender: JobRecord | None


@dataclass
class ReleaseStep:
    """Remove its cgroup, with any process that got away from the shepherd, and a container that was its alone."""

    step: StepKey
    lender: JobKey | None = None


@dataclass
class DumpStacks:
    """Take the job's stacks and report them."""

    job: JobKey
    most_characters: int


@dataclass
class TellKeeper:
    keeper: str
    message: Message


@dataclass
class Send:
    """Report this until it is acknowledged."""

    report: Report
    # Nothing waits for it, so it may as well go with the next.
    can_wait: bool = False


Effect = (
    Inspect
    | Prepare
    | Save
    | Clean
    | Discard
    | OpenSandbox
    | LaunchStep
    | LaunchShell
    | ReleaseStep
    | DumpStacks
    | TellKeeper
    | Send
)
