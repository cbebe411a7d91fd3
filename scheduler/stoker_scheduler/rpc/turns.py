"""Sharing the controller among its users, so that one's flood only makes that one wait.

gRPC hands over calls in the order of their arrival, whoever sent them. So a flood is taken out of
that line as fast as it comes, waits in a line of its user's own, and is served from there in rounds.
Listings are few but costly, and are charged by the time that they take.
"""

import asyncio
import time
import types
from collections import deque
from collections.abc import Coroutine, Generator
from dataclasses import dataclass, field
from typing import Any, TypeVar

from stoker.config.model import LimitsConfig
from stoker.errors import StokerError
from stoker.trust.calls import Load

Reply = TypeVar("Reply")

# The most calls of one user that are begun before anyone else's get their chance.
ROUND = 64
LISTINGS_AT_ONCE = 4
MAX_BYTES_PER_USER = 1 << 30
# One user's listings get this part of the controller's time, and may have it in advance for so long.
_LISTING_SHARE = 1 / 3
_ADVANCE_SECONDS = 2
# With no call for so long, none is waiting in gRPC's line. A slow or busy machine needs the longer time.
_SHORTEST_LULL_SECONDS, _LONGEST_LULL_SECONDS = 0.001, 0.005
_LONGEST_PAUSE_SECONDS = 0.25


@dataclass
class _Share:
    open_calls: int = 0
    open_bytes: int = 0
    arrivals: int = 0
    left_in_round: int = ROUND
    dealt_at: float = 0
    cpu_when_dealt: float = 0
    line: deque[asyncio.Future[None]] = field(default_factory=deque)
    dealer: asyncio.Task[None] | None = None
    listings: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(LISTINGS_AT_ONCE))
    lists_again_at: float = 0


class Turns:
    def __init__(self) -> None:
        self._shares: dict[str, _Share] = {}

    async def serve(
        self, user: str, load: Load, size: int, limits: LimitsConfig, work: Coroutine[Any, Any, Reply]
    ) -> Reply:
        """Do `work` in the user's turn, or refuse it at once."""
        share = self._shares.get(user) or self._shares.setdefault(user, _Share())
        share.open_calls += 1
        share.open_bytes += size
        try:
            _check_room(share, limits)
            await _await_round(share)
            return await (_in_its_time(share, work) if load is Load.LISTING else work)
        finally:
            work.close()
            share.open_calls -= 1
            share.open_bytes -= size


async def _await_round(share: _Share) -> None:
    share.arrivals += 1
    if share.left_in_round and not share.line:
        share.left_in_round -= 1
        return
    share.line.append(turn := asyncio.get_running_loop().create_future())
    if share.dealer is None or share.dealer.done():
        share.dealer = asyncio.create_task(_deal(share))
    await turn


async def _deal(share: _Share) -> None:
    while share.line:
        # Lets the last round be worked on.
        await asyncio.sleep(_SHORTEST_LULL_SECONDS)
        await _await_lull(
            share, min(time.monotonic() - share.dealt_at, 2 * (time.thread_time() - share.cpu_when_dealt))
        )
        share.left_in_round, share.dealt_at, share.cpu_when_dealt = ROUND, time.monotonic(), time.thread_time()
        while share.line and share.left_in_round:
            if not (turn := share.line.popleft()).cancelled():
                turn.set_result(None)
                share.left_in_round -= 1


async def _await_lull(share: _Share, round_seconds: float) -> None:
    """Until gRPC has no more of the user's calls, or for as long as their last round took."""
    lull = min(max(round_seconds / 16, _SHORTEST_LULL_SECONDS), _LONGEST_LULL_SECONDS)
    deadline, seen = time.monotonic() + min(round_seconds, _LONGEST_PAUSE_SECONDS), None
    while share.arrivals != seen and time.monotonic() < deadline:
        seen = share.arrivals
        await asyncio.sleep(lull)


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
