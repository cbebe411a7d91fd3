"""Finding, starting and stopping the processes that serve a cluster on this machine."""

import os
import socket
import struct
from pathlib import Path

from stoker.layout import Layout

_PEER_CREDENTIALS = struct.Struct("iII")


def command_servers(layout: Layout) -> list[int]:
    """The process ids of those that this user can reach."""
    return [pid for path in layout.run.glob("users/*/*.sock") if (pid := _listener(path))]


def _listener(path: Path) -> int | None:
    """Who listens at `path`, provided that they own its folder: a user's link must not point us at someone else."""
    with socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(1)
        try:
            # By way of a descriptor, because a socket's address holds only 108 bytes.
            descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
            try:
                probe.connect(f"/proc/self/fd/{descriptor}")
            finally:
                os.close(descriptor)
        except OSError:
            return None
        peer = probe.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _PEER_CREDENTIALS.size)
    pid, uid, _ = _PEER_CREDENTIALS.unpack(peer)
    return int(pid) if str(uid) == path.parent.name else None
