"""Errands that walk a user's folder: sending it to the agent, and adding up the disk that it takes."""

import errno
import os
import socket
import stat
from collections.abc import Callable, Iterator
from typing import NamedTuple

from stoker_agent.keeper.protocol import Chunk, Entry, frame

# Each level holds a descriptor open, here and in the reader.
_MAX_DEPTH = 400
_CHUNK_BYTES = 1 << 20
_BLOCK_BYTES = 512
_KERNELS_OWN = ("/proc", "/sys", "/dev")


class _Found(NamedTuple):
    depth: int
    # The open folder that it is in, which is good until the walk goes on. None for the top.
    folder: int | None
    name: str
    status: os.stat_result | OSError

    def open(self) -> int:
        # Without O_NONBLOCK, a file that has just become a named pipe would hang the open.
        flags = os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY | (os.O_NOFOLLOW if self.depth else 0)
        return os.open(self.name, flags, dir_fd=self.folder)


def send(path: str, agent: socket.socket) -> None:
    """Only the path itself must be readable. What cannot be read below it is named, with the reason."""
    top = _Found(0, None, path, os.stat(path))
    # A copy of the root wants their mount points, and nothing in them.
    kernels = [os.stat(name) for name in _KERNELS_OWN if os.path.isdir(name)]
    for found in _walk(top, lambda status: not any(os.path.samestat(status, other) for other in kernels)):
        try:
            parts = _parts(found)
            first = next(parts)
        except OSError as error:
            if not found.depth:
                raise
            agent.sendall(frame(Entry(found.depth, found.name, problem=error.strerror or str(error))))
        else:
            agent.sendall(first)
            for part in parts:
                agent.sendall(part)


def send_listing(path: str, agent: socket.socket) -> None:
    """A link stands for what it leads to. One that leads nowhere is left out."""
    for name in sorted(os.listdir(path)):
        try:
            status = os.stat(os.path.join(path, name))
        except OSError:
            continue
        agent.sendall(frame(Entry(1, name, status.st_mode, status.st_mtime), b"%d" % status.st_size))


def disk_bytes(path: str) -> int:
    """As `du -sx` counts them."""
    top = os.lstat(path)
    total, linked = 0, set()
    for *_, status in _walk(_Found(0, None, path, top), lambda status: status.st_dev == top.st_dev):
        if isinstance(status, os.stat_result) and status.st_ino not in linked:
            total += status.st_blocks * _BLOCK_BYTES
            if status.st_nlink > 1:
                linked.add(status.st_ino)
    return total


def _walk(found: _Found, may_enter: Callable[[os.stat_result], bool]) -> Iterator[_Found]:
    """Depth first, and through no link."""
    status = found.status
    if isinstance(status, OSError) or not stat.S_ISDIR(status.st_mode) or (found.depth and not may_enter(status)):
        yield found
        return
    try:
        folder, names = _list(found)
    except OSError as error:
        yield found._replace(status=error)
        return
    try:
        yield found
        for name in names:
            yield from _walk(_Found(found.depth + 1, folder, name, _status(folder, name)), may_enter)
    finally:
        os.close(folder)


def _list(found: _Found) -> tuple[int, list[str]]:
    if found.depth >= _MAX_DEPTH:
        raise OSError(errno.ELOOP, f"More than {_MAX_DEPTH} folders deep")
    folder = found.open()
    try:
        return folder, sorted(os.listdir(folder))
    except OSError:
        os.close(folder)
        raise


def _status(folder: int, name: str) -> os.stat_result | OSError:
    try:
        return os.lstat(name, dir_fd=folder)
    except OSError as error:
        return error


def _parts(found: _Found) -> Iterator[bytes]:
    """The frames for one entry. A file that grows meanwhile is sent as long as it was."""
    if isinstance(status := found.status, OSError):
        raise status
    entry = Entry(found.depth, found.name, status.st_mode, status.st_mtime, status.st_ino)
    if stat.S_ISLNK(status.st_mode):
        entry.link_target = os.readlink(found.name, dir_fd=found.folder)
    if stat.S_ISLNK(status.st_mode) or stat.S_ISDIR(status.st_mode):
        yield frame(entry)
        return
    if not stat.S_ISREG(status.st_mode):
        raise OSError(errno.EINVAL, "Neither a regular file, a folder nor a link")
    descriptor = found.open()
    try:
        data = os.read(descriptor, _CHUNK_BYTES)
        yield frame(entry, data)
        left = status.st_size - len(data)
        while left > 0 and (data := os.read(descriptor, min(left, _CHUNK_BYTES))):
            yield frame(Chunk(), data)
            left -= len(data)
    finally:
        os.close(descriptor)
