"""The digests of local files, remembered so that a file which has not changed is not read again."""

import errno
import hashlib
import json
import os
import stat
import time
from contextlib import suppress
from io import BufferedReader
from pathlib import Path
from typing import BinaryIO, NamedTuple

from stoker.artifacts.trees import digest_of, is_digest
from stoker.files import write_durably

_CHUNK_BYTES = 1 << 20
# Some file systems keep times in steps this coarse, so a file that changed so lately may change again unseen.
_SETTLING_SECONDS = 2
_READINGS = 3
_UNUSED_SECONDS = 90 * 24 * 3600


class Hashed(NamedTuple):
    digest: str
    size: int
    # False if it changed each time that it was read.
    is_steady: bool = True


def cache_folder() -> Path:
    home = Path(os.environ.get("XDG_CACHE_HOME", ""))
    return (home if home.is_absolute() else Path(os.path.expanduser("~/.cache"))) / "stoker" / "hashes-1"


def open_regular(location: bytes, folder: int | None = None) -> BufferedReader:
    """It may have become a link or a named pipe since it was listed."""
    descriptor = os.open(location, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY, dir_fd=folder)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise OSError(errno.EINVAL, "Not a regular file", location)
    return open(descriptor, "rb")


def stamp_of(status: os.stat_result) -> str:
    """No program can set the time of the last change, so `touch -r` and `cp -p` hide no edit."""
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


class Hashes:
    def __init__(self, folder: Path | None = None) -> None:
        """Those of a `folder` outlast the process. The cache is only a help, so its faults are passed over."""
        self._file = cache_folder() / digest_of(os.fsencode(folder)) if folder else None
        self._known: dict[str, str] = {}
        self._used: dict[str, str] = {}
        if self._file:
            with suppress(OSError, ValueError, TypeError, AttributeError):
                saved = json.loads(self._file.read_bytes())
                self._known = {key: digest for key, digest in saved.items() if is_digest(digest)}

    def of(self, location: bytes, status: os.stat_result) -> Hashed:
        if digest := self._known.get(key := _key(location, status)):
            self._used[key] = digest
            return Hashed(digest, status.st_size)
        for _ in range(_READINGS):
            with open_regular(location) as file:
                status, began = os.fstat(file.fileno()), time.time()
                hashed = _hash(file, status.st_size)
                if stamp_of(os.fstat(file.fileno())) == stamp_of(status):
                    break
        else:
            return hashed._replace(is_steady=False)
        if status.st_ctime < began - _SETTLING_SECONDS and hashed.size == status.st_size:
            self._known[_key(location, status)] = self._used[_key(location, status)] = hashed.digest
        return hashed

    def doubt(self, digests: set[str]) -> None:
        self._known = {key: digest for key, digest in self._known.items() if digest not in digests}
        self._used = {}

    def save(self) -> None:
        if not self._file:
            return
        with suppress(OSError):
            self._file.parent.mkdir(0o700, parents=True, exist_ok=True)
            write_durably(self._file, json.dumps(self._used).encode())
            self._file.touch()
            for other in self._file.parent.iterdir():
                if other.stat().st_mtime < time.time() - _UNUSED_SECONDS:
                    other.unlink()


def _key(location: bytes, status: os.stat_result) -> str:
    return f"{stamp_of(status)} {os.fsdecode(location)}"


def _hash(file: BinaryIO, size: int) -> Hashed:
    """A file that grows meanwhile counts as long as it was."""
    hasher, done = hashlib.sha256(), 0
    while chunk := file.read(min(_CHUNK_BYTES, size - done)):
        hasher.update(chunk)
        done += len(chunk)
    return Hashed(hasher.hexdigest(), done)
