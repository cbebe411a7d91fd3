"""Who is signed in.

A session is a token of its user's, which their browser keeps in a cookie. Every call for them is made with it, so the
controller decides what they may do and when that ends, and the console has nothing to store.
"""

import asyncio
import ssl
import time
from contextlib import suppress

from stoker.client import Cluster
from stoker.client.connections import Connections
from stoker.door import ask_admission
from stoker.errors import NotPermitted, StokerError, Unavailable, Untrusted
from stoker.layout import Layout
from stoker.trust import links, login
from stoker_protos.access_pb2 import Login, TokenRevocation
from stoker_protos.controller_pb2 import ClusterView
from stoker_web.jobs.drafts import Draft
from stoker_web.jobs.shell import Shell

# Pages say that the controller is away, where a command would wait for it.
_PATIENCE_SECONDS = 0
_FRESH_SECONDS = 1
_ANSWER_SECONDS = 5
_IDLE_SECONDS = 12 * 3600


class Session:
    def __init__(self, layout: Layout, token: Login) -> None:
        self.connections = Connections(layout, bearer=token)
        self.cluster = Cluster(self.connections, _PATIENCE_SECONDS)
        # The cluster's name, and the user's name and role.
        self.brief = ClusterView()
        # Forms for new jobs that have been begun.
        self.drafts: dict[str, Draft] = {}
        self.shells: set[Shell] = set()
        self.is_away = False
        self.has_ended = False
        self.checked_at = 0.0
        self._token_id = token.token_id
        self._checking = asyncio.Lock()

    async def check(self) -> None:
        """Find out whether the controller is there, and still takes the token."""
        async with self._checking:
            if self.has_ended or time.monotonic() < self.checked_at + _FRESH_SECONDS:
                return
            try:
                async with asyncio.timeout(_ANSWER_SECONDS):
                    self.brief, self.is_away = await self.cluster.describe_cluster(brief=True), False
            except (Untrusted, NotPermitted):
                self.has_ended = True
            except (StokerError, TimeoutError):
                self.is_away = True
            self.checked_at = time.monotonic()

    async def end_shells(self) -> None:
        """A shell that is only cut off lingers for minutes."""
        for shell in self.shells:
            shell.stop()
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*(shell.ended.wait() for shell in self.shells)), _ANSWER_SECONDS)

    async def sign_out(self) -> None:
        # While the token still serves.
        await self.end_shells()
        await self.cluster.revoke_tokens(TokenRevocation(ids=[self._token_id]))
        self.has_ended = True


class Sessions:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._known: dict[str, Session] = {}
        self._whereabouts = Login()

    async def begin(self, link_key: str) -> tuple[str, int]:
        """Use up a link. Returns the session's key, and the seconds that it lasts."""
        link = links.login_of(link_key)
        visit = await self._connect(link)
        try:
            issued = await visit.cluster.sign_in(link)
        finally:
            await visit.connections.close()
        return links.key_of(issued.login), int(issued.token.expires_at - issued.token.created_at)

    async def find(self, key: str) -> Session:
        session = self._known.get(key) or await self._resume(key)
        await session.check()
        if session.has_ended:
            raise Untrusted("the session has ended")
        return session

    async def end_shells(self) -> None:
        await asyncio.gather(*(session.end_shells() for session in self._known.values()))

    async def _resume(self, key: str) -> Session:
        await self._forget_idle()
        session = await self._connect(links.login_of(key))
        await session.check()
        if not session.has_ended and not session.is_away and self._known.setdefault(key, session) is session:
            return session
        await session.connections.close()
        if session.is_away:
            raise Unavailable("the controller is away")
        # Another request may have come first.
        return self._known.get(key, session)

    async def _forget_idle(self) -> None:
        long_ago = time.monotonic() - _IDLE_SECONDS
        for session in [self._known.pop(key) for key, one in list(self._known.items()) if one.checked_at < long_ago]:
            await session.connections.close()

    async def _connect(self, token: Login) -> Session:
        # Only where the controller is, and whom to trust: the rights of this process's own user are left aside.
        if not self._whereabouts.authority:
            self._whereabouts = login.load(self._layout.login) or await _ask_door(self._layout)
        address, authority = self._whereabouts.controller_address, self._whereabouts.authority
        bearer = Login(token_id=token.token_id, secret=token.secret, controller_address=address, authority=authority)
        return Session(self._layout, bearer)


async def _ask_door(layout: Layout) -> Login:
    admission = await ask_admission(layout)
    authority = ssl.PEM_cert_to_DER_cert(admission.authority.decode())
    return Login(controller_address=admission.controller_address, authority=authority)
