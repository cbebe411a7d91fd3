"""What all of a process's calls share: the credential, and a channel to the controller and to each node."""

import asyncio
import os
import time
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext, suppress

import grpc

from stoker import clock
from stoker.channels import CONTROLLER_TLS_NAME, CREDENTIAL_KEY, TOKEN_KEY, node_tls_name, open_channel
from stoker.door import ask_admission
from stoker.errors import StokerError, Unavailable
from stoker.files import write_durably
from stoker.layout import Layout
from stoker.leadership import Controller, Leaders, is_pair, survey
from stoker.trust import login
from stoker_protos.access_pb2 import Login
from stoker_protos.artifacts_pb2_grpc import ArtifactsStub
from stoker_protos.controller_pb2 import Route
from stoker_protos.controller_pb2_grpc import ControllerStub
from stoker_protos.tasks_pb2_grpc import TasksStub
from stoker_protos.trust_pb2 import Admission

Metadata = tuple[tuple[str, bytes], ...]
# Takes the place of the doors, for one who can vouch for themselves.
Admitter = Callable[[], Admission]

# More would be answered no sooner, and would stand before other users' calls in the controller's line.
CALLS_AT_ONCE = 64

_CONNECT_SECONDS = 3
_NOTICE_SECONDS = 0.5
_RENEWAL_RETRY_SECONDS = 15
# A long command picks up the token of a later `stoker login` within this time.
_REREAD_SECONDS = 300
# Longer than keep-alive needs to find a peer dead, so that calls on a replaced channel fail and are not cancelled.
_RETIREMENT_SECONDS = 60


class _Peer:
    def __init__(self, address: str, tls_name: str, authority: bytes) -> None:
        self.whereabouts = (address, authority)
        self.channel = open_channel(address, tls_name, authority)


class _Controller(_Peer):
    def __init__(self, address: str, authority: bytes) -> None:
        super().__init__(address, CONTROLLER_TLS_NAME, authority)
        self.stub = ControllerStub(self.channel)
        self.artifacts = ArtifactsStub(self.channel)

    def is_connected(self) -> bool:
        return self.channel.get_state() == grpc.ChannelConnectivity.READY

    async def connect(self) -> None:
        """Return once connected, or once that has failed."""
        settled = (grpc.ChannelConnectivity.READY, grpc.ChannelConnectivity.TRANSIENT_FAILURE)
        with suppress(TimeoutError):
            async with asyncio.timeout(_CONNECT_SECONDS):
                while (state := self.channel.get_state(try_to_connect=True)) not in settled:
                    await self.channel.wait_for_state_change(state)


class _Node(_Peer):
    def __init__(self, route: Route, authority: bytes) -> None:
        super().__init__(route.address, node_tls_name(route.node), authority)
        self.stub = TasksStub(self.channel)


