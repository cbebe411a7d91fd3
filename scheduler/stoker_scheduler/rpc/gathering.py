"""Letting a crowd in together.

gRPC hands over one new stream in each turn of the event loop. After a restart, each of thousands of
nodes would so have a batch to itself, with a scheduling pass and a commit.
"""

import asyncio

# So many in a period go in at once. The others wait for its end.
FEW = 8
# Periods grow for as long as the crowd keeps coming.
_SHORTEST_SECONDS, _LONGEST_SECONDS = 0.1, 1.6


class Gathering:
    def __init__(self) -> None:
        self._arrivals = 0
        self._period_over = asyncio.Event()

    async def wait_for_others(self) -> None:
        if not self._arrivals:
            asyncio.get_running_loop().call_later(_SHORTEST_SECONDS, self._end_period, _SHORTEST_SECONDS)
        self._arrivals += 1
        if self._arrivals > FEW:
            await self._period_over.wait()

    def _end_period(self, seconds: float) -> None:
        self._period_over.set()
        was_crowded, self._arrivals, self._period_over = self._arrivals > FEW, 0, asyncio.Event()
        if was_crowded:
            self._arrivals, seconds = FEW, min(2 * seconds, _LONGEST_SECONDS)
            asyncio.get_running_loop().call_later(seconds, self._end_period, seconds)
