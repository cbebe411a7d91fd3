"""PMI's exchange: once every node has sent its tasks' keys for a round, each is given all of them."""

from collections.abc import Iterable

from stoker_cli.progress import Progress
from stoker_protos.tasks_pb2 import Fence, StepOutput


class Fences:
    def __init__(self, progress: Progress, nodes: Iterable[str]) -> None:
        self._progress = progress
        self._answered = dict.fromkeys(nodes, 0)
        self._parts: dict[str, Fence] = {}
        # What some node may still be waiting for.
        self.answer = Fence.FromString(bytes.fromhex(progress.step.fence)) if progress.step.fence else None
        self._round = self.answer.round if self.answer is not None else 0

    async def take(self, node: str, output: StepOutput) -> bool:
        """Note where the node stands. Returns whether there is a new answer to send."""
        self._answered[node] = max(self._answered[node], output.fence_answered)
        if self.answer is not None and min(self._answered.values()) >= self._round:
            self.answer, self._progress.step.fence = None, ""
        if output.fence.round <= self._round:
            return False
        self._parts[node] = output.fence
        if len(self._parts) < len(self._answered):
            return False
        self._round, self.answer = output.fence.round, None
        answer = Fence(round=self._round, pairs=[pair for part in self._parts.values() for pair in part.pairs])
        self._parts.clear()
        # A node that has the answer never repeats its part, so the answer is saved before any gets it.
        self._progress.step.fence = answer.SerializeToString().hex()
        await self._progress.write()
        self.answer = answer
        return True
