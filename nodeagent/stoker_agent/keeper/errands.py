"""Work on a user's files, done by a child that has become the user and talks to the agent itself."""

import errno
import os
import socket
import stat
from contextlib import suppress

from stoker_agent.keeper import processes, stamps, trees
from stoker_agent.keeper.protocol import (
    Chunk,
    Errand,
    Finished,
    ListFolder,
    MeasureTree,
    ReadFile,
    ReadTree,
    RemoveTree,
    Stamp,
    WriteFile,
    frame,
    messages,
)

_CHUNK_BYTES = 1 << 20


def run(errand: Errand, agent: socket.socket) -> int:
    agent.setblocking(True)
    result = Finished()
    try:
        processes.replace_standard_streams()
        processes.become(errand.account)
        if errand.sandbox:
            processes.join(errand.sandbox)
        match errand:
            case ReadFile():
                _read(errand, agent)
            case WriteFile():
                _write(errand, agent)
            case ReadTree():
                trees.send(errand.path, agent)
            case ListFolder():
                trees.send_listing(errand.path, agent)
            case MeasureTree():
                agent.sendall(frame(Chunk(trees.disk_bytes(errand.path))))
            case Stamp():
                agent.sendall(frame(Chunk(), stamps.stamp(errand.path).encode()))
            case RemoveTree():
                _remove(errand.path)
    except OSError as error:
        result = Finished(error.errno or errno.EIO, error.strerror or str(error))
    except (ValueError, OverflowError) as error:
        result = Finished(errno.EINVAL, str(error))
    agent.sendall(frame(result))
    return 0


def _read(errand: ReadFile, agent: socket.socket) -> None:
    # Without O_NONBLOCK, a named pipe would hang the open.
    descriptor = os.open(errand.path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    status = os.fstat(descriptor)
    if not stat.S_ISREG(status.st_mode):
        raise OSError(errno.EINVAL, "Not a regular file")
    offset = min(errand.offset, status.st_size)
    while True:
        data = os.pread(descriptor, min(_CHUNK_BYTES, status.st_size - offset), offset)
        agent.sendall(frame(Chunk(status.st_size), data))
        offset += len(data)
        if not data or offset >= status.st_size:
            return


def _write(errand: WriteFile, agent: socket.socket) -> None:
    """The file appears whole or not at all, and a program that is running from the old one is unharmed."""
    if os.path.isdir(errand.path):
        raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
    if os.path.lexists(errand.path) and not (errand.overwrite and os.path.isfile(errand.path)):
        raise OSError(errno.EEXIST, os.strerror(errno.EEXIST))
    draft = os.path.join(os.path.dirname(errand.path), f".sbcast-{os.urandom(8).hex()}")
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            agent.sendall(frame(Chunk()))
            for _, data in messages(agent):
                if not data:
                    break
                file.write(data)
            else:
                raise OSError(errno.EPIPE, "The transfer was cut off")
        os.chmod(draft, errand.mode & 0o777)
        if errand.modified_at is not None:
            os.utime(draft, (errand.modified_at, errand.modified_at))
        os.replace(draft, errand.path)
    finally:
        with suppress(OSError):
            os.unlink(draft)


def _remove(path: str) -> None:
    """Remove all that can be, at any depth, and raise if the top is left."""
    parent, name = os.path.split(path)
    # Each open folder on the way down, with the names in it that are still to go.
    trail = [(os.open(parent, os.O_PATH), [name])]
    while len(trail) > 1 or trail[0][1]:
        folder, names = trail[-1]
        if not names:
            os.close(trail.pop()[0])
            with suppress(OSError):
                os.rmdir(trail[-1][1].pop(), dir_fd=trail[-1][0])
        elif inner := _remove_or_open(folder, names[-1]):
            trail.append(inner)
        else:
            names.pop()
    with suppress(FileNotFoundError):
        os.rmdir(path)


def _remove_or_open(parent: int, name: str) -> tuple[int, list[str]] | None:
    """Open only a folder that is in the way for being full. A mount point is busy instead, and is never entered."""
    with suppress(OSError):
        try:
            os.rmdir(name, dir_fd=parent)
        except NotADirectoryError:
            os.unlink(name, dir_fd=parent)
        except OSError as error:
            if error.errno in (errno.ENOTEMPTY, errno.EEXIST):
                # Some tools leave folders that not even their owner may change.
                os.chmod(name, 0o700, dir_fd=parent)
                folder = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
                return folder, os.listdir(folder)
    return None
