"""The keeper's ends of the tasks' pipes and terminals."""

import fcntl
import os
import struct
import termios
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from stoker_agent.keeper.loop import Callback, Loop
from stoker_agent.keeper.protocol import Resize

_USUAL_PIPE_BYTES = 1 << 16
_LARGE_PIPE_BYTES = 1 << 20
# A longer line is passed on in parts.
_MAX_LINE_BYTES = 1 << 20
_END_OF_FILE_KEY = b"\x04"


def resize(terminal: int, size: Resize) -> None:
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("HHHH", size.rows & 0xFFFF, size.columns & 0xFFFF, 0, 0))


class Outlet:
    """One stream of a task's output."""

    def __init__(self, loop: Loop, descriptor: int, whole_lines: bool, deliver: Callable[[bytes], None]) -> None:
        self._loop = loop
        self._descriptor: int | None = descriptor
        self._whole_lines = whole_lines
        self._deliver = deliver
        self._unfinished_line = b""
        self._read_bytes = _USUAL_PIPE_BYTES
        os.set_blocking(descriptor, False)
        self.flow(True)

    def flow(self, flowing: bool) -> None:
        if self._descriptor is not None:
            self._loop.watch(self._descriptor, self._on_readable if flowing else None)

    def drain(self) -> None:
        """Deliver all that has been written so far, though not all that a process still there may go on writing."""
        taken = 0
        while taken < _LARGE_PIPE_BYTES and (count := self._read()):
            taken += count
        self._end_line()

    def close(self) -> None:
        if self._descriptor is not None:
            self.flow(False)
            os.close(self._descriptor)
            self._descriptor = None
            self._end_line()

    def _on_readable(self) -> None:
        # Large pipes are rationed, so only a task that fills a usual one is given one.
        if self._read() == _USUAL_PIPE_BYTES == self._read_bytes and self._descriptor is not None:
            self._read_bytes = _LARGE_PIPE_BYTES
            with suppress(OSError):
                fcntl.fcntl(self._descriptor, fcntl.F_SETPIPE_SZ, _LARGE_PIPE_BYTES)

    def _read(self) -> int:
        if self._descriptor is None:
            return 0
        try:
            data = os.read(self._descriptor, self._read_bytes)
        except BlockingIOError:
            return 0
        except OSError:
            # A terminal ends with EIO.
            data = b""
        if data:
            self._take(data)
        else:
            self.close()
        return len(data)

    def _take(self, data: bytes) -> None:
        if self._whole_lines:
            data = self._unfinished_line + data
            cut = data.rfind(b"\n") + 1
            if len(data) - cut > _MAX_LINE_BYTES:
                cut = len(data)
            data, self._unfinished_line = data[:cut], data[cut:]
        if data:
            self._deliver(data)

    def _end_line(self) -> None:
        rest, self._unfinished_line = self._unfinished_line, b""
        if rest:
            self._deliver(rest)


class Inlet:
    """A task's stdin. Once the task has closed it, whatever is put in is dropped."""

    def __init__(self, loop: Loop, descriptor: int, on_progress: Callback) -> None:
        self.backlog_bytes = 0
        self._loop = loop
        self._descriptor: int | None = descriptor
        self._on_progress = on_progress
        self._backlog: deque[memoryview] = deque()
        self._ended = False
        os.set_blocking(descriptor, False)

    def put(self, data: bytes) -> None:
        if self._descriptor is not None and data and not self._ended:
            self._backlog.append(memoryview(data))
            self.backlog_bytes += len(data)
            self._write()

    def end(self) -> None:
        if self._descriptor is not None and os.isatty(self._descriptor):
            self.put(_END_OF_FILE_KEY)
        self._ended = True
        self._write()

    def resize(self, size: Resize) -> None:
        if self._descriptor is not None and os.isatty(self._descriptor):
            resize(self._descriptor, size)

    def close(self) -> None:
        if self._descriptor is not None:
            self._loop.watch(self._descriptor)
            os.close(self._descriptor)
            self._descriptor = None
            self._backlog.clear()
            self.backlog_bytes = 0
            self._on_progress()

    def _write(self) -> None:
        if self._descriptor is None:
            return
        try:
            while self._backlog:
                count = os.write(self._descriptor, self._backlog[0])
                self.backlog_bytes -= count
                self._backlog[0] = self._backlog[0][count:]
                if not self._backlog[0]:
                    self._backlog.popleft()
        except BlockingIOError:
            pass
        except OSError:
            self.close()
            return
        self._loop.watch(self._descriptor, writable=self._write if self._backlog else None)
        self._on_progress()
        # A terminal stays open, for its size may still change.
        if self._ended and not self._backlog and not os.isatty(self._descriptor):
            self.close()


class Feed:
    """The step's stdin, which goes to each inlet exactly once however often it is sent."""

    def __init__(self) -> None:
        self.inlets: dict[int, Inlet] = {}
        self._received = 0
        self._taken = 0

    @property
    def backlog_bytes(self) -> int:
        return max((inlet.backlog_bytes for inlet in self.inlets.values()), default=0)

    def taken(self) -> int:
        """How much the slowest task has been given."""
        self._taken = max(self._taken, self._received - self.backlog_bytes)
        return self._taken

    def receive(self, offset: int, data: bytes, end: bool) -> None:
        self.inject(data[max(0, self._received - offset) :])
        self._received = max(self._received, offset + len(data))
        if end:
            for inlet in self.inlets.values():
                inlet.end()

    def inject(self, data: bytes) -> None:
        for inlet in self.inlets.values():
            inlet.put(data)
