"""Making, finding and signalling processes."""

import ctypes
import gc
import os
import signal
import struct
import sys
import traceback
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress

from stoker_agent.keeper.pretence import seccomp_filter
from stoker_agent.keeper.protocol import Account, Sandbox

_PR_SET_PDEATHSIG, _PR_SET_DUMPABLE, _PR_SET_NAME, _PR_SET_CHILD_SUBREAPER = 1, 4, 15, 36
_PR_SET_NO_NEW_PRIVS, _PR_SET_SECCOMP, _SECCOMP_MODE_FILTER = 38, 22, 2
# A tree that still grows after so many passes is left to the next attempt.
_FREEZING_PASSES = 50
_PF_FORKNOEXEC = 0x40
_libc = ctypes.CDLL(None, use_errno=True)
_prctl, _setns = _libc.prctl, _libc.setns


def fork(body: Callable[[], int], keep: Iterable[int]) -> int:
    """Run `body` in a child that has only its standard streams and the descriptors in `keep`."""
    if pid := os.fork():
        return pid
    status = 1
    try:
        # A collected socket would close a number that has been given out again.
        gc.freeze()
        signal.set_wakeup_fd(-1)
        lowest = 3
        # Not a bound far above it: without close_range, in the kernel or in Python, each number is a system call.
        highest = max(map(int, os.listdir("/proc/self/fd")))
        for descriptor in (*sorted(set(keep)), highest + 1):
            os.closerange(lowest, descriptor)
            lowest = descriptor + 1
        status = body()
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


def adopt_orphans(name: bytes) -> int:
    """Become the parent of every orphan below. Returns a descriptor that turns readable when a child ends."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    _prctl(_PR_SET_NAME, name, 0, 0, 0)
    readable, writable = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.signal(signal.SIGCHLD, lambda number, frame: None)
    signal.set_wakeup_fd(writable, warn_on_full_buffer=False)
    return readable


def become(account: Account) -> None:
    """Give up root for good."""
    if os.geteuid() == 0:
        os.setgroups(account.groups)
        os.setgid(account.gid)
        os.setuid(account.uid)
        # Until it execs, this process's memory holds other users' jobs.
        _prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)


def die_with_parent() -> None:
    """This outlasts exec, but not a change of user."""
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)


def enter_namespaces(paths: Iterable[str]) -> None:
    # All are opened first, while /proc is still the one that they were named in.
    for descriptor in [os.open(path, os.O_RDONLY) for path in paths]:
        if _setns(descriptor, 0):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        os.close(descriptor)


def join(sandbox: Sandbox) -> None:
    """Only after `become`. Every path is the user's to fill from here on, so no code may be loaded any more.

    That goes for the C library too, which loads some to look up a user or a host.
    """
    sys.meta_path.clear()
    enter_namespaces(sandbox.namespaces)
    if sandbox.no_new_privileges:
        _prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    if sandbox.as_root and (instructions := seccomp_filter()):
        code = ctypes.create_string_buffer(b"".join(instructions))
        program = struct.pack("HP", len(instructions), ctypes.addressof(code))
        _prctl(_PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, program, 0, 0)


def replace_standard_streams(descriptors: Iterable[int | None] = (None, None, None)) -> None:
    """None stands for /dev/null. The keeper's log must be out of reach before a name like /dev/stderr is opened."""
    null = os.open(os.devnull, os.O_RDWR)
    for standard, descriptor in enumerate(descriptors):
        os.dup2(null if descriptor is None else descriptor, standard)
    os.close(null)


class ProcessTable:
    """The machine's processes at one moment."""

    def __init__(self) -> None:
        self._children: defaultdict[int, list[int]] = defaultdict(list)
        # The fields of /proc/PID/stat that follow the name.
        self.stat: dict[int, list[bytes]] = {}
        for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
            with suppress(OSError, IndexError), open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
                fields = file.read(4096).rpartition(b")")[2].split()
                self._children[int(fields[1])].append(pid)
                self.stat[pid] = fields

    def parent(self, pid: int) -> int:
        return int(self.stat[pid][1])

    def is_forked_copy(self, pid: int) -> bool:
        """It still runs its parent's program."""
        return bool(int(self.stat[pid][6]) & _PF_FORKNOEXEC)

    def below(self, root: int, sparing: Collection[int] = ()) -> list[int]:
        """The descendants of `root`, parents first, leaving out its children in `sparing` and theirs."""
        found = [pid for pid in self._children[root] if pid not in sparing]
        for pid in found:
            found += self._children[pid]
        return found


def send(pids: Iterable[int], number: int) -> None:
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def freeze_descendants(sparing: Collection[int] = ()) -> list[int]:
    """Stop this process's descendants, those born meanwhile too, and list them parents first."""
    stopped: dict[int, None] = {}
    for _ in range(_FREEZING_PASSES):
        fresh = [pid for pid in ProcessTable().below(os.getpid(), sparing) if pid not in stopped]
        if not fresh:
            break
        send(fresh, signal.SIGSTOP)
        stopped.update(dict.fromkeys(fresh))
    return list(stopped)


def kill_descendants(sparing: Collection[int] = ()) -> None:
    send(freeze_descendants(sparing), signal.SIGKILL)
