"""Who owns this machine's TCP sockets. TCP has no SO_PEERCRED, but the kernel lists them with their users."""

import struct
from collections.abc import Iterator
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address
from pathlib import Path
from typing import NamedTuple

_TABLES = (Path("/proc/net/tcp"), Path("/proc/net/tcp6"))
_LISTENING = "0A"
# A table that changes while it is read may skip a row.
_READINGS = 3

Address = IPv4Address | IPv6Address
Endpoint = tuple[Address, int]


class TcpSocket(NamedTuple):
    local: Endpoint
    remote: Endpoint
    is_listening: bool
    uid: int


def can_tell_owners() -> bool:
    return _TABLES[0].exists()


def listeners_on(port: int) -> list[TcpSocket]:
    for _ in range(_READINGS):
        if found := [each for each in _sockets_on(port) if each.is_listening]:
            return found
    return []


def owner_of(local: Endpoint, remote: Endpoint) -> int | None:
    """The user whose socket connects the two, if it is on this machine and still open."""
    readings = (each for _ in range(_READINGS) for each in _sockets_on(local[1]))
    return next((each.uid for each in readings if (each.local, each.remote) == (local, remote)), None)


def _sockets_on(port: int) -> Iterator[TcpSocket]:
    for table in _TABLES:
        with suppress(FileNotFoundError), table.open() as rows:
            for row in (row.split() for row in rows if f":{port:04X} " in row):
                _, local, remote, state, _, _, _, uid, _, inode, *_ = row
                # One that has been closed lingers without an inode, and may be listed as root's.
                if _endpoint(local)[1] == port and inode != "0":
                    yield TcpSocket(_endpoint(local), _endpoint(remote), state == _LISTENING, int(uid))


def _endpoint(text: str) -> Endpoint:
    """The address is printed as 32-bit words in the machine's byte order."""
    digits, _, port = text.partition(":")
    words = [int(digits[start : start + 8], 16) for start in range(0, len(digits), 8)]
    address = ip_address(struct.pack(f"={len(words)}I", *words))
    return (isinstance(address, IPv6Address) and address.ipv4_mapped) or address, int(port, 16)
