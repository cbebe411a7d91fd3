"""Writing the files that a node sends. Whatever it sends, nothing is written outside the one place that was chosen.

Every entry is one plain name in a folder that is held open, and no link is ever followed.
"""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import BinaryIO

from stoker.errors import StokerError
from stoker.text import decode
from stoker_protos.tasks_pb2 import TreeEntry, TreePart


@dataclass
class _Folder:
    descriptor: int
    path: bytes
    # What to make it like once it is full. None for one that was there already.
    entry: TreeEntry | None = None


class TreeWriter:
    """A file appears whole or not at all. Files are the caller's, and never setuid."""

    def __init__(self, place: bytes, umask: int) -> None:
        parent, self._top_name = os.path.split(place)
        self._permissions = 0o777 & ~umask
        self._draft = b".stoker-cp-" + os.urandom(8).hex().encode()
        self._file: tuple[BinaryIO, bytes, TreeEntry] | None = None
        self._top_inode: int | None = None
        with _writing(place):
            self._trail = [_Folder(os.open(parent, os.O_PATH | os.O_DIRECTORY), parent)]

    def take(self, part: TreePart) -> str:
        """Returns what the node had to leave out, if this part tells of that."""
        if part.HasField("entry"):
            entry = part.entry
            self._finish_file()
            name = self._name_of(entry)
            self._leave_folders(entry.depth)
            if entry.problem:
                return f"{decode(self._path(name))} was not copied: {entry.problem}"
            with _writing(self._path(name)):
                self._add(name, entry)
        if self._file:
            with _writing(self._path(self._file[1])):
                self._file[0].write(part.data)
        return ""

    def finish(self) -> None:
        self._finish_file()
        self._leave_folders(0)

    def close(self) -> None:
        if self._file:
            with suppress(OSError):
                self._file[0].close()
        with suppress(OSError):
            os.unlink(self._draft, dir_fd=self._here)
        while self._trail:
            os.close(self._trail.pop().descriptor)

    @property
    def _here(self) -> int:
        return self._trail[-1].descriptor

    def _path(self, name: bytes) -> bytes:
        return os.path.join(self._trail[-1].path, name)

    def _name_of(self, entry: TreeEntry) -> bytes:
        if not entry.depth:
            return self._top_name or b"."
        if entry.depth >= len(self._trail) or entry.name in (b"", b".", b"..") or b"/" in entry.name:
            raise StokerError(f"the node sent {decode(entry.name)}, which has no place in the copy")
        return entry.name

    def _add(self, name: bytes, entry: TreeEntry) -> None:
        existing = None
        with suppress(FileNotFoundError):
            existing = os.lstat(name, dir_fd=self._here)
        self._refuse_itself(entry, existing)
        if stat.S_ISDIR(entry.mode):
            self._enter_folder(name, entry, is_new=existing is None)
        elif existing and not stat.S_ISREG(existing.st_mode) and not stat.S_ISLNK(existing.st_mode):
            raise OSError(errno.EEXIST, "Something that is no file is in the way")
        elif stat.S_ISLNK(entry.mode):
            os.symlink(entry.link_target, self._draft, dir_fd=self._here)
            os.replace(self._draft, name, src_dir_fd=self._here, dst_dir_fd=self._here)
        else:
            descriptor = os.open(self._draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=self._here)
            self._file = os.fdopen(descriptor, "wb"), name, entry

    def _refuse_itself(self, entry: TreeEntry, existing: os.stat_result | None) -> None:
        """On a shared file system. Replacing a log would cut its job off, and a copy of the copy would never end."""
        is_same = existing and (existing.st_ino, existing.st_mtime) == (entry.inode, entry.modified_at)
        if is_same or (entry.inode, entry.name) == (self._top_inode, self._top_name):
            raise OSError(errno.EINVAL, "That would copy it onto or into itself; choose another DEST")

    def _enter_folder(self, name: bytes, entry: TreeEntry, *, is_new: bool) -> None:
        if is_new:
            os.mkdir(name, 0o700, dir_fd=self._here)
        descriptor = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=self._here)
        self._trail.append(_Folder(descriptor, self._path(name), entry if is_new else None))
        if not entry.depth:
            self._top_inode = os.fstat(descriptor).st_ino

    def _leave_folders(self, depth: int) -> None:
        while len(self._trail) > depth + 1:
            folder = self._trail.pop()
            if folder.entry:
                self._imitate(folder.descriptor, folder.entry)
            os.close(folder.descriptor)

    def _finish_file(self) -> None:
        if self._file:
            (file, name, entry), self._file = self._file, None
            with _writing(self._path(name)):
                with file:
                    file.flush()
                    self._imitate(file.fileno(), entry)
                os.replace(self._draft, name, src_dir_fd=self._here, dst_dir_fd=self._here)

    def _imitate(self, descriptor: int, entry: TreeEntry) -> None:
        """Some file systems keep neither modes nor times, and the data matters more."""
        with suppress(OSError, OverflowError, ValueError):
            os.chmod(descriptor, entry.mode & self._permissions)
            os.utime(descriptor, (entry.modified_at, entry.modified_at))


@contextmanager
def _writing(path: bytes) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise StokerError(f"cannot write {decode(path)}: {cause}") from None