class Connections:
    def __init__(self, layout: Layout, admit: Admitter | None = None, bearer: Login | None = None) -> None:
        """With `bearer`, calls carry that token, and never the identity of this process."""
        self._layout, self._admitter, self._bearer = layout, admit, bearer
        self.turns = asyncio.Semaphore(CALLS_AT_ONCE)
        self._admission = Admission()
        self._metadata: Metadata = ()
        self._renew_at = 0.0
        self._renewing = asyncio.Lock()
        self._controller: _Controller | None = None
        # If there are two controllers.
        self._leaders: Leaders | None = None
        self._learning: asyncio.Task[None] | None = None
        self._nodes: dict[str, _Node] = {}
        self._retiring: dict[asyncio.Task[None], _Peer] = {}

    async def controller(self) -> tuple[ControllerStub, Metadata]:
        """A connected stub, and the credential for its calls. `Unavailable` from here means that nothing was sent."""
        if time.time() >= self._renew_at:
            await self._renew()
        if self._leaders:
            self._turn_to(await self._find_leader(self._leaders))
        assert self._controller
        if not self._controller.is_connected():
            await self._controller.connect()
            if not self._controller.is_connected():
                # The cluster may have been set up anew, at another address.
                self.doubt_admission()
                raise self.controller_away()
        return self._controller.stub, self._metadata

    def while_it_leads(self) -> AbstractAsyncContextManager[None]:
        """Around a call on the stub that `controller` has just given. It raises `Deposed` if the other takes over."""
        assert self._controller
        return self._leaders.while_leading(self._controller.whereabouts[0]) if self._leaders else nullcontext()

    async def survey(self) -> list[Controller]:
        self.doubt_admission()
        await self._renew()
        address = self._admission.controller_address
        return await survey(address, self._admission.authority) if is_pair(address) else []

    async def controller_has_gone(self) -> bool:
        """After a failed call. The channel may learn of a lost connection a moment later than the call did."""
        if self._leaders and not self._leaders.leader:
            return True
        assert self._controller
        try:
            async with asyncio.timeout(_NOTICE_SECONDS):
                await self._controller.channel.wait_for_state_change(grpc.ChannelConnectivity.READY)
        except TimeoutError:
            return False
        return True

    def controller_away(self) -> Unavailable:
        if self._leaders and not self._leaders.leader:
            return self._leaders.absence()
        address = self._admission.controller_address
        return Unavailable(f"Unable to contact slurm controller at {address}: is it running? See `stoker status`")

    def doubt_admission(self) -> None:
        """Ask a door again before the next call."""
        self._renew_at = 0

    def artifacts(self) -> ArtifactsStub:
        """On the channel that `controller` has connected."""
        assert self._controller
        return self._controller.artifacts

    def tasks(self, route: Route) -> TasksStub:
        node = self._nodes.get(route.node)
        if node is None or node.whereabouts != (route.address, self._admission.authority):
            self._retire(node)
            node = self._nodes[route.node] = _Node(route, self._admission.authority)
        return node.stub

    async def close(self) -> None:
        if self._learning:
            # A short command may be done first.
            await asyncio.wait([self._learning], timeout=0 if self._leaders else _NOTICE_SECONDS)
            self._learning.cancel()
        if self._leaders:
            await self._leaders.close()
        for retirement in self._retiring:
            retirement.cancel()
        for peer in [self._controller, *self._nodes.values(), *self._retiring.values()]:
            if peer:
                await peer.channel.close()

    async def _renew(self) -> None:
        async with self._renewing:
            if time.time() < self._renew_at:
                return
            try:
                if self._bearer:
                    await self._admit(_admission_of(self._bearer), TOKEN_KEY)
                elif self._admitter:
                    await self._admit(self._admitter(), CREDENTIAL_KEY)
                elif os.path.exists(self._layout.login):
                    await self._admit(_admission_by_token(self._layout), TOKEN_KEY)
                    if not self._learning or self._learning.done():
                        self._learning = asyncio.create_task(self._learn_addresses())
                else:
                    await self._admit(await ask_admission(self._layout), CREDENTIAL_KEY)
            except Unavailable:
                # While the agent restarts, the credential in hand serves.
                self._renew_at = min(time.time() + _RENEWAL_RETRY_SECONDS, self._admission.expires_at - 1)
                if time.time() >= self._renew_at:
                    raise

    async def _admit(self, admission: Admission, key: str) -> None:
        former, self._admission = self._admission, admission
        if admission.now:
            clock.follow(admission.now)
        self._metadata = ((key, admission.credential),)
        self._renew_at = (time.time() + admission.expires_at) / 2
        address, authority = admission.controller_address, admission.authority
        if (former.controller_address, former.authority) != (address, authority):
            watching, self._leaders = self._leaders, Leaders(address, authority) if is_pair(address) else None
            self._turn_to(address.partition(",")[0])
            if watching:
                await watching.close()

    async def _find_leader(self, leaders: Leaders) -> str:
        try:
            return leaders.leader or await leaders.find(_CONNECT_SECONDS)
        except Unavailable:
            self.doubt_admission()
            raise

    def _turn_to(self, address: str) -> None:
        if not self._controller or self._controller.whereabouts != (address, self._admission.authority):
            self._retire(self._controller)
            self._controller = _Controller(address, self._admission.authority)

    async def _learn_addresses(self) -> None:
        """A token may be older than the second controller. A door has both addresses from its agent."""
        known = self._admission.controller_address
        for controller in await survey(known, self._admission.authority):
            told = controller.stance.controller_address if controller.stance else ""
            with suppress(StokerError, OSError):
                saved = login.load(self._layout.login) if is_pair(told) and told != known else None
                if saved and saved.controller_address == known:
                    saved.controller_address = told
                    write_durably(self._layout.login, f"{login.as_text(saved)}\n".encode())
                    self.doubt_admission()

    def _retire(self, peer: _Peer | None) -> None:
        async def close_later(channel: grpc.aio.Channel) -> None:
            await asyncio.sleep(_RETIREMENT_SECONDS)
            await channel.close()

        if peer:
            retirement = asyncio.create_task(close_later(peer.channel))
            self._retiring[retirement] = peer
            retirement.add_done_callback(self._retiring.pop)


def _admission_by_token(layout: Layout) -> Admission:
    if (saved := login.load(layout.login)) is None:
        raise StokerError("Unable to contact slurm controller: you have logged out; use `stoker login`")
    return _admission_of(saved)


def _admission_of(saved: Login) -> Admission:
    return Admission(
        credential=login.proof_of(saved),
        expires_at=time.time() + _REREAD_SECONDS,
        controller_address=saved.controller_address,
        authority=login.authority_of(saved),
    )
