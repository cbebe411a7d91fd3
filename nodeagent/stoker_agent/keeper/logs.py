"""A shepherd's dealings with its tasks' log files. A child does each, as the user, and is not waited for for ever."""

import os
import select
import signal
import stat
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

from stoker_agent.keeper import processes
from stoker_agent.keeper.protocol import Decoder, Launch, LogTail, Message, frame
from stoker_agent.keeper.remains import MOST_HEARD, TAIL_BYTES

# A log on a file system that hangs must not hold up a cancellation, or the end of a step.
_APPEND_SECONDS, _READ_SECONDS = 2, 10
# Without O_NONBLOCK, a named pipe would hang the open.
_CAREFULLY = os.O_NONBLOCK | os.O_NOCTTY


def append(launch: Launch, line: str) -> None:
    """To the first task's stderr."""

    def write(answer: int) -> None:
        path = launch.tasks[0].error
        if launch.sandbox and launch.sandbox.holds(path):
            processes.join(launch.sandbox)
        os.write(os.open(path, os.O_WRONLY | os.O_APPEND | _CAREFULLY), os.fsencode(line))

    _as_user(launch, write, _APPEND_SECONDS)


def tails(launch: Launch, failed_ranks: Iterable[int]) -> list[Message]:
    ranks = list(failed_ranks)[:MOST_HEARD]
    paths = {path for task in launch.tasks if task.rank in ranks for path in (task.output, task.error)}
    paths -= {"", os.devnull}
    inside = {path for path in paths if launch.sandbox and launch.sandbox.holds(path)}

    def read(answer: int) -> None:
        with open(answer, "wb") as pipe:
            pipe.writelines(map(_tail, paths - inside))
            if launch.sandbox and inside:
                processes.join(launch.sandbox)
                pipe.writelines(map(_tail, inside))

    return [message for message, _ in Decoder().feed(_as_user(launch, read, _READ_SECONDS))] if paths else []


def _tail(path: str) -> bytes:
    with suppress(OSError):
        log = os.open(path, os.O_RDONLY | _CAREFULLY)
        if stat.S_ISREG((status := os.fstat(log)).st_mode):
            start = max(0, status.st_size - TAIL_BYTES)
            data = os.pread(log, status.st_size - start, start)
            return frame(LogTail(path, start + len(data), os.fsdecode(data)))
    return b""


def _as_user(launch: Launch, work: Callable[[int], None], seconds: float) -> bytes:
    """Returns what `work` writes, in time, to the descriptor that it is given."""
    ours, its = os.pipe()

    def body() -> int:
        processes.replace_standard_streams()
        processes.become(launch.account)
        work(its)
        return 0

    children = []
    with suppress(OSError):
        children.append(processes.fork(body, [its]))
    os.close(its)
    answer, deadline, waiter = bytearray(), time.monotonic() + seconds, select.poll()
    waiter.register(ours, select.POLLIN)
    while waiter.poll(1000 * max(0, deadline - time.monotonic())) and (data := os.read(ours, 1 << 16)):
        answer += data
    os.close(ours)
    processes.send(children, signal.SIGKILL)
    return bytes(answer)
