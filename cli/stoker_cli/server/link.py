"""One launcher's connection: requests go out, and replies and news come in."""

import asyncio
import errno
import os
import socket
from collections.abc import Callable, Sequence
from typing import cast

from stoker.errors import StokerError
from stoker.text import legible
from stoker_cli.server.protocol import HEADER, Kind, Message, take_message
from stoker_protos.job_pb2 import Exit

_MAX_ID = 0xFFFFFFFF
_MAX_ERRNO = 4095
# A batch of output that the kernel takes whole is not copied into asyncio's buffer first.
_SEND_BUFFER_BYTES = 4 << 20


class Link(asyncio.Protocol):
    """`start` is given the launcher's greeting and returns the command's task, which ends with the launcher."""

    _transport: asyncio.Transport

    def __init__(self, start: Callable[["Link", Message], asyncio.Task[None] | None]) -> None:
        self._start = start
        self._loop = asyncio.get_running_loop()
        self._command: asyncio.Task[None] | None = None
        self._received = bytearray()
        self._last_id = 0
        self._awaited: dict[int, asyncio.Future[Message]] = {}
        self.signals: asyncio.Queue[int] = asyncio.Queue()
        self.child_exit: asyncio.Future[Exit] = self._loop.create_future()

    def tell(self, kind: Kind, *numbers: int, payload: Sequence[bytes] = (), id: int = 0) -> None:
        if not self._transport.is_closing():
            header = HEADER.pack(kind, id, *(*numbers, 0, 0, 0)[:3], sum(map(len, payload)))
            self._transport.write(b"".join((header, *payload)))

    def request(self, kind: Kind, *numbers: int, payload: Sequence[bytes] = ()) -> asyncio.Future[Message]:
        """The reply, or the `OSError` that the launcher met."""
        reply: asyncio.Future[Message] = self._loop.create_future()
        if self._transport.is_closing():
            reply.set_exception(_os_error(errno.EPIPE))
        else:
            self._last_id = self._last_id % _MAX_ID + 1
            self._awaited[self._last_id] = reply
            self.tell(kind, *numbers, payload=payload, id=self._last_id)
        return reply

    def exit(self, status: int) -> None:
        self.tell(Kind.EXIT, status)
        self._transport.close()

    def fail(self, message: str) -> None:
        self.tell(Kind.EXIT, 1, payload=[legible(message).encode()])
        self._transport.close()

    def hang_up(self) -> None:
        """The launcher then goes to another server."""
        self._transport.close()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER_BYTES)

    def data_received(self, data: bytes) -> None:
        self._received += data
        try:
            while message := take_message(self._received):
                self._on_message(message)
        except StokerError as error:
            self.fail(str(error))

    def connection_lost(self, exc: Exception | None) -> None:
        if self._command:
            self._command.cancel()
        for reply in self._awaited.values():
            reply.cancel()
        self.child_exit.cancel()

    def _on_message(self, message: Message) -> None:
        if self._command is None:
            self._command = self._start(self, message)
        elif message.kind == Kind.REPLY:
            self._on_reply(message)
        elif message.kind == Kind.SIGNALLED:
            self.signals.put_nowait(message.first)
        elif message.kind == Kind.CHILD_ENDED and not self.child_exit.done():
            self.child_exit.set_result(Exit(code=message.first & 0xFF, signal=message.second & 0xFF))

    def _on_reply(self, message: Message) -> None:
        if message.first < -_MAX_ERRNO:
            raise StokerError("the launcher's reply is damaged")
        reply = self._awaited.pop(message.id, None)
        if reply is None or reply.cancelled():
            return
        if message.first < 0:
            reply.set_exception(_os_error(-message.first))
        else:
            reply.set_result(message)


def _os_error(number: int) -> OSError:
    return OSError(number, os.strerror(number))
