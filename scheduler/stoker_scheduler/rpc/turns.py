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
_LISTING_SHARE = 0.5
_ADVANCE_SECONDS = 2
# With no call for this long, none is waiting in gRPC's line.
_LULL_SECONDS = 0.001
# A flood that never lets up is still served.
_MOST_WAITS_FOR_A_LULL = 50


@dataclass
class _Share:
    open_calls: int = 0
    open_bytes: int = 0
    left_in_round: int = ROUND
    line: deque[asyncio.Future[None]] = field(default_factory=deque)
    dealer: asyncio.Task[None] | None = None
    listings: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(LISTINGS_AT_ONCE))
    lists_again_at: float = 0


class Turns:
    def __init__(self) -> None:
        self._shares: dict[str, _Share] = {}
        self._arrivals = 0
        self._busy_at = 0.0

    async def serve(
        self, user: str, load: Load, size: int, limits: LimitsConfig, work: Coroutine[Any, Any, Reply]
    ) -> Reply:
        """Do `work` in the user's turn, or refuse it at once."""
        share = self._shares.get(user) or self._shares.setdefault(user, _Share())
        share.open_calls += 1
        share.open_bytes += size
        try:
            _check_room(share, limits)
            await self._await_round(share)
            return await (_in_its_time(share, work) if load is Load.LISTING else work)
        finally:
            work.close()
            share.open_calls -= 1
            share.open_bytes -= size
            self._busy_at = time.monotonic()

    async def _await_round(self, share: _Share) -> None:
        now = time.monotonic()
        if now - self._busy_at > _LULL_SECONDS and share.open_calls == 1:
            share.left_in_round = ROUND
        self._busy_at = now
        self._arrivals += 1
        if share.left_in_round and not share.line:
            share.left_in_round -= 1
            return
        share.line.append(turn := asyncio.get_running_loop().create_future())
        if share.dealer is None or share.dealer.done():
            share.dealer = asyncio.create_task(self._deal(share))
        await turn

    async def _deal(self, share: _Share) -> None:
        while share.line:
            # While the last round is worked on nothing can arrive, and that is no lull.
            await asyncio.sleep(_LULL_SECONDS)
            for _ in range(_MOST_WAITS_FOR_A_LULL):
                seen = self._arrivals
                await asyncio.sleep(_LULL_SECONDS)
                if self._arrivals == seen:
                    break
            share.left_in_round = ROUND
            while share.line and share.left_in_round:
                if not (turn := share.line.popleft()).cancelled():
                    turn.set_result(None)
                    share.left_in_round -= 1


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
        began = time.thread_time()
        try:
            awaited = work.throw(interruption) if interruption else work.send(None)
        except StopIteration as end:
            reply: Reply = end.value
            return reply
        finally:
            paid_until = max(share.lists_again_at, time.monotonic() - _ADVANCE_SECONDS)
            share.lists_again_at = paid_until + (time.thread_time() - began) / _LISTING_SHARE
        try:
            interruption = yield awaited
        except BaseException as error:
            interruption = error
