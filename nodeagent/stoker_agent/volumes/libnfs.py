"""The few calls of libnfs that a file system needs. A failure is an OSError."""

import ctypes
import errno
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from ctypes import POINTER, byref, c_char_p, c_int, c_long, c_uint64, c_void_p
from typing import Any

# Releases 5 and 4. Release 6 has put the arguments of reading and writing in another order.
_LIBRARIES = ("libnfs.so.14", "libnfs.so.13")
_STATUS_FIELDS = "dev ino mode nlink uid gid rdev size blksize blocks atime mtime ctime atime_ns mtime_ns ctime_ns used"
_VOLUME_FIELDS = "bsize frsize blocks bfree bavail files ffree favail fsid flag namemax"
_BILLION = 10**9
_MOUNT_MILLISECONDS, _FOR_EVER = 30_000, -1
_POLL_SECONDS = 0.25


class _Url(ctypes.Structure):
    _fields_ = (("server", c_char_p), ("path", c_char_p))


class _Entry(ctypes.Structure):
    _fields_ = (("next", c_void_p), ("name", c_char_p), ("inode", c_uint64))


class Client:
    """One connection, for one thread. Paths are bytes from the top of what is mounted."""

    def __init__(self, host: str, path: bytes, port: int, mountport: int) -> None:
        # Asked while the server keeps a call waiting: whether whoever wanted it is past caring.
        self.is_abandoned: Callable[[], bool] = lambda: False
        self._worker = ThreadPoolExecutor(1)
        self._library = library = _load()
        library.nfs_init_context.restype, library.nfs_get_error.restype = c_void_p, c_char_p
        library.nfs_parse_url_dir.restype, library.nfs_readdir.restype = POINTER(_Url), POINTER(_Entry)
        self._context = c_void_p(library.nfs_init_context())
        # Only a URL can set the ports. The kernel caches, and knows when to stop believing its cache.
        url = f"nfs://server/path?dircache=0&auto-traverse-mounts=0&nfsport={port}&mountport={mountport}"
        library.nfs_parse_url_dir(self._context, url.encode())
        library.nfs_umask(self._context, 0)
        library.nfs_set_timeout(self._context, _MOUNT_MILLISECONDS)
        self.call("mount", host.strip("[]").encode(), path)
        # As a hard mount does, it outwaits a server that is restarting.
        library.nfs_set_timeout(self._context, _FOR_EVER)

    def call(self, name: str, *arguments: object) -> int:
        """The library cannot be interrupted, so a call that is abandoned goes on in its thread."""
        outcome = self._worker.submit(self._call, name, *arguments)
        while not wait([outcome], _POLL_SECONDS).done:
            if self.is_abandoned():
                outcome.cancel()
                raise OSError(errno.EINTR, "the server does not answer")
        return outcome.result()

    def close(self, file: int) -> None:
        """Nobody waits for it."""
        self._worker.submit(self._call, "close", c_void_p(file))

    def _call(self, name: str, *arguments: object) -> int:
        result: int = getattr(self._library, f"nfs_{name}")(self._context, *arguments)
        if result < 0:
            cause = (self._library.nfs_get_error(self._context) or b"").decode(errors="replace")
            raise OSError(-result if -result in errno.errorcode else errno.EIO, cause)
        return result

    def handle(self, name: str, *arguments: object) -> int:
        """For the calls that open something."""
        self.call(name, *arguments, byref(opened := c_void_p()))
        return opened.value or 0

    def status(self, name: str, subject: object) -> dict[str, int]:
        """With the names of `os.stat_result`, and times in nanoseconds."""
        found = self._numbers(_STATUS_FIELDS, name, subject)
        for time in ("atime", "mtime", "ctime"):
            found[time] = found[time] * _BILLION + found.pop(f"{time}_ns")
        found["blocks"] = found.pop("used") // 512
        return {f"st_{field}": value for field, value in found.items()}

    def space(self, path: bytes) -> dict[str, int]:
        return {f"f_{field}": value for field, value in self._numbers(_VOLUME_FIELDS, "statvfs", path).items()}

    def entries(self, path: bytes) -> Iterator[tuple[bytes, int]]:
        """Each name with its inode."""
        folder = c_void_p(self.handle("opendir", path))
        try:
            while entry := self._library.nfs_readdir(self._context, folder):
                yield entry.contents.name, entry.contents.inode
        finally:
            self._library.nfs_closedir(self._context, folder)

    def read(self, file: int, offset: int, size: int) -> bytes:
        buffer = ctypes.create_string_buffer(size)
        return ctypes.string_at(buffer, self.call("pread", c_void_p(file), c_uint64(offset), c_uint64(size), buffer))

    def write(self, file: int, offset: int, data: bytes) -> int:
        return self.call("pwrite", c_void_p(file), c_uint64(offset), c_uint64(len(data)), data)

    def link_target(self, path: bytes) -> bytes:
        buffer = ctypes.create_string_buffer(4097)
        self.call("readlink", path, buffer, c_int(len(buffer)))
        return buffer.value

    def set_times(self, path: bytes, nanoseconds: list[int] | None) -> None:
        """None is the server's present, which takes no more than the right to write."""
        times = nanoseconds and (c_long * 4)(*(part for time in nanoseconds for part in divmod(time // 1000, 10**6)))
        self.call("lutimes", path, times)

    def _numbers(self, fields: str, name: str, subject: object) -> dict[str, int]:
        # With room for the spare fields at the end of a structure.
        numbers = (c_uint64 * 32)()
        self.call(name, subject, numbers)
        return dict(zip(fields.split(), numbers, strict=False))


def _load() -> Any:
    for name in _LIBRARIES:
        try:
            return ctypes.CDLL(name)
        except OSError:
            continue
    raise OSError(errno.ENOENT, "without the kernel's client it needs libnfs 4 or 5, which this node does not have")
