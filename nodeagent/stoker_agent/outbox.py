"""Reports on their way to the controller, kept until it has them on disk.

Each batch costs the controller a commit, and it takes a node's batches one by one. So reports gather here
while a batch is unanswered.
"""

import asyncio
from collections import deque

from stoker_protos.node_pb2 import Report, Reports

# How long a report that holds nothing up waits for another to travel with.
_LINGER_SECONDS = 0.025


class Outbox:
    def __init__(self) -> None:
        self._unsent: list[Report] = []
        self._unacknowledged: deque[tuple[int, Report]] = deque()
        self._sequence = 0
        self._is_pressing = False
        self._due = asyncio.Event()
        self._lingering: asyncio.TimerHandle | None = None

    def add(self, report: Report, *, can_wait: bool = False) -> None:
        if report.HasField("inventory"):
            self._unsent = [earlier for earlier in self._unsent if not earlier.HasField("inventory")]
        self._unsent.append(report)
        if not can_wait:
            self._press()
        elif not self._lingering:
            self._lingering = asyncio.get_running_loop().call_later(_LINGER_SECONDS, self._press)

    def holds(self, report: Report) -> bool:
        return report in self._unsent or any(report == sent for _, sent in self._unacknowledged)

    def rewind(self) -> None:
        """A new stream begins: whatever was not acknowledged is to be sent again."""
        self._unsent = [report for _, report in self._unacknowledged] + self._unsent
        self._unacknowledged.clear()
        self._sequence = 0

    def take(self) -> Reports:
        reports, self._unsent = self._unsent, []
        if self._lingering:
            self._lingering.cancel()
        self._is_pressing, self._lingering = False, None
        self._due.clear()
        self._sequence += 1
        self._unacknowledged += [(self._sequence, report) for report in reports if not report.HasField("inventory")]
        return Reports(sequence=self._sequence, reports=reports)

    async def next_batch(self, within_seconds: float) -> Reports:
        """Empty if nothing has come by then."""
        deadline = asyncio.get_running_loop().call_later(within_seconds, self._due.set)
        try:
            await self._due.wait()
        finally:
            deadline.cancel()
        # What was set off together with the first report may have its own by the next turn.
        await asyncio.sleep(0)
        return self.take()

    def acknowledge(self, sequence: int) -> list[Report]:
        acknowledged = []
        while self._unacknowledged and self._unacknowledged[0][0] <= sequence:
            acknowledged.append(self._unacknowledged.popleft()[1])
        if self._is_pressing:
            self._press()
        return acknowledged

    def _press(self) -> None:
        self._is_pressing = True
        if not self._unacknowledged:
            self._due.set()
