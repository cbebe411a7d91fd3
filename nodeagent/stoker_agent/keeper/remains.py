"""What is kept of a step's tasks while they run, in case one fails: how each ended, and the end of its output."""

import os

from stoker_agent.keeper.protocol import Ending, Launch, LogBegins, LogTail

TAIL_BYTES = 128 << 10
# Last words are taken from this many of a node's failed tasks, the earliest.
MOST_HEARD = 16
# Every cancelled job has tasks that were stopped, so less is taken from those.
_STOPPED_TAIL_BYTES = 16 << 10
_STEP_BYTES, _LEAST_TAIL_BYTES = 2 << 20, 4 << 10


class Remains:
    def __init__(self, launch: Launch) -> None:
        self._tasks = {task.rank: task for task in launch.tasks}
        self._tail_bytes = min(TAIL_BYTES, max(_LEAST_TAIL_BYTES, _STEP_BYTES // max(1, len(launch.tasks))))
        self._streamed: dict[int, bytearray] = {}
        self._endings: list[Ending] = []
        # By path.
        self._begins: dict[str, int] = {}
        self._logs: dict[str, bytes] = {}

    def on_output(self, rank: int, data: bytes) -> None:
        tail = self._streamed.setdefault(rank, bytearray())
        tail += memoryview(data)[-self._tail_bytes :]
        del tail[: -self._tail_bytes]

    def on_exit(self, ending: Ending) -> None:
        self._endings.append(ending)

    def on_log(self, news: LogBegins | LogTail) -> None:
        if isinstance(news, LogBegins):
            self._begins[news.path] = min(news.offset, self._begins.get(news.path, news.offset))
            return
        # What an earlier attempt wrote there must not be held against this one.
        written = news.size - self._begins.get(news.path, 0)
        data = os.fsencode(news.text)
        self._logs[news.path] = data[len(data) - written :] if 0 <= written < len(data) else data

    def endings(self) -> list[Ending]:
        """None unless a task has failed."""
        failed = [ending for ending in self._endings if ending.code or ending.signal]
        for ending in failed[:MOST_HEARD]:
            task = self._tasks[ending.rank]
            paths = [path for path in dict.fromkeys((task.output, task.error)) if self._logs.get(path)]
            parts = [self._logs[path] for path in paths]
            # Errors go last, whether they went to a file or to srun.
            parts.insert(0 if task.error else len(parts), bytes(self._streamed.get(ending.rank, b"")))
            ending.last_words = os.fsdecode(b"\n".join(parts)[-_STOPPED_TAIL_BYTES if ending.stopped else 0 :])
            others = (other for other in self._tasks.values() if other is not task)
            ending.shares_log = any(other.output in paths or other.error in paths for other in others)
        return self._endings if failed else []
