"""The system calls that `os` lacks, and the holder's one kind of failure."""

import ctypes
import os

READ_ONLY, NO_SETUID, NO_DEVICES = 1, 2, 4
_BIND, _RECURSIVE, _SLAVE = 0x1000, 0x4000, 0x80000
_NEW_MOUNTS, _NEW_USERS = 0x20000, 0x10000000
# The same on every architecture, and older C libraries have no wrapper.
_MOUNT_SETATTR = 442
_AT_FDCWD, _AT_RECURSIVE = -100, 0x8000
_PR_SET_NAME = 15
_libc = ctypes.CDLL(None, use_errno=True)


class Failure(Exception):
    """Its text is the line that the user sees."""


class TryingTo:
    def __init__(self, what: str, hint: str = "") -> None:
        self._what = what
        self._hint = hint

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if isinstance(error, OSError):
            raise Failure(f"cannot {self._what}: {error.strerror}{self._hint and f' ({self._hint})'}") from None


def name_process(name: bytes) -> None:
    _libc.prctl(_PR_SET_NAME, name, 0, 0, 0)


def unshare_users(inner_uid: int) -> None:
    """Only the user's own ids are mapped. Their other groups lose their names, but go on granting access."""
    maps = {
        "setgroups": "deny",
        "uid_map": f"{inner_uid} {os.geteuid()} 1",
        "gid_map": f"{os.getegid()} {os.getegid()} 1",
    }
    with TryingTo("make a user namespace", "containers and volumes need the node to allow them for ordinary users"):
        _check(_libc.unshare(_NEW_USERS))
        for name, line in maps.items():
            with open(f"/proc/self/{name}", "wb", buffering=0) as file:
                file.write(line.encode())


def unshare_mounts() -> None:
    with TryingTo("make a mount namespace"):
        _check(_libc.unshare(_NEW_MOUNTS))
        mount("", "/", flags=_SLAVE | _RECURSIVE)


def open_namespace(pid: int, kind: str) -> int:
    return os.open(f"/proc/{pid}/ns/{kind}", os.O_RDONLY)


def join(pid: int) -> None:
    for descriptor in (open_namespace(pid, "user"), open_namespace(pid, "mnt")):
        _check(_libc.setns(descriptor, 0))
        os.close(descriptor)


def mount(kind: str, target: str, options: str = "", flags: int = 0, source: str = "stoker") -> None:
    _check(
        _libc.mount(os.fsencode(source), os.fsencode(target), kind.encode(), ctypes.c_ulong(flags), options.encode())
    )


def bind(source: str, target: str) -> None:
    mount("", target, flags=_BIND | _RECURSIVE, source=source)


def restrict(path: str, attributes: int, recursive: bool = True) -> None:
    change = (ctypes.c_uint64 * 4)(attributes)
    number, folder, flags, size = map(ctypes.c_long, (_MOUNT_SETATTR, _AT_FDCWD, _AT_RECURSIVE * recursive, 32))
    _check(_libc.syscall(number, folder, os.fsencode(path), flags, change, size))


def pinned(path: str) -> str:
    """A name that goes on meaning this file whatever is mounted later, and has no character that needs quoting."""
    return f"/proc/self/fd/{os.open(path, os.O_PATH)}"


def check_readable(source: str) -> None:
    with TryingTo(f"mount {source}"):
        os.stat(source)
    if not os.access(source, os.R_OK):
        raise Failure(f"cannot mount {source}: Permission denied")


def _check(result: int) -> None:
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
