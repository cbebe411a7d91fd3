"""The caller's input on its way to the nodes that want it."""

import asyncio
from collections.abc import Callable, Iterable

from stoker_cli.invocation import Invocation
from stoker_cli.progress import Progress
from stoker_protos.tasks_pb2 import StepInput

# A node must hold this much for its tasks without delaying the signals that come behind it.
MAX_IN_FLIGHT = 1 << 20
# How far the fastest node may get ahead of the slowest, and so what has to be kept in memory.
MAX_KEPT = 4 << 20


class StdinFeed:
    def __init__(self, call: Invocation, progress: Progress, descriptor: int, nodes: Iterable[str]) -> None:
        self._call = call
        self._progress = progress
        self._descriptor = descriptor
        self._start = progress.step.stdin_offset
        self._kept = bytearray()
        self._exhausted = False
        self._taken = dict.fromkeys(nodes, self._start)
        self._sent = dict(self._taken)
        self._closed: set[str] = set()
        self._moved = asyncio.Event()

    @property
    def _end(self) -> int:
        return self._start + len(self._kept)

    async def pump(self, on_input: Callable[[], None]) -> None:
        while not self._exhausted:
            if len(self._kept) >= MAX_KEPT:
                await self._let_go()
            try:
                data = await self._call.read(self._descriptor, self._end, forget=not self._kept)
            except OSError:  # A closed descriptor or a lost terminal is just the end of the input.
                data = b""
            self._kept += data
            self._exhausted = not data
            on_input()

    async def _let_go(self) -> None:
        while any(taken < self._end for taken in self._taken.values()):
            self._moved.clear()
            await self._moved.wait()
        self._start = self._progress.step.stdin_offset = self._end
        self._kept.clear()
        await self._progress.write()

    def next_for(self, node: str) -> StepInput.Stdin | None:
        """What to send to the node now, if anything."""
        if node not in self._taken or node in self._closed:
            return None
        offset = self._sent[node]
        until = min(self._end, self._taken[node] + MAX_IN_FLIGHT)
        is_last = self._exhausted and until == self._end
        if offset >= until and not is_last:
            return None
        if offset < until:
            self._sent[node] = until
            return StepInput.Stdin(offset=offset, data=bytes(self._kept[offset - self._start : until - self._start]))
        self._closed.add(node)
        return StepInput.Stdin(offset=self._end, end=True)

    def acknowledge(self, node: str, offset: int) -> None:
        if offset > self._taken.get(node, offset):
            self._taken[node] = offset
            self._sent[node] = max(self._sent[node], offset)
            self._moved.set()

    def rewind(self, node: str) -> None:
        """The node's stream broke, and with it may have gone whatever it has not acknowledged."""
        if node in self._taken:
            self._sent[node] = self._taken[node]
            self._closed.discard(node)

    def drop(self, node: str) -> None:
        self._taken.pop(node, None)
        self._moved.set()
