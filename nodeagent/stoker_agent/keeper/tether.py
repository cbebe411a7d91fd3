"""A shepherd's end of its connection to the keeper."""

import array
import socket
from collections import deque
from contextlib import suppress

from stoker_agent.keeper.protocol import MOST_DESCRIPTORS, Assignment, Decoder, Launch, Message, frame
from stoker_agent.keeper.task import TaskEnds

_RECEIVE_BYTES = 1 << 16
_ANCILLARY_BYTES = socket.CMSG_SPACE(MOST_DESCRIPTORS * array.array("i").itemsize)


class Tether:
    def __init__(self, link: socket.socket) -> None:
        self.link = link
        self.heard: deque[Message] = deque()
        self._decoder = Decoder()
        self._descriptors = array.array("i")
        self._unsent: list[Message] = []

    def tell(self, *messages: Message) -> None:
        """They wait for `flush`, so that the keeper is woken once for the end of a task and of its step."""
        self._unsent += messages

    def flush(self) -> None:
        messages, self._unsent = self._unsent, []
        if messages:
            with suppress(OSError):
                self.link.sendall(b"".join(map(frame, messages)))

    def receive(self) -> bool:
        """Add to `heard`, and say whether the keeper is still there."""
        try:
            data, ancillary, _, _ = self.link.recvmsg(_RECEIVE_BYTES, _ANCILLARY_BYTES, socket.MSG_CMSG_CLOEXEC)
        except ConnectionError:
            return False
        for _, _, numbers in ancillary:
            self._descriptors.frombytes(numbers)
        self.heard += (message for message, _ in self._decoder.feed(data))
        return bool(data)

    def next_step(self) -> tuple[Launch, list[TaskEnds]] | None:
        """None if there will be none. What comes before it was meant for the last."""
        while self.heard or self.receive():
            if self.heard and isinstance(assignment := self.heard.popleft(), Assignment):
                here: dict[int | None, int] = dict(zip(assignment.descriptors, self._descriptors, strict=True))
                del self._descriptors[:]
                return assignment.launch, [TaskEnds(*map(here.get, ends)) for ends in assignment.ends]
        return None
