"""What a batch of events leaves to be done: first commit the changes, then perform the effects."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from stoker.config.model import WebhookConfig
from stoker_protos.access_pb2 import AuditEntry, Member, Token
from stoker_protos.cluster_pb2 import Node, Reservation
from stoker_protos.job_pb2 import Job, JobEvent, Step
from stoker_protos.node_pb2 import Order
from stoker_protos.pools_pb2 import NodePool
from stoker_protos.sharing_pb2 import Accounts, Meter
from stoker_scheduler.core.history import ClockSetting
from stoker_scheduler.core.pools.events import ProviderCall


@dataclass
class Changes:
    # By job id and attempt, and for steps their own id.
    jobs: dict[tuple[int, int], Job] = field(default_factory=dict)
    steps: dict[tuple[int, int, int], Step] = field(default_factory=dict)
    events: list[JobEvent] = field(default_factory=list)
    # Scripts and environments, by digest.
    blobs: dict[bytes, bytes] = field(default_factory=dict)
    lowest_serials: dict[str, int] = field(default_factory=dict)
    # In these four, None deletes one.
    nodes: dict[str, Node | None] = field(default_factory=dict)
    reservations: dict[str, Reservation | None] = field(default_factory=dict)
    pools: dict[str, NodePool | None] = field(default_factory=dict)
    tokens: dict[str, Token | None] = field(default_factory=dict)
    members: dict[str, Member] = field(default_factory=dict)
    accounts: Accounts | None = None
    # By account, user and QOS.
    meters: dict[tuple[str, str, str], Meter] = field(default_factory=dict)
    audit: list[AuditEntry] = field(default_factory=list)
    clock: ClockSetting | None = None

    def __bool__(self) -> bool:
        return any(vars(self).values())


@dataclass(frozen=True)
class Send:
    """An order for nodes. One that is not connected misses it, and is told afresh when it connects."""

    nodes: Sequence[str]
    order: Order


@dataclass(frozen=True)
class Verdict:
    """Names the explanation to send. It is worked out after the commit, when the store has all of its evidence."""

    job_id: int
    attempt: int
    whole_array: bool = False


@dataclass(frozen=True)
class Mail:
    recipient: str
    subject: str
    # For the mail program's environment.
    variables: Mapping[str, str]
    # Its body.
    verdict: Verdict | None = None


@dataclass(frozen=True)
class Post:
    webhook: WebhookConfig
    verdict: Verdict


@dataclass(frozen=True)
class HangUp:
    """The stream that this node has now was opened with a certificate that no longer counts."""

    node: str


Effect = HangUp | Send | Mail | Post | ProviderCall


@dataclass
class Outcome:
    changes: Changes = field(default_factory=Changes)
    effects: list[Effect] = field(default_factory=list)
