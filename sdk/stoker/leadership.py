"""Finding the one of a cluster's controllers that leads.

Wherever a controller's address is kept or passed on, it may be two, with a comma between. Both are watched, since a
leader that is frozen or has lost its power closes no connection: it is the standby that tells of the change.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

import grpc

from stoker.channels import CONTROLLER_TLS_NAME, open_channel
from stoker.errors import Unavailable
from stoker.trust.open_calls import OpenCalls
from stoker_protos.leadership_pb2 import Stance, StanceQuery
from stoker_protos.leadership_pb2_grpc import LeadershipStub

# How the refusal begins of a controller that does not lead. It has done nothing.
NOT_LEADING = "no controller leads at this address"

_REDIAL_SECONDS = 0.1
_SURVEY_SECONDS = 2


def is_pair(address: str) -> bool:
    return "," in address


def on_port(address: str, port: int) -> str:
    """The same hosts. Both controllers have the same ports."""
    return ",".join(f"{each.rpartition(':')[0]}:{port}" for each in address.split(","))


class Deposed(Unavailable):
    """Another controller has taken over from the one that was being talked to."""


@dataclass(frozen=True)
class Controller:
    address: str
    leads: bool
    stance: Stance | None

    @property
    def host(self) -> str:
        return self.address.rpartition(":")[0]

    @property
    def is_well(self) -> bool:
        return self.role in ("leads", "stands by")

    @property
    def lacks_database(self) -> bool:
        return self.stance is not None and self.stance.lacks_database

    @property
    def role(self) -> str:
        if self.leads:
            return "leads"
        if self.stance is None or self.stance.epoch:
            return "does not answer"
        return "waits for its database" if self.lacks_database else "stands by"

    def __str__(self) -> str:
        return f"{self.host} {self.role}"


class Leaders:
    """What each controller last said, for as long as this is open."""

    def __init__(self, address: str, authority: bytes) -> None:
        self._stances: dict[str, Stance | None] = dict.fromkeys(address.split(","))
        self._has_leader = asyncio.Event()
        self._talks: OpenCalls[str] = OpenCalls(lambda: Deposed("another controller has taken over"))
        self._watchers = [asyncio.create_task(self._watch(each, authority)) for each in self._stances]
        # Its address; empty while none is known to lead.
        self.leader = ""

    async def __aenter__(self) -> "Leaders":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        for watcher in self._watchers:
            watcher.cancel()
        await asyncio.wait(self._watchers)

    async def find(self, seconds: float | None = None) -> str:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not self.leader:
                    await self._has_leader.wait()
        if not self.leader:
            raise self.absence()
        return self.leader

    def absence(self) -> Unavailable:
        roles = " and ".join(map(str, _described(self._stances)))
        return Unavailable(f"Unable to contact slurm controller: {roles}. See `stoker status`")

    @asynccontextmanager
    async def while_leading(self, address: str) -> AsyncIterator[None]:
        """Raises `Deposed` in the midst of its body."""
        async with self._talks.resting_on(address):
            if self.leader != address:
                self._end_talks()
            yield

    async def _watch(self, address: str, authority: bytes) -> None:
        async with open_channel(address, CONTROLLER_TLS_NAME, authority) as channel:
            while True:
                with suppress(grpc.aio.AioRpcError):
                    async for stance in LeadershipStub(channel).Watch(StanceQuery(), wait_for_ready=True):
                        self._note(address, stance)
                self._note(address, None)
                await asyncio.sleep(_REDIAL_SECONDS)

    def _note(self, address: str, stance: Stance | None) -> None:
        self._stances[address] = stance
        self.leader = _leader(self._stances)
        if self.leader:
            # The other's claim to lead is out of date, even once this one has gone.
            claims = (each for each, said in self._stances.items() if said and said.epoch and each != self.leader)
            self._stances |= dict.fromkeys(claims)
            self._has_leader.set()
            self._end_talks()
        else:
            self._has_leader.clear()

    def _end_talks(self) -> None:
        if self.leader:
            self._talks.end(lambda address: address != self.leader)


async def leader_among(address: str, authority: bytes, seconds: float) -> str:
    """The one address, if there is only one."""
    if not is_pair(address):
        return address
    async with Leaders(address, authority) as leaders:
        return await leaders.find(seconds)


async def survey(address: str, authority: bytes) -> list[Controller]:
    """Each is asked afresh."""

    async def ask(each: str) -> Stance | None:
        async with open_channel(each, CONTROLLER_TLS_NAME, authority) as channel:
            with suppress(grpc.aio.AioRpcError):
                async for stance in LeadershipStub(channel).Watch(StanceQuery(), timeout=_SURVEY_SECONDS):
                    return stance
        return None

    addresses = address.split(",")
    return _described(dict(zip(addresses, await asyncio.gather(*map(ask, addresses)), strict=True)))


def _leader(stances: dict[str, Stance | None]) -> str:
    epoch, address = max((stance.epoch if stance else 0, address) for address, stance in stances.items())
    return address if epoch else ""


def _described(stances: dict[str, Stance | None]) -> list[Controller]:
    return [Controller(address, address == _leader(stances), stance) for address, stance in stances.items()]
