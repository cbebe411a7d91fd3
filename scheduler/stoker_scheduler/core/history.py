"""What the core may know of things that have left its memory."""

from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from stoker_protos.access_pb2 import Member, Token
from stoker_protos.cluster_pb2 import Node, Reservation
from stoker_protos.job_pb2 import Job, Step
from stoker_protos.pools_pb2 import NodePool
from stoker_protos.sharing_pb2 import Accounts, Meter


class ClockSetting(NamedTuple):
    """How the controller's clock stands to its machine's uptime. Only setting the clock, or a reboot, changes it."""

    boot_id: str
    booted_at: float


@dataclass
class LiveState:
    """What a controller starts from."""

    # Those that are not over, and those with a retention window.
    jobs: list[Job] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    reservations: list[Reservation] = field(default_factory=list)
    pools: list[NodePool] = field(default_factory=list)
    members: list[Member] = field(default_factory=list)
    tokens: list[Token] = field(default_factory=list)
    accounts: Accounts | None = None
    meters: list[Meter] = field(default_factory=list)
    highest_job_id: int = 0
    lowest_serials: dict[str, int] = field(default_factory=dict)
    # What the times in these records go by.
    clock: ClockSetting | None = None


class History(Protocol):
    """Look-ups by key in what has been committed. Jobs come as their latest attempt."""

    def job(self, job_id: int) -> Job | None: ...

    def array_records(self, array_id: int, task_id: int | None = None) -> list[Job]:
        """An array's records; with `task_id`, at least the one that holds that task."""

    def job_id_for_request(self, user: str, request_id: bytes) -> int | None: ...

    def step_for_request(self, job_id: int, request_id: bytes) -> Step | None: ...

    def blob(self, digest: bytes) -> bytes: ...
