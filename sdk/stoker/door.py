"""The door's protocol, and the side of it that knocks.

A visitor connects, sends one byte, and reads until the door closes. It never says who it is: the kernel does.
"""

import asyncio
import os
from pathlib import Path

from google.protobuf.message import DecodeError

from stoker.errors import NotPermitted, StokerError, Unavailable
from stoker.layout import Layout
from stoker.sockets import connect_to
from stoker_protos.trust_pb2 import Admission

# Answered by an Admission.
ASK_CREDENTIAL = b"C"
# The launcher's request. Answered at once by SERVER_SOUGHT, which tells a slow start from a hung agent;
# then by SERVER_READY, or by SERVER_REFUSED and a line for the user.
ASK_SERVER = b"S"
SERVER_SOUGHT, SERVER_READY, SERVER_REFUSED = b".", b"+", b"-"

_ANSWER_SECONDS = 5


async def ask_admission(layout: Layout) -> Admission:
    """From the first of the machine's doors that gives one."""
    refusal = ""
    for door in _doors(layout):
        try:
            admission = Admission.FromString(await _knock(door))
        except (OSError, DecodeError):
            continue
        if admission.authority:
            return admission
        refusal = admission.refusal or refusal
    if refusal:
        raise NotPermitted(refusal)
    raise Unavailable(
        f"Unable to contact slurm controller: no agent of {layout.root} answers on this machine; see `stoker status`"
    )


def _doors(layout: Layout) -> list[Path]:
    try:
        names = os.listdir(layout.run)
    except (FileNotFoundError, NotADirectoryError):
        raise StokerError(
            f"Unable to contact slurm controller: no cluster is running in {layout.root}; start it with `stoker up`"
        ) from None
    except OSError as error:
        raise StokerError(f"cannot reach the cluster in {layout.root}: {error.strerror}") from None
    return [path for name in sorted(names) if (path := layout.run / name).match(layout.door("*").name)]


async def _knock(door: Path) -> bytes:
    loop = asyncio.get_running_loop()
    answer = b""
    with connect_to(door) as connection:
        async with asyncio.timeout(_ANSWER_SECONDS):
            await loop.sock_sendall(connection, ASK_CREDENTIAL)
            while more := await loop.sock_recv(connection, 1 << 16):
                answer += more
    return answer
