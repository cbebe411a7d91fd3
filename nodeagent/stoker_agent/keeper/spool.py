"""A step's output and exits, in order, kept until its reader has written them."""

from bisect import bisect_right
from operator import attrgetter
from typing import NamedTuple

from stoker_agent.keeper.protocol import EventKind

CAPACITY_BYTES = 8 << 20
# What an entry takes beside its data. Offsets count it, so that many small entries fill the spool too.
_ENTRY_BYTES = 128


class Entry(NamedTuple):
    # The offset that follows it.
    end: int
    rank: int
    kind: EventKind
    number: int
    data: bytes


class Spool:
    def __init__(self) -> None:
        self.start = 0
        self.end = 0
        self._entries: list[Entry] = []

    @property
    def full(self) -> bool:
        """It still takes what it is given: it is for the writers to pause."""
        return self.end - self.start >= CAPACITY_BYTES

    def add(self, rank: int, kind: EventKind, number: int = 0, data: bytes = b"") -> None:
        self.end += _ENTRY_BYTES + len(data)
        self._entries.append(Entry(self.end, rank, kind, number or len(data), data))

    def after(self, offset: int, about_bytes: int) -> list[Entry]:
        """The entries that follow `offset`: at least one, if there is one."""
        first = self._count_until(offset)
        return self._entries[first : max(first + 1, self._count_until(max(offset, self.start) + about_bytes))]

    def discard(self, offset: int) -> None:
        if count := self._count_until(offset):
            self.start = self._entries[count - 1].end
            del self._entries[:count]

    def _count_until(self, offset: int) -> int:
        return bisect_right(self._entries, offset, key=attrgetter("end"))
