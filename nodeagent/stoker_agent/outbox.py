"""Reports on their way to the controller, kept until it has them on disk."""

import asyncio
from collections import deque
from contextlib import suppress

from stoker_protos.node_pb2 import Report, Reports


class Outbox:
    def __init__(self) -> None:
        self._unsent: list[Report] = []
        self._unacknowledged: deque[tuple[int, Report]] = deque()
        self._sequence = 0
        self._filled = asyncio.Event()

    def add(self, report: Report) -> None:
        if report.HasField("inventory"):
            self._unsent = [earlier for earlier in self._unsent if not earlier.HasField("inventory")]
        self._unsent.append(report)
        self._filled.set()

    def holds(self, report: Report) -> bool:
        return report in self._unsent or any(report == sent for _, sent in self._unacknowledged)

    def rewind(self) -> None:
        """A new stream begins: whatever was not acknowledged is to be sent again."""
        self._unsent = [report for _, report in self._unacknowledged] + self._unsent
        self._unacknowledged.clear()
        self._sequence = 0

    def take(self) -> Reports:
        reports, self._unsent = self._unsent, []
        self._filled.clear()
        self._sequence += 1
        self._unacknowledged += [(self._sequence, report) for report in reports if not report.HasField("inventory")]
        return Reports(sequence=self._sequence, reports=reports)

    async def next_batch(self, within_seconds: float) -> Reports:
        """Empty if nothing has come by then."""
        with suppress(TimeoutError):
            async with asyncio.timeout(within_seconds):
                await self._filled.wait()
        return self.take()

    def acknowledge(self, sequence: int) -> list[Report]:
        acknowledged = []
        while self._unacknowledged and self._unacknowledged[0][0] <= sequence:
            acknowledged.append(self._unacknowledged.popleft()[1])
        return acknowledged
