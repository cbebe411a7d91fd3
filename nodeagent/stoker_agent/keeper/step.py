"""What the keeper holds of one step: its shepherd, its streams, and how it ended."""

import os
import time
import tty
from collections.abc import Callable
from functools import partial
from signal import NSIG, SIGKILL

from stoker_agent.keeper import copies, streams
from stoker_agent.keeper.crew import Crew, Shepherd
from stoker_agent.keeper.loop import Callback, Connection, Loop
from stoker_agent.keeper.pmi import PmiServer
from stoker_agent.keeper.protocol import (
    Abort,
    Announce,
    Ending,
    EventKind,
    Launch,
    LogBegins,
    LogTail,
    Message,
    Outcome,
    Signal,
    Status,
    Stop,
    Task,
    TaskExited,
    TaskFailed,
)
from stoker_agent.keeper.remains import Remains
from stoker_agent.keeper.spool import Spool
from stoker_agent.keeper.task import ERROR_PREFIX, TaskEnds


class KeptStep:
    def __init__(
        self, loop: Loop, crew: Crew, key: str, ranks: list[int], streamed: bool, report: Callable[[Status], None]
    ) -> None:
        self.status = Status(key, shepherd=0, streamed=streamed)
        self.spool = Spool()
        self.feed = streams.Feed()
        self.pmi: PmiServer | None = None
        # Each attached connection, with what tells it that there is news.
        self.readers: dict[Connection, Callback] = {}
        self._loop = loop
        self._crew = crew
        self._report = report
        self._ranks = ranks
        self._exits: dict[int, list[int]] = {}
        self._outlets: dict[int, list[streams.Outlet]] = {rank: [] for rank in ranks}
        self._flowing = True
        self._launch: Launch | None = None
        self._shepherd: Shepherd | None = None
        self._remains: Remains | None = None
        self._launch_error = ""
        self._stopping = False
        self._announced = False
        self._copies: dict[int, list[str]] = {}
        self._owner = 0

    def launch(self, launch: Launch) -> None:
        self._launch = launch
        self._remains = Remains(launch) if launch.explained else None
        self.status.note = launch.note
        self._copies = {task.rank: task.copies for task in launch.tasks if task.copies}
        self._owner = launch.account.uid
        if launch.pmi:
            self.pmi = PmiServer(self._loop, launch.pmi, self._ranks, self._wake_readers, self._on_mpi_abort)
        ends = [TaskEnds() for _ in launch.tasks]
        try:
            for task, its_ends in zip(launch.tasks, ends, strict=True):
                self._connect(launch, task, its_ends)
            self._find_shepherd(launch, ends)
        except OSError as error:
            self.abort(Abort(launch.key, self._ranks, launch.streamed, f"cannot start the tasks: {error.strerror}"))
        finally:
            for descriptor in set[int]().union(*(its_ends.descriptors() for its_ends in ends)):
                os.close(descriptor)

    def abort(self, order: Abort) -> None:
        if order.cause:
            self._launch_error = order.cause
            self._spool_line(f"{ERROR_PREFIX}{order.cause}\n")
        self._finish(Outcome([], time.time()), code=0 if order.signal else 1, signal=order.signal)

    def signal(self, order: Signal) -> None:
        if self._shepherd and 0 < order.number < NSIG:
            self._shepherd.connection.send(order)

    def stop(self, order: Stop) -> None:
        if self._shepherd:
            self._stopping = True
            self._announce(order.notice)
            self._shepherd.connection.send(order)

    def discard_output(self, offset: int) -> None:
        self.spool.discard(offset)
        self._regulate()
        if self.status.outcome and not self.status.drained and self.spool.start == self.spool.end:
            self.status.drained = True
            self._report(self.status)

    def _on_shepherd_reaped(self) -> None:
        if self._shepherd:
            self._shepherd.connection.receive()
        if not self.status.outcome:
            self._finish(Outcome([], time.time()))
        elif self.status.outcome.lingers:
            self.status.outcome.lingers = False
            self._report(self.status)

    def _connect(self, launch: Launch, task: Task, ends: TaskEnds) -> None:
        """Make the task's pipes. Each descriptor has its owner at once, so a failure half way leaks none."""
        if self.pmi:
            ends.pmi = self.pmi.connect(task.rank)
        if task.terminal:
            ours, ends.stdin = os.openpty()
            ends.stdout = ends.stderr = ends.stdin
            self._add_outlet(task.rank, EventKind.STDOUT, ours, whole_lines=False)
            self.feed.inlets[task.rank] = streams.Inlet(self._loop, os.dup(ours), self._wake_readers)
            streams.resize(ours, task.terminal)
            return
        if not task.input:
            ends.stdin, ours = os.pipe()
            self.feed.inlets[task.rank] = streams.Inlet(self._loop, ours, self._wake_readers)
        if not task.output:
            ours, ends.stdout = os.openpty() if launch.unbuffered else os.pipe()
            self._add_outlet(task.rank, EventKind.STDOUT, ours, launch.whole_lines)
            if launch.unbuffered:
                tty.setraw(ends.stdout)
        # Even with a file for stderr, there must be a way to say that the file cannot be opened.
        if launch.streamed:
            ours, ends.stderr = os.pipe()
            self._add_outlet(task.rank, EventKind.STDERR, ours, launch.whole_lines)

    def _add_outlet(self, rank: int, kind: EventKind, descriptor: int, whole_lines: bool) -> None:
        deliver = partial(self._on_output, rank, kind)
        self._outlets[rank].append(streams.Outlet(self._loop, descriptor, whole_lines, deliver))

    def _on_output(self, rank: int, kind: EventKind, data: bytes) -> None:
        if paths := self._copies.get(rank):
            copies.append(paths[kind], self._owner, data)
        if self._remains:
            self._remains.on_output(rank, data)
        self._spool(rank, kind, 0, data)

    def _find_shepherd(self, launch: Launch, ends: list[TaskEnds]) -> None:
        shepherd = self._shepherd = self._crew.assign(launch, ends, self._hear_shepherd)
        shepherd.on_reaped = self._on_shepherd_reaped
        self.status.shepherd, self.status.spent_before = shepherd.pid, [shepherd.user_seconds, shepherd.system_seconds]

    def _hear_shepherd(self, message: Message, payload: bytes) -> None:
        match message:
            case TaskFailed(cause):
                self._launch_error = self._launch_error or cause
            case TaskExited(rank, code, number, at):
                self._record_exit(rank, code, number, at)
                if (code or number) and not (self._stopping or self.status.first_failure):
                    self.status.first_failure = [rank, code, number]
                    if len(self._exits) < len(self._ranks):
                        self._report(self.status)
                if (code or number) and self._launch and self._launch.kill_on_bad_exit and not self._stopping:
                    self.stop(Stop(self.status.key, at_once=False, notice="DUE TO TASK FAILURE"))
            case LogBegins() | LogTail() if self._remains:
                self._remains.on_log(message)
            case Announce(line):
                self._spool_line(line)
            case Outcome():
                self._finish(message)

    def _record_exit(self, rank: int, code: int, signal: int, at: float = 0) -> None:
        self._exits[rank] = [code, signal]
        if self._remains:
            self._remains.on_exit(Ending(rank, code, signal, at or time.time(), self._stopping))
        for outlet in self._outlets[rank]:
            outlet.drain()
        if inlet := self.feed.inlets.get(rank):
            inlet.close()
        if self.pmi:
            self.pmi.disconnect(rank)
        self._spool(rank, EventKind.KILLED if signal else EventKind.EXITED, signal or code)

    def _finish(self, outcome: Outcome, code: int = 0, signal: int = SIGKILL) -> None:
        """No process is left. Tasks that were not heard of end with `code` and `signal`."""
        for rank in self._ranks:
            for outlet in self._outlets[rank]:
                outlet.drain()
                outlet.close()
            if rank not in self._exits:
                self._record_exit(rank, code, signal)
        if self._shepherd and outcome.lingers:
            self._shepherd.connection.close()
        elif self._shepherd:
            self._crew.release(self._shepherd, outcome)
            self.status.shepherd = 0
        outcome.endings = self._remains.endings() if self._remains else []
        self._shepherd = self._launch = self._remains = None
        outcome.exits, outcome.launch_error = list(self._exits.values()), self._launch_error
        self.status.outcome = outcome
        self.status.drained = self.spool.start == self.spool.end
        self._report(self.status)
        self._wake_readers()

    def _announce(self, notice: str) -> None:
        launch = self._launch
        if self._announced or not (notice and launch and launch.title and self._shepherd):
            return
        if len(self._exits) == len(self._ranks):
            return
        self._announced = True
        line = f"{ERROR_PREFIX}*** {launch.title} CANCELLED AT {time.strftime('%Y-%m-%dT%H:%M:%S')} {notice} ***\n"
        if launch.tasks[0].error:
            self._shepherd.connection.send(Announce(line))
        else:
            self._spool_line(line)

    def _on_mpi_abort(self, rank: int, code: int) -> None:
        for outlet in self._outlets[rank]:
            outlet.drain()
        self._spool(rank, EventKind.ABORTED, code)

    def _spool_line(self, line: str) -> None:
        if self._launch and self._launch.tasks[0].terminal:
            # The reader's terminal is raw.
            line = line.replace("\n", "\r\n")
        if self._ranks:
            self._spool(self._ranks[0], EventKind.STDERR, 0, os.fsencode(line))

    def _spool(self, rank: int, kind: EventKind, number: int, data: bytes = b"") -> None:
        if self.status.streamed:
            self.spool.add(rank, kind, number, data)
            self._regulate()
            self._wake_readers()

    def _regulate(self) -> None:
        """While the spool is full the pipes are not read, and so the tasks wait."""
        if self._flowing == self.spool.full:
            self._flowing = not self._flowing
            for outlets in self._outlets.values():
                for outlet in outlets:
                    outlet.flow(self._flowing)

    def _wake_readers(self) -> None:
        for wake in self.readers.values():
            self._loop.defer(wake)
