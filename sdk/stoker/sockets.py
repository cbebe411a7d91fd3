"""Unix sockets at paths of any length, and who is at their other end."""

import os
import socket
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

_MAX_ADDRESS_BYTES = 107
_UCRED = struct.Struct("iII")


class Peer(NamedTuple):
    pid: int
    uid: int
    gid: int


def peer_of(connection: socket.socket) -> Peer:
    return Peer(*_UCRED.unpack(connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _UCRED.size)))


def listen_at(path: Path, mode: int) -> socket.socket:
    """A listener that replaces whatever is at `path`. The caller must hold a lock that makes the path its own."""
    path.unlink(missing_ok=True)
    # The folder stays open, because an event loop looks at a listener's address again later.
    address, _folder = _address(path)
    with _new_socket() as listener:
        listener.bind(address)
        path.chmod(mode)
        listener.listen(socket.SOMAXCONN)
    return listener


def connect_to(path: Path) -> socket.socket:
    """A non-blocking connection. This never waits: a full backlog is an `OSError`, as no listener is."""
    address, folder = _address(path)
    try:
        with _new_socket() as connection:
            connection.connect(address)
        return connection
    finally:
        if folder is not None:
            os.close(folder)


def is_listening(path: Path) -> bool:
    try:
        connect_to(path).close()
    except BlockingIOError:
        return True
    except OSError:
        return False
    return True


@contextmanager
def _new_socket() -> Iterator[socket.socket]:
    created = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
    try:
        yield created
    except BaseException:
        created.close()
        raise


def _address(path: Path) -> tuple[str, int | None]:
    """For a path that is too long, also the descriptor of its folder, through which the address leads."""
    if len(os.fsencode(path)) <= _MAX_ADDRESS_BYTES:
        return str(path), None
    folder = os.open(path.parent, os.O_PATH | os.O_DIRECTORY)
    return f"/proc/self/fd/{folder}/{path.name}", folder
