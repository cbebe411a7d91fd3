"""The keeper's main loop: connections from the agent, and children that end."""

import os
import signal
import socket
from contextlib import suppress
from functools import partial

from stoker_agent.keeper import errands, processes
from stoker_agent.keeper.attachment import Attachment
from stoker_agent.keeper.loop import Connection, Loop
from stoker_agent.keeper.protocol import (
    Abort,
    Attach,
    Control,
    Errand,
    Finished,
    Forget,
    Holdings,
    Launch,
    Message,
    Note,
    Quit,
    Signal,
    Status,
    Stop,
)
from stoker_agent.keeper.step import KeptStep

_IDLE_CHECK_SECONDS = 30
_KILL_AGAIN_SECONDS = 0.2


class Keeper:
    def __init__(self, listener: socket.socket, path: str) -> None:
        self._listener = listener
        self._path = path
        self._loop = Loop()
        self._steps: dict[str, KeptStep] = {}
        # Shepherds with their steps, and errands with none. Any other child is an orphan of a killed shepherd.
        self._children: dict[int, KeptStep | None] = {}
        self._agent: Connection | None = None
        self._quitting = False
        self._child_ended = processes.adopt_orphans(b"stoker-keeper")
        listener.setblocking(False)
        self._loop.watch(listener.fileno(), self._accept)
        self._loop.watch(self._child_ended, self._reap)

    def serve(self) -> None:
        while not self._quitting:
            if not self._loop.turn(_IDLE_CHECK_SECONDS) and self._is_unreachable():
                break
        while self._reap():
            processes.kill_descendants()
            self._loop.turn(_KILL_AGAIN_SECONDS)
        with suppress(OSError):
            os.unlink(self._path)

    def _is_unreachable(self) -> bool:
        """The cluster's folder has been deleted, so no agent will ever come again."""
        if self._agent and not self._agent.closed:
            return False
        try:
            os.lstat(self._path)
        except OSError as error:
            return isinstance(error, FileNotFoundError)
        return False

    def _accept(self) -> None:
        with suppress(OSError):
            connection = Connection(self._loop, self._listener.accept()[0])
            connection.on_message = partial(self._greet, connection)

    def _greet(self, connection: Connection, message: Message, payload: bytes) -> None:
        match message:
            case Control():
                # What the last agent sent and is still unread must not take effect behind this one's back.
                if self._agent:
                    self._agent.close()
                self._agent, connection.on_message = connection, self._obey
                connection.send(Holdings([step.status for step in self._steps.values()]))
            case Attach(key) if key in self._steps:
                Attachment(connection, self._steps[key], message)
            case Errand():
                self._run_errand(connection, message)
            case _:
                connection.close()

    def _run_errand(self, connection: Connection, errand: Errand) -> None:
        try:
            pid = processes.fork(partial(errands.run, errand, connection.link), [connection.link.fileno()])
            self._children[pid] = None
        except OSError as error:
            connection.send(Finished(error.errno or 0, error.strerror or ""))
        connection.close()

    def _obey(self, message: Message, payload: bytes) -> None:
        match message:
            case Launch(key) | Abort(key) if key in self._steps:
                self._report(self._steps[key].status)
            case Launch(key):
                step = self._add_step(key, [task.rank for task in message.tasks], message.streamed)
                step.launch(message)
                if step.status.shepherd:
                    self._children[step.status.shepherd] = step
            case Abort(key):
                self._add_step(key, message.ranks, message.streamed).abort(message)
            case Signal(key) if key in self._steps:
                self._steps[key].signal(message)
            case Stop(key) if key in self._steps:
                self._steps[key].stop(message)
            case Note(key, text) if key in self._steps:
                self._steps[key].status.note = text
            case Forget(key) if key in self._steps and self._steps[key].status.outcome:
                for reader in list(self._steps.pop(key).readers):
                    reader.close()
            case Quit():
                self._quitting = True

    def _add_step(self, key: str, ranks: list[int], streamed: bool) -> KeptStep:
        step = self._steps[key] = KeptStep(self._loop, key, ranks, streamed, self._report)
        return step

    def _report(self, status: Status) -> None:
        if self._agent:
            self._agent.send(status)

    def _reap(self) -> bool:
        """Collect the children that have ended, and say whether any is left."""
        with suppress(BlockingIOError):
            os.read(self._child_ended, 4096)
        try:
            while ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WSTOPPED | os.WNOHANG):
                if ended.si_code != os.CLD_STOPPED:
                    self._on_child_ended(ended.si_pid, cleanly=ended.si_code == os.CLD_EXITED and not ended.si_status)
                elif ended.si_pid in self._children:
                    # Without root a job can stop its own shepherd, and could then never be cancelled.
                    processes.send([ended.si_pid], signal.SIGCONT)
        except ChildProcessError:
            return False
        return True

    def _on_child_ended(self, pid: int, cleanly: bool) -> None:
        if step := self._children.pop(pid, None):
            if not cleanly:
                processes.kill_descendants(sparing=self._children)
            step.on_shepherd_reaped()
