"""When to look at something again. An alarm only wakes; what is due is then read off the state."""

import heapq
from collections.abc import Iterator
from typing import Generic, TypeVar

Key = TypeVar("Key", int, str)


class Alarms(Generic[Key]):
    def __init__(self) -> None:
        self._times: dict[Key, float] = {}
        # May hold entries that have been moved or cleared; `_times` has the last word.
        self._heap: list[tuple[float, Key]] = []

    def set(self, key: Key, at: float | None) -> None:
        if at is None:
            self._times.pop(key, None)
        elif self._times.get(key) != at:
            self._times[key] = at
            heapq.heappush(self._heap, (at, key))
        if len(self._heap) > 2 * len(self._times) + 64:
            self._heap = sorted((at, key) for key, at in self._times.items())

    def time_of(self, key: Key) -> float | None:
        return self._times.get(key)

    def earliest(self) -> float | None:
        while self._heap:
            at, key = self._heap[0]
            if self._times.get(key) == at:
                return at
            heapq.heappop(self._heap)
        return None

    def take_due(self, now: float) -> Iterator[Key]:
        while (at := self.earliest()) is not None and at <= now:
            _, key = heapq.heappop(self._heap)
            del self._times[key]
            yield key
