"""The `Invocation` whose caller is the current process. It behaves as the launcher does."""

import asyncio
import os
import signal
import stat
import subprocess
import termios
import tty
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from errno import ECHILD, EINVAL
from typing import Any, NoReturn, Self

from stoker.client import Cluster
from stoker.text import encode
from stoker_cli.invocation import STDERR, STDIN, STDOUT, Caller, Invocation, OpenMode
from stoker_cli.process.streams import CHUNK_BYTES, Stream, in_thread, write_all
from stoker_protos.job_pb2 import Exit

_FLAGS = {
    OpenMode.READ: os.O_RDONLY,
    OpenMode.TRUNCATE: os.O_WRONLY | os.O_CREAT | os.O_TRUNC,
    OpenMode.APPEND: os.O_WRONLY | os.O_CREAT | os.O_APPEND,
}
_FATAL_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)


def die_of(number: signal.Signals) -> NoReturn:
    """End in the way that tells a shell that the command was interrupted."""
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    os._exit(128 + number)


class ProcessInvocation(Invocation):
    """A context manager, for the main thread. Once `killed` has a signal's number, the command is to be cancelled."""

    def __init__(self, caller: Caller, cluster: Cluster) -> None:
        super().__init__(caller, cluster)
        self._loop = asyncio.get_running_loop()
        self.killed: asyncio.Future[int] = self._loop.create_future()
        self._handled: set[int] = set()
        self._caught: set[int] = set()
        self._signals: asyncio.Queue[int] = asyncio.Queue()
        self._opened: dict[tuple[str, OpenMode], int] = {}
        self._streams = {STDIN: Stream(STDIN)}
        self._turn_to_write = asyncio.Lock()
        self._cooked: list[Any] | None = None
        self._child: tuple[subprocess.Popen[bytes], asyncio.Future[int]] | None = None

    def __enter__(self) -> Self:
        for number in _FATAL_SIGNALS:
            if signal.getsignal(number) != signal.SIG_IGN:
                self._handle(number)
        return self

    def __exit__(self, *_: object) -> None:
        self._cook()
        for number in self._handled:
            self._loop.remove_signal_handler(number)

    async def write(self, pieces: Sequence[tuple[int, bytes]], resume_token: bytes | None = None) -> None:
        await self._turn_to_write.acquire()
        writing = in_thread(lambda: write_all(pieces))
        # The turn is the thread's, even if this call is cancelled.
        writing.add_done_callback(lambda _: self._turn_to_write.release())
        try:
            await asyncio.shield(writing)
        except BrokenPipeError:
            if signal.SIGPIPE not in self._caught and not self.killed.done():
                self.killed.set_result(signal.SIGPIPE)
                # The command is cancelled here, as it would be at the death of a launcher.
                await self._loop.create_future()
            raise

    async def open(self, path: str, mode: OpenMode) -> int:
        if (path, mode) not in self._opened:
            descriptor = self._opened[path, mode] = await in_thread(lambda: _open(path, mode))
            if mode is OpenMode.READ and not stat.S_ISREG(os.fstat(descriptor).st_mode):
                self._streams[descriptor] = Stream(descriptor)
        return self._opened[path, mode]

    async def read(self, descriptor: int, offset: int, *, forget: bool = False) -> bytes:
        if stream := self._streams.get(descriptor):
            return await stream.read(offset, forget)
        return os.pread(descriptor, CHUNK_BYTES, offset)

    async def close(self, descriptor: int) -> None:
        if descriptor in self._opened.values() and descriptor not in self._streams:
            self._opened = {key: other for key, other in self._opened.items() if other != descriptor}
            os.close(descriptor)

    async def file_status(self, descriptor: int) -> tuple[int, float]:
        status = os.fstat(descriptor)
        return status.st_mode, status.st_mtime

    async def catch(self, signals: Iterable[int]) -> None:
        for number in signals:
            self._caught.add(number)
            under_nohup = number == signal.SIGHUP and signal.getsignal(number) == signal.SIG_IGN
            if not under_nohup:
                self._handle(number)

    async def next_signal(self) -> int:
        return await self._signals.get()

    async def terminal_size(self) -> tuple[int, int]:
        for descriptor in (STDIN, STDOUT, STDERR):
            with suppress(OSError):
                size = os.get_terminal_size(descriptor)
                return size.lines, size.columns
        return 0, 0

    async def set_raw(self, raw: bool) -> None:
        if not raw:
            self._cook()
        elif self._cooked is None and os.isatty(STDIN):
            self._cooked = termios.tcgetattr(STDIN)
            tty.setraw(STDIN, termios.TCSANOW)

    async def spawn(self, arguments: Sequence[str], environ: Mapping[str, str], directory: str) -> None:
        if self._child is None:
            with _naming(arguments[0]):
                child = subprocess.Popen(
                    [encode(argument) for argument in arguments],
                    env={encode(name): encode(value) for name, value in environ.items()},
                    cwd=encode(directory) or None,
                    close_fds=False,
                )
            self._child = child, in_thread(child.wait)

    async def signal_child(self, signal: int) -> None:
        if self._child:
            self._child[0].send_signal(signal)

    async def wait_child(self) -> Exit:
        if self._child is None:
            raise OSError(ECHILD, os.strerror(ECHILD))
        status = await asyncio.shield(self._child[1])
        return Exit(signal=-status) if status < 0 else Exit(code=status)

    async def take_snapshot(self, folder: str) -> tuple[str, list[str]]:
        from stoker_cli import snapshotting  # Few commands need it, and it is slow to import.

        return await snapshotting.take(self.cluster, folder)

    def _handle(self, number: int) -> None:
        self._handled.add(number)
        self._loop.add_signal_handler(number, self._on_signal, number)

    def _on_signal(self, number: int) -> None:
        if number in self._caught:
            self._signals.put_nowait(number)
        elif not self.killed.done():
            self.killed.set_result(number)

    def _cook(self) -> None:
        if self._cooked is not None:
            with suppress(termios.error):
                termios.tcsetattr(STDIN, termios.TCSANOW, self._cooked)
            self._cooked = None


def _open(path: str, mode: OpenMode) -> int:
    name, flags = encode(path), _FLAGS[mode] | os.O_NOCTTY
    with _naming(path):
        if mode is not OpenMode.READ and not os.path.exists(folder := os.path.dirname(name) or b"."):
            os.makedirs(folder, exist_ok=True)
        return os.open(name, flags, 0o666)


@contextmanager
def _naming(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None
    except ValueError:
        raise OSError(EINVAL, "a name cannot hold a zero byte", path) from None
