"""Which calls go in the audit log, and what is said of them."""

import hashlib
from collections import Counter
from collections.abc import Iterator, MutableSequence
from contextlib import contextmanager

from google.protobuf import text_format
from google.protobuf.message import Message

from stoker.errors import StokerError
from stoker.text import legible
from stoker.trust.calls import Audit, Rule
from stoker_protos.access_pb2 import USER, AuditEntry
from stoker_protos.controller_pb2 import JobControlOutcome, JobSelector
from stoker_protos.pools_pb2 import PoolChange, PoolSpec
from stoker_scheduler.core.cluster import Cluster
from stoker_scheduler.core.events import Audited, Caller
from stoker_scheduler.engine import UNRECORDED, Engine
from stoker_scheduler.rpc.identity import host_of

# An environment is its user's secret even from the log, and a request id says nothing.
_LEFT_OUT = frozenset({"inheritance", "request_id"})
_MAX_ITEMS = 200
_MAX_DETAILS = 16_384
_MAX_DENIAL_DETAILS = 1000
DENIALS_PER_USER, DENIALS_IN_ALL = 60, 1000
_RATION_SECONDS = 3600


class DenialRation:
    """Any user can have a call denied, and must not fill the store that way. A node can make up any number of users."""

    def __init__(self) -> None:
        self._used: Counter[str] = Counter()
        self._renewed_at = 0.0

    def take(self, user: str, now: float) -> bool:
        """False if nothing is left of the hour's."""
        if not self._used or now - self._renewed_at >= _RATION_SECONDS:
            self._used, self._renewed_at = Counter(), now
        if self._used[user] >= DENIALS_PER_USER or self._used.total() >= DENIALS_IN_ALL:
            return False
        self._used[user] += 1
        return True


def is_audited(cluster: Cluster, rule: Rule, caller: Caller, request: object) -> bool:
    if rule.audit is Audit.FOREIGN_JOB and caller.is_admin:
        selector = request if isinstance(request, JobSelector) else getattr(request, "job", None)
        # A request whose job cannot be told is recorded.
        job = cluster.find(selector.job_id) if isinstance(selector, JobSelector) else None
        return job is None or job.user.name != caller.user.name
    return rule.audit is Audit.PRIVILEGED and caller.is_operator


def minds_denials(rule: Rule) -> bool:
    return rule.audit is not Audit.NEVER or rule.role > USER


def denial_in(reply: object) -> str:
    """A control of jobs succeeds as a call, and lists those that were not the caller's to change."""
    failures = reply.failures if isinstance(reply, JobControlOutcome) else ()
    return next((failure.message for failure in failures if failure.cause == failure.NOT_PERMITTED), "")


def entry_for_denial(caller: Caller, peer: str, action: str, request: Message, cause: str) -> AuditEntry:
    """Spelling a large request out would take seconds, and its caller has no right to them."""
    entry, size = entry_for(caller, peer, action, None), request.ByteSize()
    details = _describe(request) if size <= _MAX_DETAILS else f"({size} bytes)"
    entry.details, entry.refusal = _shortened(details, _MAX_DENIAL_DETAILS), legible(cause)
    return entry


def entry_for(caller: Caller, peer: str, action: str, request: object) -> AuditEntry:
    entry = caller.did(action, _describe(request) if isinstance(request, Message) else "")
    entry.origin += f" at {host_of(peer)}"
    return entry


@contextmanager
def recording(engine: Engine, entry: AuditEntry) -> Iterator[None]:
    """The entry is committed with the first event that is sent from within, or alone if the call fails before any."""
    unrecorded = [entry]
    token = UNRECORDED.set(unrecorded)
    try:
        yield
    except BaseException as error:
        if unrecorded:
            entry.refusal = legible(str(error)) if isinstance(error, StokerError) else "it was cut off"
            engine.send(Audited(unrecorded.pop())).cancel()
        raise
    finally:
        UNRECORDED.reset(token)


def remark(text: str) -> None:
    """Add what the request does not say to the entry of the call that is being served, if it has one."""
    for entry in UNRECORDED.get() or ():
        entry.details = f"{entry.details} {text}".strip()


async def record(engine: Engine) -> None:
    """For a call that has sent no event: nothing is told to its caller until its entry is on disk."""
    if unrecorded := UNRECORDED.get():
        await engine.send(Audited(unrecorded.pop()))


def _describe(request: Message) -> str:
    shown = type(request)()
    shown.CopyFrom(request)
    for name in _LEFT_OUT.intersection(shown.DESCRIPTOR.fields_by_name):
        shown.ClearField(name)
    if isinstance(shown, PoolChange) and shown.HasField("create"):
        _hide_secrets(shown.create)
    remarks = ""
    for field, items in shown.ListFields():
        if isinstance(items, MutableSequence) and len(items) > _MAX_ITEMS:
            remarks += f" (and {len(items) - _MAX_ITEMS} more {field.name})"
            del items[_MAX_ITEMS:]
    return _shortened(legible(text_format.MessageToString(shown, as_one_line=True)) + remarks, _MAX_DETAILS)


def _hide_secrets(spec: PoolSpec) -> None:
    spec.options.update(dict.fromkeys(spec.options, "..."))
    if spec.setup_script:
        spec.setup_script = b"sha256:%b" % hashlib.sha256(spec.setup_script).hexdigest().encode()


def _shortened(text: str, most: int) -> str:
    """The end is kept too, since that is where a control of many jobs says what it does."""
    return text if len(text) <= most else f"{text[: most // 2]} ... {text[-most // 2 :]}"
