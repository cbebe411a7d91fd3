"""Running a provider's program, which may hang, fail or flood."""

import asyncio
import os
import selectors
import signal
import subprocess
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import IO

from stoker.errors import StokerError
from stoker.text import encode, legible

MAX_OUTPUT_BYTES = 8 << 20
_MAX_CAUSE_CHARACTERS = 300
_CHUNK_BYTES = 1 << 20
# It is told a process group, and then that the program has ended. A pipe that closes between the two is a crash.
_GUARD = ("/bin/sh", "-c", 'read -r group || exit; read -r _ || kill -s KILL -- "-$group"')


async def run(
    command: Sequence[str],
    what: str,
    stdin: bytes = b"",
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    secret: str = "",
) -> bytes:
    """Returns its stdout. A failure names `what`, and never holds `secret`.

    If it fails or is cancelled, its whole process group is killed. So it is if this process dies, lest a
    machine come after the next controller has deleted it. One that succeeds may leave a daemon behind.
    """
    program = _Program(what, secret)
    # Even starting it can block, on a file server that hangs.
    threading.Thread(target=program.see_through, args=(command, stdin, env, cwd), daemon=True).start()
    try:
        return await asyncio.wrap_future(program.outcome)
    except asyncio.CancelledError:
        program.kill()
        raise


class _Program:
    def __init__(self, what: str, secret: str) -> None:
        self._what, self._secret = what, secret
        self.outcome = Future[bytes]()
        self.outcome.set_running_or_notify_cancel()
        self._lock = threading.Lock()
        self._is_unwanted = False
        # Only until its leader is reaped, after which the number may be another's.
        self._group = 0

    def kill(self) -> None:
        with self._lock:
            self._is_unwanted = True
            if self._group:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(self._group, signal.SIGKILL)

    def see_through(
        self, command: Sequence[str], stdin: bytes, env: Mapping[str, str] | None, cwd: Path | None
    ) -> None:
        try:
            with (
                _guard() as guard,
                _start(command, stdin, env, cwd) as process,
                selectors.DefaultSelector() as selector,
            ):
                assert process.stdout and process.stderr
                output, errors = bytearray(), bytearray()
                selector.register(process.stdout, selectors.EVENT_READ, output)
                selector.register(process.stderr, selectors.EVENT_READ, errors)
                _tell(guard, str(process.pid))
                has_ended = self._follow(process, selector, output, errors)
                _tell(guard, "")
                guard.wait()
                self._conclude(process, has_ended, output, errors)
                # A daemon that it has left would die of a closed pipe.
                while selector.get_map():
                    _read(selector, None)
                    del output[:], errors[:]
        except (OSError, ValueError) as error:
            if not self.outcome.done():
                cause = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) else error
                self.outcome.set_exception(StokerError(legible(f"{self._what} cannot be run: {cause}")))

    def _follow(
        self, process: subprocess.Popen[bytes], selector: selectors.BaseSelector, output: bytearray, errors: bytearray
    ) -> bool:
        """False if it has printed too much to be let end by itself. It is not reaped yet."""
        self._group = process.pid
        if self._is_unwanted:
            self.kill()
        ending = None
        while not ending and len(output) + len(errors) <= MAX_OUTPUT_BYTES:
            ending = os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT | os.WNOHANG)
            _read(selector, 0 if ending else 0.05)
        if not ending or ending.si_status:
            self.kill()
        with self._lock:
            self._group = 0
        return bool(ending)

    def _conclude(
        self, process: subprocess.Popen[bytes], has_ended: bool, output: bytearray, errors: bytearray
    ) -> None:
        if not has_ended:
            self._fail(f"was stopped for printing over {MAX_OUTPUT_BYTES >> 20} MB")
        elif status := process.wait():
            how = f"exited with status {status}" if status > 0 else f"was killed by signal {-status}"
            self._fail(": ".join(filter(None, (how, self._last_words(errors) or self._last_words(output)))))
        else:
            self.outcome.set_result(bytes(output))

    def _fail(self, how: str) -> None:
        self.outcome.set_exception(StokerError(f"{self._what} {how}"))

    def _last_words(self, printed: bytearray) -> str:
        line = bytes(printed).strip().rpartition(b"\n")[2].rpartition(b"\r")[2]
        text = legible(line.replace(encode(self._secret), b"TOKEN") if self._secret else line)
        return text if len(text) <= _MAX_CAUSE_CHARACTERS else f"{text[:_MAX_CAUSE_CHARACTERS]}..."


def _start(
    command: Sequence[str], stdin: bytes, env: Mapping[str, str] | None, cwd: Path | None
) -> subprocess.Popen[bytes]:
    with _in_memory(stdin) as given:
        pipe = subprocess.PIPE
        return subprocess.Popen(
            command, stdin=given, stdout=pipe, stderr=pipe, env=env, cwd=cwd, start_new_session=True
        )


def _guard() -> subprocess.Popen[bytes]:
    null = subprocess.DEVNULL
    return subprocess.Popen(_GUARD, bufsize=0, stdin=subprocess.PIPE, stdout=null, stderr=null, start_new_session=True)


def _tell(guard: subprocess.Popen[bytes], line: str) -> None:
    assert guard.stdin
    with suppress(BrokenPipeError):
        guard.stdin.write(f"{line}\n".encode())


def _in_memory(content: bytes) -> IO[bytes]:
    """Unlike a pipe, it needs no writer to wait for the reader."""
    file = os.fdopen(os.memfd_create("stdin"), "w+b")
    file.write(content)
    file.seek(0)
    return file


def _read(selector: selectors.BaseSelector, seconds: float | None) -> None:
    """One read takes all that a pipe holds."""
    for key, _ in selector.select(seconds):
        if data := os.read(key.fd, _CHUNK_BYTES):
            key.data.extend(data)
        else:
            selector.unregister(key.fileobj)
