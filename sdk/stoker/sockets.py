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
    with _new_socket() as listener, _address(path) as address:
        listener.bind(address)
        path.chmod(mode)
        listener.listen(socket.SOMAXCONN)
    return listener


def connect_to(path: Path) -> socket.socket:
    """A non-blocking connection. This never waits: a full backlog is an `OSError`, as no listener is."""
    with _new_socket() as connection, _address(path) as address:
        connection.connect(address)
    return connection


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


@contextmanager
def _address(path: Path) -> Iterator[str]:
    if len(os.fsencode(path)) <= _MAX_ADDRESS_BYTES:
        yield str(path)
        return
    folder = os.open(path.parent, os.O_PATH | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{folder}/{path.name}"
    finally:
        os.close(folder)
