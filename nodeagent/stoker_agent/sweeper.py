"""Removing the records of jobs that are over, in batches and in a thread: removing a folder may wait for the disk."""

import asyncio

from stoker_agent.core.state import JobKey
from stoker_agent.records import Records

_PAUSE_SECONDS = 0.1


class Sweeper:
    def __init__(self, records: Records) -> None:
        self._records = records
        self._waiting: dict[JobKey, asyncio.Event] = {}
        self._has_work = asyncio.Event()

    async def remove(self, key: JobKey) -> None:
        removed = self._waiting.setdefault(key, asyncio.Event())
        self._has_work.set()
        await removed.wait()

    async def keep_sweeping(self) -> None:
        while await self._has_work.wait():
            self._has_work.clear()
            batch, self._waiting = self._waiting, {}
            await asyncio.to_thread(self._remove_all, list(batch))
            for removed in batch.values():
                removed.set()
            await asyncio.sleep(_PAUSE_SECONDS)

    def _remove_all(self, keys: list[JobKey]) -> None:
        for key in keys:
            self._records.remove(key)
