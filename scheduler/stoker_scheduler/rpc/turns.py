"""Sharing the controller among its users, so that one's flood only makes that one wait.

gRPC hands over each method's calls in the order of their arrival, whoever sent them. So a flood waits in a line
of its user's own, and is served from there in rounds. Before each, the common line is emptied.
Listings are few but costly, and are charged by the time that they take.
"""

import asyncio
import time
import types
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Generator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

import grpc

from stoker.config.model import LimitsConfig
from stoker.errors import StokerError
from stoker.trust.calls import CALLS, Load

Reply = TypeVar("Reply")

# The most calls of one user that are begun before anyone else's get their chance.
ROUND = 64
LISTINGS_AT_ONCE = 4
MAX_BYTES_PER_USER = 1 << 30
# One user's listings get this part of the controller's time, and may have it in advance for so long.
_LISTING_SHARE = 1 / 3
_ADVANCE_SECONDS = 2
_CATCH_UP_SECONDS = 5


@dataclass
class _Share:
    open_calls: int = 0
    open_bytes: int = 0
    left_in_round: int = ROUND
    # Those that they have called since their line was last empty.
    methods: set[str] = field(default_factory=set)
    line: deque[asyncio.Future[None]] = field(default_factory=deque)
    dealer: asyncio.Task[None] | None = None
    listings: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(LISTINGS_AT_ONCE))
    lists_again_at: float = 0


class Turns:
    def __init__(self, catch_up: Callable[[str], Awaitable[None]]) -> None:
        """`catch_up` returns once the calls of a method that are now in gRPC's line have been handed over."""
        self._catch_up = catch_up
        self._shares: dict[str, _Share] = {}

    async def serve(
        self, user: str, method: str, size: int, limits: LimitsConfig, work: Coroutine[Any, Any, Reply]
    ) -> Reply:
        """Do `work` in the user's turn, or refuse it at once."""
        share = self._shares.get(user) or self._shares.setdefault(user, _Share())
        share.open_calls += 1
        share.open_bytes += size
        try:
            _check_room(share, limits)
            share.methods.add(method)
            await self._await_round(share)
            is_listing = CALLS["Controller"][method].load is Load.LISTING
            return await (_in_its_time(share, work) if is_listing else work)
        finally:
            work.close()
            share.open_calls -= 1
            share.open_bytes -= size

    async def _await_round(self, share: _Share) -> None:
        if share.left_in_round and not share.line:
            share.left_in_round -= 1
            return
        share.line.append(turn := asyncio.get_running_loop().create_future())
        if share.dealer is None or share.dealer.done():
            share.dealer = asyncio.create_task(self._deal(share))
        await turn

    async def _deal(self, share: _Share) -> None:
        while share.line:
            await asyncio.gather(*map(self._catch_up, share.methods))
            share.left_in_round = ROUND
            while share.line and share.left_in_round:
                if not (turn := share.line.popleft()).cancelled():
                    turn.set_result(None)
                    share.left_in_round -= 1
        share.methods.clear()


async def catch_up_through(own_port: grpc.aio.Channel, method: str) -> None:
    """Only a call can find the end of gRPC's line. This one has no credential, and is refused when it gets there."""
    call: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes] = own_port.unary_unary(f"/stoker.v1.Controller/{method}")
    with suppress(grpc.aio.AioRpcError):
        await call(b"", timeout=_CATCH_UP_SECONDS)


def _check_room(share: _Share, limits: LimitsConfig) -> None:
    if share.open_calls > limits.requests_per_user:
        raise StokerError(
            f"Resource temporarily unavailable: you have {limits.requests_per_user} requests under way, which is the "
            "limit; run fewer commands at once"
        )
    if share.open_bytes > MAX_BYTES_PER_USER:
        raise StokerError(
            f"Resource temporarily unavailable: your requests under way come to {MAX_BYTES_PER_USER >> 20} MiB, which "
            "is the limit; run fewer commands at once"
        )


async def _in_its_time(share: _Share, work: Coroutine[Any, Any, Reply]) -> Reply:
    async with share.listings:
        while (early := share.lists_again_at - time.monotonic()) > 0:
            await asyncio.sleep(early)
        return await _charged(share, work)


@types.coroutine
def _charged(share: _Share, work: Coroutine[Any, Any, Reply]) -> Generator[Any, None, Reply]:
    """As `await work`, and the user pays for the time between its waits."""
    interruption: BaseException | None = None
    while True:
        began = time.monotonic()
        try:
            awaited = work.throw(interruption) if interruption else work.send(None)
        except StopIteration as end:
            reply: Reply = end.value
            return reply
        finally:
            paid_until = max(share.lists_again_at, began - _ADVANCE_SECONDS)
            share.lists_again_at = paid_until + (time.monotonic() - began) / _LISTING_SHARE
        try:
            interruption = yield awaited
        except BaseException as error:
            interruption = error
