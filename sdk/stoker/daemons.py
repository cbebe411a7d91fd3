"""What the controller and the agent have in common as processes."""

import fcntl
import os
import signal
import struct
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NoReturn

from stoker.errors import StokerError
from stoker.files import locked
from stoker.logs import start_logging
from stoker.text import legible

ERROR_PREFIX = "stoker: error: "
_FORMER_LOCK_VARIABLE = "_STOKER_FORMER_LOCK"
# struct flock: type, whence, start, length, pid.
_LOCK = struct.Struct("hhqqi0q")


@contextmanager
def as_daemon(pid_file: Path, role: str) -> Iterator[Callable[[], NoReturn]]:
    """Be the only holder of `pid_file`, log to stderr, and end with one line if something is refused.

    It gives a function, for any thread, that drops everything and starts the program anew in the same process.
    """
    os.umask(0o022)
    os.chdir("/")
    # It means "reload", which must never end a daemon. Unlike SIG_IGN, a handler is not handed on to children.
    signal.signal(signal.SIGHUP, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGHUP])
    try:
        start_logging(pid_file.with_suffix(".log"), pid_file.stem)
        descriptor = _claim(pid_file, role)
        if former := os.environ.pop(_FORMER_LOCK_VARIABLE, ""):
            os.close(int(former))
        yield partial(_start_over, descriptor)
    except StokerError as error:
        sys.exit(ERROR_PREFIX + legible(str(error)))
    except KeyboardInterrupt:
        sys.exit(130)


def running_pid(pid_file: Path) -> int | None:
    """Who holds the file. The kernel is asked, since the number in the file may by now be a stranger's."""
    try:
        with pid_file.open("rb") as file:
            answer = fcntl.fcntl(file, fcntl.F_GETLK, _LOCK.pack(fcntl.F_RDLCK, os.SEEK_SET, 0, 0, 0))
    except FileNotFoundError:
        return None
    kind, *_, pid = _LOCK.unpack(answer)
    if kind != fcntl.F_UNLCK and pid <= 0:
        raise StokerError(f"{pid_file} is held by a process in another container or on another machine")
    return None if kind == fcntl.F_UNLCK else int(pid)


def _start_over(lock: int) -> NoReturn:
    """The lock is held throughout, so that the daemon never seems to have stopped."""
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
    os.set_inheritable(lock, True)
    os.execve(sys.executable, sys.orig_argv, os.environ | {_FORMER_LOCK_VARIABLE: str(lock)})


def _claim(pid_file: Path, role: str) -> int:
    """The lock lasts until the process ends, however it ends, and no child inherits it."""
    try:
        pid_file.parent.mkdir(parents=True, exist_ok=True)
        with locked(pid_file.with_name(".pids.lock")):
            if pid := running_pid(pid_file):
                raise StokerError(f"{role} is already running, as process {pid}")
            # Any user can hold a reader's lock on the old file, which would keep ours out.
            pid_file.unlink(missing_ok=True)
            descriptor = os.open(pid_file, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
            fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # The number is for people. A daemon must be able to start on a full disk.
            with suppress(OSError):
                os.write(descriptor, b"%d\n" % os.getpid())
            os.fchmod(descriptor, 0o644)
            return descriptor
    except OSError as error:
        raise StokerError(f"cannot write {pid_file}: {error.strerror}") from None
