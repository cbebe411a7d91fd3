"""Freeing the disk's space a little later, in batches and in a thread.

Where freed blocks are discarded at once, removing one folder takes as long as a short job runs.
"""

import asyncio
from collections.abc import Callable

_GATHERING_SECONDS = 0.1


class Sweeper:
    def __init__(self) -> None:
        self._chores: list[Callable[[], object]] = []
        self._sweep: asyncio.Task[None] | None = None
        self._sweeps: set[asyncio.Task[None]] = set()

    def add(self, chore: Callable[[], object]) -> asyncio.Task[None]:
        """The task ends once the chore is done. Others share it, so it is not to be cancelled."""
        self._chores.append(chore)
        if not self._sweep:
            self._sweep = asyncio.create_task(self._do_chores())
            # The loop keeps only a weak reference.
            self._sweeps.add(self._sweep)
            self._sweep.add_done_callback(self._sweeps.remove)
        return self._sweep

    async def _do_chores(self) -> None:
        await asyncio.sleep(_GATHERING_SECONDS)
        chores, self._chores, self._sweep = self._chores, [], None
        await asyncio.to_thread(lambda: [chore() for chore in chores])
