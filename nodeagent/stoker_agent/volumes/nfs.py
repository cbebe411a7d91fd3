"""An NFS 3 export as a FUSE file system: `python -m stoker_agent.volumes.nfs DEVICE HOST PATH PORT MOUNTPORT`.

It prints one line: that it is ready, or why it cannot be. Every write is on the server's disk
before it returns, so there is nothing to flush, and nothing to lose with this process.
"""

import errno
import os
import signal
import sys
import time
from ctypes import c_uint64, c_void_p
from os import fsdecode, fsencode
from pathlib import Path
from typing import Any

from stoker_agent.holder.kernel import name_process
from stoker_agent.volumes.libnfs import Client

READY = "ready"
_UTIME_NOW, _UTIME_OMIT = (1 << 30) - 1, (1 << 30) - 2
# The kernel has turned O_APPEND into offsets.
_OPEN_FLAGS = os.O_ACCMODE | os.O_TRUNC | os.O_EXCL


class _FileSystem:
    """The methods are those that mfusepy looks for."""

    use_ns = True

    def __init__(self, client: Client) -> None:
        self._nfs = client
        # Without root only the user's own ids are mapped, and the kernel lets no file with another be changed.
        is_alone = Path("/proc/self/uid_map").read_text().split()[2:] == ["1"]
        self._owner = {"st_uid": os.getuid(), "st_gid": os.getgid()} if is_alone else {}

    def init(self, path: str) -> None:
        print(READY, flush=True)

    def getattr(self, path: str, file: int | None = None) -> dict[str, int]:
        status = self._nfs.status("fstat64", c_void_p(file)) if file else self._nfs.status("lstat64", fsencode(path))
        return status | self._owner

    def access(self, path: str, mode: int) -> None:
        self._nfs.call("access", fsencode(path), mode)

    def statfs(self, path: str) -> dict[str, int]:
        return self._nfs.space(fsencode(path))

    def readdir(self, path: str, folder: int) -> list[tuple[str, dict[str, int], int]]:
        return [(fsdecode(name), {"st_ino": inode}, 0) for name, inode in self._nfs.entries(fsencode(path))]

    def readlink(self, path: str) -> str:
        return fsdecode(self._nfs.link_target(fsencode(path)))

    def open(self, path: str, flags: int) -> int:
        return self._nfs.handle("open", fsencode(path), flags & _OPEN_FLAGS | os.O_SYNC)

    def create(self, path: str, mode: int, flags: int) -> int:
        return self._nfs.handle("create", fsencode(path), flags & _OPEN_FLAGS | os.O_SYNC, mode & 0o7777)

    def read(self, path: str, size: int, offset: int, file: int) -> bytes:
        return self._nfs.read(file, offset, size)

    def write(self, path: str, data: bytes, offset: int, file: int) -> int:
        return self._nfs.write(file, offset, data)

    def release(self, path: str, file: int) -> None:
        self._nfs.close(file)

    def truncate(self, path: str, length: int, file: int | None = None) -> None:
        self._nfs.call("truncate", fsencode(path), c_uint64(length))

    def mkdir(self, path: str, mode: int) -> None:
        self._nfs.call("mkdir2", fsencode(path), mode & 0o7777)

    def rmdir(self, path: str) -> None:
        self._nfs.call("rmdir", fsencode(path))

    def unlink(self, path: str) -> None:
        self._nfs.call("unlink", fsencode(path))

    def rename(self, old: str, new: str) -> None:
        self._nfs.call("rename", fsencode(old), fsencode(new))

    def link(self, new: str, old: str) -> None:
        self._nfs.call("link", fsencode(old), fsencode(new))

    def symlink(self, path: str, target: str) -> None:
        self._nfs.call("symlink", fsencode(target), fsencode(path))

    def chmod(self, path: str, mode: int) -> None:
        self._nfs.call("chmod", fsencode(path), mode & 0o7777)

    def chown(self, path: str, uid: int, gid: int) -> None:
        was = self._nfs.status("lstat64", fsencode(path))
        self._nfs.call("lchown", fsencode(path), was["st_uid"] if uid < 0 else uid, was["st_gid"] if gid < 0 else gid)

    def utimens(self, path: str, times: tuple[int, int] | None) -> None:
        if not times or set(times) == {_UTIME_NOW}:
            self._nfs.set_times(fsencode(path), None)
            return
        was, fields = self.getattr(path), ("st_atime", "st_mtime")
        meanings = ({_UTIME_NOW: time.time_ns(), _UTIME_OMIT: was[field]} for field in fields)
        self._nfs.set_times(fsencode(path), [of.get(given, given) for of, given in zip(meanings, times, strict=True)])


def _rename_without_flags(fuse: Any, old: bytes, new: bytes, flags: int) -> Any:
    """mfusepy would drop them, and so replace a file that was to be spared or exchanged."""
    return -errno.EINVAL if flags else fuse.rename_fuse_2(old, new)


def _is_being_killed(thread: int) -> bool:
    """The kernel lets no process die until its request has been answered. Its own requests come from thread 0."""
    try:
        status = Path(f"/proc/{thread}/status").read_text(errors="replace")
    except OSError:
        return bool(thread)
    pending = (int(line.split()[1], 16) for line in status.splitlines() if line.startswith(("SigPnd:", "ShdPnd:")))
    return any(mask >> signal.SIGKILL - 1 & 1 for mask in pending)


def main(device: str, host: str, path: str, port: str, mountport: str) -> None:
    name_process(b"stoker-nfs")
    # It finds its library as it is imported, and would prefer release 2, which cannot take a mounted device.
    os.environ["FUSE_LIBRARY_NAME"] = "fuse3"
    try:
        import mfusepy

        client = Client(host, fsencode(path), int(port), int(mountport))
    except OSError as error:
        print(error.strerror or "without the kernel's client it needs libfuse 3, which this node does not have")
        return
    client.is_abandoned = lambda: _is_being_killed(mfusepy.fuse_get_context()[2])
    fuse = type("Fuse", (mfusepy.FUSE,), {"rename_fuse_3": _rename_without_flags})
    fuse(_FileSystem(client), f"/dev/fd/{device}", foreground=True, nothreads=True, use_ino=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
