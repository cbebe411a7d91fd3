"""What the launcher and the command server say to each other. launcher/protocol.h describes each message."""

import struct
from collections.abc import Sequence
from enum import IntEnum
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from stoker.errors import StokerError
from stoker_cli.callers import limits_from, parse_environment, split_strings
from stoker_cli.invocation import STDERR, STDIN, STDOUT, Caller

VERSION = 1
HEADER = struct.Struct("=IIqqqQ")
# Far above what the kernel lets a program be started with, together with the largest resume token.
MAX_PAYLOAD_BYTES = 256 << 20

_CALLER = struct.Struct("=16sqqqq16q")
_PIECE = struct.Struct("=iI")


class Kind(IntEnum):
    HELLO = 1
    REPLY = 2
    SIGNALLED = 3
    CHILD_ENDED = 4

    EXIT = 16
    WRITE = 17
    OPEN = 18
    READ = 19
    CLOSE = 20
    FILE_STATUS = 21
    CATCH = 22
    TERMINAL_SIZE = 23
    SET_RAW = 24
    SPAWN = 25
    SIGNAL_CHILD = 26
    UNREPEATABLE = 27


class Message(NamedTuple):
    kind: int
    id: int
    first: int
    second: int
    third: int
    payload: bytes


def take_message(received: bytearray) -> Message | None:
    """Remove the first message from `received`, if all of it is there."""
    if len(received) < HEADER.size:
        return None
    kind, id, first, second, third, size = HEADER.unpack_from(received)
    if size > MAX_PAYLOAD_BYTES:
        raise StokerError(f"the launcher sent a message of more than {MAX_PAYLOAD_BYTES >> 20} MiB")
    end = HEADER.size + size
    if len(received) < end:
        return None
    payload = bytes(memoryview(received)[HEADER.size : end])
    del received[:end]
    return Message(kind, id, first, second, third, payload)


def read_hello(hello: Message) -> Caller:
    if hello.kind != Kind.HELLO or hello.first != VERSION:
        raise StokerError("this command is from another version of Stoker than its server: restart the agent")
    try:
        request_id, umask, terminals, token_size, argument_count, *limits = _CALLER.unpack_from(hello.payload)
        strings_at = _CALLER.size + token_size
        command, directory, *rest = split_strings(hello.payload[strings_at:])
    except (struct.error, ValueError):
        raise StokerError("the launcher's greeting is damaged") from None
    return Caller(
        command=command,
        arguments=rest[:argument_count],
        environ=parse_environment(rest[argument_count:]),
        directory=directory,
        umask=umask,
        limits=limits_from(limits.__getitem__),
        terminals=frozenset(descriptor for descriptor in (STDIN, STDOUT, STDERR) if terminals >> descriptor & 1),
        request_id=request_id,
        resume_token=hello.payload[_CALLER.size : strings_at],
    )


def pack_pieces(pieces: Sequence[tuple[int, bytes]]) -> list[bytes]:
    """Neighbours for one descriptor become one piece, and so one system call."""
    parts: list[bytes] = []
    for descriptor, run in groupby(pieces, key=itemgetter(0)):
        contents = [content for _, content in run]
        parts += [_PIECE.pack(descriptor, sum(map(len, contents))), *contents]
    return parts
