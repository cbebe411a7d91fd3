"""The door: a plain Unix socket where the kernel says who is calling, which gRPC cannot.

It vouches for local users and starts their command servers. `stoker.door` has the protocol.
"""

import asyncio
import logging
import os
import pwd
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing, suppress

from stoker import clock
from stoker.door import ASK_CREDENTIAL, ASK_SERVER, SERVER_READY, SERVER_REFUSED, SERVER_SOUGHT
from stoker.errors import NotPermitted, StokerError
from stoker.layout import Layout
from stoker.local_users import user_of
from stoker.sockets import Peer, listen_at, peer_of
from stoker.text import legible
from stoker.trust.node import CREDENTIAL_SECONDS, NodeIdentity
from stoker_agent.door.servers import ensure_server, make_folders
from stoker_protos.trust_pb2 import Admission

_REQUEST_SECONDS = 5
# Further visitors are turned away unanswered and knock again, so one user cannot use up the agent's descriptors.
_MAX_VISITS_PER_USER = 32

log = logging.getLogger(__name__)


@asynccontextmanager
async def open_door(layout: Layout, identity: NodeIdentity, revocation: Callable[[], str] = str) -> AsyncIterator[None]:
    """The caller must be the node's only agent. While `revocation` gives a cause, it vouches for nobody."""
    path = layout.door(identity.scope.node)
    make_folders(layout)
    server = await asyncio.start_unix_server(_Door(layout, identity, revocation).receive, sock=listen_at(path, 0o666))
    try:
        yield
    finally:
        server.close()
        path.unlink(missing_ok=True)


class _Door:
    def __init__(self, layout: Layout, identity: NodeIdentity, revocation: Callable[[], str]) -> None:
        self._revocation = revocation
        self._layout = layout
        self._identity = identity
        self._visits: Counter[int] = Counter()
        self._starting: dict[int, asyncio.Task[bytes]] = {}

    async def receive(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        peer = peer_of(writer.get_extra_info("socket"))
        self._visits[peer.uid] += 1
        try:
            with closing(writer), suppress(ConnectionError, TimeoutError):
                if self._visits[peer.uid] <= _MAX_VISITS_PER_USER:
                    await self._answer(await asyncio.wait_for(reader.read(1), _REQUEST_SECONDS), peer, writer)
        finally:
            self._visits[peer.uid] -= 1

    async def _answer(self, request: bytes, peer: Peer, writer: asyncio.StreamWriter) -> None:
        if request == ASK_CREDENTIAL:
            admission = await asyncio.to_thread(self._admit, peer)
            writer.write(admission.SerializeToString())
        elif request == ASK_SERVER:
            writer.write(SERVER_SOUGHT)
            # Launchers that knock together share one start.
            if peer.uid not in self._starting:
                self._starting[peer.uid] = asyncio.create_task(self._start_server(peer))
            writer.write(await self._starting[peer.uid])

    def _admit(self, peer: Peer) -> Admission:
        if cause := self._revocation():
            return Admission(refusal=cause)
        try:
            account = self._account(peer)
        except NotPermitted as refusal:
            return Admission(refusal=legible(str(refusal)))
        return Admission(
            expires_at=time.time() + CREDENTIAL_SECONDS,
            now=clock.now(),
            credential=self._identity.vouch(user_of(account)),
            controller_address=self._identity.controller_address,
            authority=self._identity.authority,
        )

    async def _start_server(self, peer: Peer) -> bytes:
        try:
            await ensure_server(self._layout, await asyncio.to_thread(self._account, peer))
        except StokerError as refusal:
            line = legible(str(refusal))
            log.warning("no command server for uid %d: %s", peer.uid, line)
            return SERVER_REFUSED + line.encode()
        finally:
            del self._starting[peer.uid]
        return SERVER_READY

    def _account(self, peer: Peer) -> pwd.struct_passwd:
        """This may wait for a directory service."""
        scope = self._identity.scope
        try:
            account = pwd.getpwuid(peer.uid)
        except KeyError:
            raise NotPermitted(f"Invalid user id: uid {peer.uid} has no name on node {scope.node}") from None
        if not scope.covers(account.pw_name):
            served = f"only {scope.owner}" if scope.owner else "ordinary users only"
            raise NotPermitted(f"Access/permission denied: node {scope.node} serves {served}, not {account.pw_name}")
        if os.geteuid() not in (0, peer.uid):
            raise NotPermitted(f"Access/permission denied: without root, node {scope.node} serves only its own user")
        return account
