"""The keeper's event loop and its non-blocking sockets. asyncio would double what each fork has to copy."""

import select
import socket
import traceback
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from stoker_agent.keeper.protocol import Decoder, Message, frame

Callback = Callable[[], object]
# More than a socket holds, so that one read takes all that a dead peer has left.
_RECEIVE_BYTES = 1 << 18


class Loop:
    def __init__(self) -> None:
        self._epoll = select.epoll()
        self._watchers: dict[int, tuple[Callback | None, Callback | None]] = {}
        self._deferred: dict[Callback, None] = {}

    def watch(self, descriptor: int, readable: Callback | None = None, writable: Callback | None = None) -> None:
        """Set a descriptor's callbacks, which must bear being called in vain. Unset them before closing it."""
        mask = (select.EPOLLIN if readable else 0) | (select.EPOLLOUT if writable else 0)
        if mask:
            (self._epoll.modify if descriptor in self._watchers else self._epoll.register)(descriptor, mask)
            self._watchers[descriptor] = readable, writable
        elif self._watchers.pop(descriptor, None):
            self._epoll.unregister(descriptor)

    def defer(self, callback: Callback) -> None:
        """Call it once at the end of this turn, however often it is asked for."""
        self._deferred[callback] = None

    def turn(self, timeout: float) -> bool:
        """Handle what is ready within `timeout`, and say whether there was anything."""
        ready = self._epoll.poll(timeout)
        for descriptor, events in ready:
            # A hang-up or an error concerns both sides. One callback may unset another.
            for side, other_event in enumerate((select.EPOLLOUT, select.EPOLLIN)):
                if events & ~other_event and (callback := self._watchers.get(descriptor, (None, None))[side]):
                    _call(callback)
        while self._deferred:
            deferred, self._deferred = self._deferred, {}
            for callback in deferred:
                _call(callback)
        return bool(ready)


def _call(callback: Callback) -> None:
    try:
        callback()
    except Exception:
        # A fault in handling one step must not take every job on the node with it; nor must a log on a full disk.
        with suppress(OSError):
            traceback.print_exc()


class Channel:
    """A socket that never makes the keeper wait."""

    def __init__(self, loop: Loop, link: socket.socket) -> None:
        self.link = link
        self.closed = False
        self.on_close: Callback = lambda: None
        # Called when a backlog has been sent.
        self.on_idle: Callback = lambda: None
        self._loop = loop
        self._backlog: deque[memoryview] = deque()
        link.setblocking(False)
        loop.watch(link.fileno(), self.receive)

    @property
    def busy(self) -> bool:
        return bool(self._backlog)

    def handle(self, data: bytes) -> None:
        raise NotImplementedError

    def receive(self) -> None:
        if self.closed:
            return
        try:
            data = self.link.recv(_RECEIVE_BYTES)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if data:
            self.handle(data)
        else:
            self.close()

    def write(self, data: bytes) -> None:
        if self.closed:
            return
        self._backlog.append(memoryview(data))
        if len(self._backlog) == 1 and not self._send_backlog():
            self._loop.watch(self.link.fileno(), self.receive, self._resume)

    def write_with(self, data: bytes, descriptors: list[int]) -> bool:
        """Says whether the descriptors have gone. They cannot wait in the backlog, for the caller closes them."""
        try:
            sent = 0 if self.busy else socket.send_fds(self.link, [data], descriptors)
        except OSError:
            return False
        if 0 < sent < len(data):
            self.write(data[sent:])
        return sent > 0

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self._loop.watch(self.link.fileno())
            self.link.close()
            self.on_close()

    def _resume(self) -> None:
        if self._send_backlog():
            self._loop.watch(self.link.fileno(), self.receive)
            self.on_idle()

    def _send_backlog(self) -> bool:
        try:
            with suppress(BlockingIOError):
                while self._backlog:
                    self._backlog[0] = self._backlog[0][self.link.send(self._backlog[0]) :]
                    if not self._backlog[0]:
                        self._backlog.popleft()
        except OSError:
            # The peer has gone. It is for `receive` to close, once the peer's last words are read.
            self._backlog.clear()
        return not self._backlog


class Connection(Channel):
    """A channel that speaks the keeper's protocol."""

    def __init__(self, loop: Loop, link: socket.socket) -> None:
        super().__init__(loop, link)
        self.on_message: Callable[[Message, bytes], None] = lambda message, payload: None
        self._decoder = Decoder()

    def handle(self, data: bytes) -> None:
        for message, payload in self._decoder.feed(data):
            if not self.closed:
                self.on_message(message, payload)

    def send(self, message: Message, payload: bytes = b"") -> None:
        self.write(frame(message, payload))
