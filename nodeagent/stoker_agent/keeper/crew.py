"""The keeper's shepherds. One whose step is over waits a while for another, for a fork costs more than a short job."""

import socket
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from stoker_agent.keeper import processes, shepherd, starter
from stoker_agent.keeper.loop import Callback, Connection, Loop
from stoker_agent.keeper.protocol import MOST_DESCRIPTORS, Assignment, Launch, Message, Outcome, frame
from stoker_agent.keeper.task import TaskEnds

_MOST_SPARE = 16


@dataclass(eq=False)
class Shepherd:
    pid: int
    connection: Connection
    # What its earlier steps have used, which the kernel goes on counting as its children's.
    user_seconds: float = 0
    system_seconds: float = 0
    on_reaped: Callback = lambda: None


class Crew:
    def __init__(self, loop: Loop) -> None:
        self.by_pid: dict[int, Shepherd] = {}
        self._loop = loop
        self._spare: list[Shepherd] = []
        self._starter = starter.open_program()

    def assign(self, launch: Launch, ends: list[TaskEnds], hear: Callable[[Message, bytes], None]) -> Shepherd:
        descriptors = sorted(set[int]().union(*(its_ends.descriptors() for its_ends in ends)))
        chosen = self._rouse(launch, ends, descriptors) or self._fork(launch, ends, descriptors)
        chosen.connection.on_message = hear
        return chosen

    def release(self, free: Shepherd, outcome: Outcome) -> None:
        """It has no process left."""
        free.connection.on_message, free.on_reaped = lambda message, payload: None, lambda: None
        free.user_seconds += outcome.user_seconds
        free.system_seconds += outcome.system_seconds
        if len(self._spare) < _MOST_SPARE and free.pid in self.by_pid:
            self._spare.append(free)
        else:
            free.connection.close()

    def dismiss_spare(self) -> None:
        while self._spare:
            self._spare.pop().connection.close()

    def on_reaped(self, gone: Shepherd) -> None:
        del self.by_pid[gone.pid]
        gone.on_reaped()
        gone.connection.close()
        if gone in self._spare:
            self._spare.remove(gone)

    def _rouse(self, launch: Launch, ends: list[TaskEnds], descriptors: list[int]) -> Shepherd | None:
        while self._spare and len(descriptors) <= MOST_DESCRIPTORS:
            spare = self._spare.pop()
            assignment = Assignment(launch, [list(vars(its_ends).values()) for its_ends in ends], descriptors)
            if spare.connection.write_with(frame(assignment), descriptors):
                return spare
            spare.connection.close()
        return None

    def _fork(self, launch: Launch, ends: list[TaskEnds], descriptors: list[int]) -> Shepherd:
        ours, its = socket.socketpair()
        kept = [its.fileno(), *descriptors, *([] if self._starter is None else [self._starter])]
        with its:
            try:
                pid = processes.fork(partial(shepherd.run, launch, ends, its, self._starter), kept)
            except OSError:
                ours.close()
                raise
        self.by_pid[pid] = Shepherd(pid, Connection(self._loop, ours))
        return self.by_pid[pid]
