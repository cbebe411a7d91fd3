"""The keeper's main loop: connections from the agent, and children that end."""

import os
import signal
import socket
import time
from contextlib import suppress
from functools import partial

from stoker_agent.keeper import errands, processes
from stoker_agent.keeper.attachment import Attachment
from stoker_agent.keeper.crew import Crew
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
# A step that nobody attaches to is confirmed this late. One that is over by then wakes the agent only once.
_CONFIRM_SECONDS = 0.02


class Keeper:
    def __init__(self, listener: socket.socket, path: str) -> None:
        self._listener = listener
        self._path = path
        self._loop = Loop()
        self._steps: dict[str, KeptStep] = {}
        # Any child but these two kinds is an orphan of a killed shepherd.
        self._crew = Crew(self._loop)
        self._errands: set[int] = set()
        self._agent: Connection | None = None
        self._unconfirmed: dict[str, Status] = {}
        self._confirm_at = 0.0
        self._quitting = False
        self._child_ended = processes.adopt_orphans(b"stoker-keeper")
        listener.setblocking(False)
        self._loop.watch(listener.fileno(), self._accept)
        self._loop.watch(self._child_ended, self._reap)

    def serve(self) -> None:
        while not self._quitting:
            if self._unconfirmed:
                self._loop.turn(max(0, self._confirm_at - time.monotonic()))
                for status in list(self._unconfirmed.values()) if time.monotonic() >= self._confirm_at else ():
                    self._report(status)
            elif not self._loop.turn(_IDLE_CHECK_SECONDS):
                self._crew.dismiss_spare()
                self._quitting = self._is_unreachable()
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
            self._errands.add(pid)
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
                self._confirm(step.status)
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
        step = self._steps[key] = KeptStep(self._loop, self._crew, key, ranks, streamed, self._report)
        return step

    def _confirm(self, status: Status) -> None:
        if status.outcome:
            return
        if status.streamed:
            self._report(status)
            return
        if not self._unconfirmed:
            self._confirm_at = time.monotonic() + _CONFIRM_SECONDS
        self._unconfirmed[status.key] = status

    def _report(self, status: Status) -> None:
        self._unconfirmed.pop(status.key, None)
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
                elif ended.si_pid in self._crew.by_pid or ended.si_pid in self._errands:
                    # Without root a job can stop its own shepherd, and could then never be cancelled.
                    processes.send([ended.si_pid], signal.SIGCONT)
        except ChildProcessError:
            return False
        return True

    def _on_child_ended(self, pid: int, cleanly: bool) -> None:
        self._errands.discard(pid)
        if shepherd := self._crew.by_pid.get(pid):
            if not cleanly:
                processes.kill_descendants(sparing=self._errands.union(self._crew.by_pid))
            self._crew.on_reaped(shepherd)
