"""The Artifacts service."""

import functools
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import Any

from google.protobuf.message import Message

from stoker.artifacts import trees
from stoker.channels import status_of
from stoker.errors import StokerError, Untrusted
from stoker.trust.calls import CALLS
from stoker_protos import artifacts_pb2 as api
from stoker_protos.controller_pb2 import JobSelector
from stoker_scheduler.artifacts.custody import Custody
from stoker_scheduler.core.events import Audited, Caller
from stoker_scheduler.core.selection import select_one
from stoker_scheduler.engine import Engine
from stoker_scheduler.rpc.identity import Context, Identities
from stoker_scheduler.rpc.turns import MAX_BYTES_PER_USER

# A download is thousands of calls, and one entry in the audit log for so long.
_AUDIT_SECONDS = 600


class GuardedArtifacts:
    """As `Guarded` is for the Controller service. These calls take little of the loop's time, so they need no turns."""

    def __init__(self, custody: Custody, engine: Engine, identities: Identities) -> None:
        self._engine, self._identities = engine, identities
        self._open_calls: Counter[str] = Counter()
        self._open_bytes: Counter[str] = Counter()
        service = _Service(custody, engine)
        for name in CALLS["Artifacts"]:
            setattr(self, name, functools.partial(self._serve, getattr(service, name)))

    async def _serve(self, method: Callable[..., Awaitable[Message]], request: Message, context: Context) -> Any:
        try:
            caller = self._identities.caller(context)
            if self._identities.is_void(caller):
                raise Untrusted("your access has been revoked")
            user, size, limits = caller.user.name, request.ByteSize(), self._engine.cluster.config.limits
            if self._open_calls[user] >= limits.requests_per_user or self._open_bytes[user] > MAX_BYTES_PER_USER:
                raise StokerError("Resource temporarily unavailable: you have too many transfers under way")
            self._open_calls[user] += 1
            self._open_bytes[user] += size
            try:
                return await method(request, caller)
            finally:
                self._open_calls[user] -= 1
                self._open_bytes[user] -= size
        except StokerError as error:
            return await context.abort(*status_of(error))


class _Service:
    def __init__(self, custody: Custody, engine: Engine) -> None:
        self._custody, self._engine = custody, engine
        # By admin and job.
        self._audited_at: dict[tuple[str, int], float] = {}

    async def Offer(self, request: api.Contents, caller: Caller) -> api.Lacking:
        # One more for the manifest.
        _check_count(len(request.contents), trees.MAX_ENTRIES + 1)
        config = self._custody.config
        return await self._custody.change(caller.user.name, lambda space: space.offer(request.contents, config))

    async def Put(self, request: api.Pieces, caller: Caller) -> api.Lacking:
        _check_count(len(request.pieces), trees.BATCH_PIECES)
        config = self._custody.config
        return await self._custody.change(caller.user.name, lambda space: space.put(request.pieces, config))

    async def Keep(self, request: api.TreeName, caller: Caller) -> api.Lacking:
        config = self._custody.config
        return await self._custody.change(caller.user.name, lambda space: space.keep(request.digest, config))

    async def Get(self, request: api.Spans, caller: Caller) -> api.Pieces:
        owner = await self._owner(request.job_id, caller) if request.job_id else caller.user.name
        return await self._custody.read(owner, lambda space: api.Pieces(pieces=space.read(request.spans)))

    async def DescribeSpace(self, request: api.SpaceQuery, caller: Caller) -> api.Space:
        user, config = caller.user.name, self._custody.config
        reply = await self._custody.change(
            user, lambda space: api.Space(used_bytes=space.used_bytes, trees=space.kept() if request.with_trees else ())
        )
        reply.quota_bytes, reply.max_snapshot_bytes = config.quota_mb << 20, config.max_snapshot_mb << 20
        reply.expiry_seconds = config.expiry_seconds
        needed = self._custody.needs(user) if reply.trees else {}
        for tree in reply.trees:
            tree.needed_by = needed.get(tree.digest, 0)
        return reply

    async def Drop(self, request: api.DropRequest, caller: Caller) -> api.Dropped:
        # An upload that is under way loses what it has sent, and sends that again.
        return await self._custody.drop(caller.user.name, lambda _: request.trees, loose_before=time.time())

    async def _owner(self, job_id: int, caller: Caller) -> str:
        """Refuses all but that owner and the admins."""
        owner = select_one(self._engine.cluster, JobSelector(job_id=job_id), caller).user.name
        if owner != caller.user.name:
            now, key = time.monotonic(), (caller.user.name, job_id)
            self._audited_at = {key: at for key, at in self._audited_at.items() if now - at < _AUDIT_SECONDS}
            if key not in self._audited_at:
                await self._engine.send(Audited(caller.did("ReadArtifacts", f"job_id: {job_id}")))
                self._audited_at[key] = now
        return owner


def _check_count(count: int, most: int) -> None:
    if count > most:
        raise StokerError(f"one call may name at most {most:,} files")
