"""Following a step from the caller's side until all its tasks have ended."""

import asyncio
import signal
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Self

from stoker.errors import StokerError
from stoker.exits import shell_status
from stoker_cli.background import all_of, in_background
from stoker_cli.invocation import STDIN, Invocation
from stoker_cli.progress import Piece, Progress
from stoker_cli.steps.fences import Fences
from stoker_cli.steps.link import Link, Session
from stoker_cli.steps.output import Display, failure_reports, name_tasks
from stoker_cli.steps.stdin import StdinFeed
from stoker_protos.controller_pb2 import Route
from stoker_protos.job_pb2 import Attempt, Step, StepSpec
from stoker_protos.tasks_pb2 import StepOutput

TASK_FAILURE = "DUE TO TASK FAILURE"
NODE_FAILURE = "DUE TO NODE FAILURE"
# How long a command that is leaving spends on killing its step. A node ends a forsaken one by itself, but later.
PARTING_SECONDS = 3.0


@dataclass(frozen=True)
class Target:
    attempt: Attempt
    step_id: int
    # The tasks on each of the step's nodes.
    ranks: Mapping[str, Sequence[int]]
    routes: Sequence[Route]

    @classmethod
    def of(cls, step: Step, routes: Sequence[Route]) -> Self:
        return cls(step.attempt, step.id, {share.node: share.ranks for share in step.layout}, routes)

    @property
    def name(self) -> str:
        return f"StepId={self.attempt.job_id}.{self.step_id}"

    @property
    def tasks(self) -> int:
        return sum(map(len, self.ranks.values()))

    def nodes_with(self, rank: int | None) -> list[str]:
        """The node of that rank, or all of them for no rank."""
        return [node for node, ranks in self.ranks.items() if rank is None or rank in ranks]


@dataclass(frozen=True)
class Manner:
    """How to follow a step."""

    display: Display = field(default_factory=Display)
    stdin: int = STDIN
    stdin_nodes: Sequence[str] = ()
    # The caller's terminal is passed through to the step's.
    raw_terminal: bool = False
    # Watch a step that is another command's: neither hold its output back nor ever stop it.
    observe: bool = False
    report_failures: bool = True
    kill_on_bad_exit: bool = False
    # Kill the other tasks this long after the first has ended; 0 for never.
    straggler_seconds: int = 0


async def terminal_of(call: Invocation) -> StepSpec.Terminal:
    rows, columns = await call.terminal_size()
    return StepSpec.Terminal(rows=rows, columns=columns)


class Attachment:
    def __init__(self, call: Invocation, progress: Progress, target: Target, manner: Manner) -> None:
        self.target = target
        self._call = call
        self._progress = progress
        self._step = progress.step
        self._manner = manner
        self._stdin = StdinFeed(call, progress, manner.stdin, manner.stdin_nodes)
        self._fences = Fences(progress, target.ranks)
        self._session = Session(
            call.cluster, target.attempt, target.step_id, manner.observe, self._step, self._stdin, self._fences
        )
        self._links = [Link(self._session, route) for route in target.routes if route.node in target.ranks]
        self._first_exit = asyncio.Event()
        self._leaving = False

    async def run(self) -> int:
        """Returns the highest shell status among the tasks. If the caller goes first, its step goes with it."""
        chores = [self._stdin.pump(self._wake)] if self._manner.stdin_nodes else []
        if self._manner.straggler_seconds:
            chores.append(self._kill_stragglers())
        try:
            async with self._terminal(), in_background(*chores):
                await all_of(*map(self._follow, self._links))
        except BrokenPipeError:
            await self.leave()
            return 128 + signal.SIGPIPE
        except BaseException:
            await self.leave()
            raise
        return self._step.status

    def send_signal(self, number: int) -> None:
        for link in self._links:
            link.send_signal(number)

    def stop(self, *, at_once: bool = False, notice: str = "") -> None:
        """TERM, and KILL after the cluster's grace; or KILL at once. The first reason given is the one logged."""
        if not self._step.stopping:
            self._step.stopping, self._step.notice = True, notice
        self._step.killing |= at_once
        self._wake()

    async def resize(self) -> None:
        if self._manner.raw_terminal:
            self._session.terminal = await terminal_of(self._call)
            self._wake()

    def task_states(self) -> list[str]:
        ended = {rank for link in self._links for rank in link.progress.ended_ranks}
        running = {rank for ranks in self.target.ranks.values() for rank in ranks} - ended
        states = {"running": running, "exited": ended}
        return [f"{self.target.name} {name_tasks(ranks)}: {state}" for state, ranks in states.items() if ranks]

    async def say(self, *messages: str) -> None:
        await self._write([self._note(message) for message in messages])

    async def leave(self) -> None:
        """Kill the step and discard what it has left to say, which frees its spools."""
        if self._manner.observe:
            return
        self._leaving = True
        self.stop(at_once=True)
        with suppress(TimeoutError):
            async with asyncio.timeout(PARTING_SECONDS):
                await all_of(*map(self._follow, self._links))

    @asynccontextmanager
    async def _terminal(self) -> AsyncIterator[None]:
        if not self._manner.raw_terminal:
            yield
            return
        await self._call.set_raw(True)
        yield
        with suppress(OSError):  # The terminal has hung up.
            await self._call.set_raw(False)

    async def _follow(self, link: Link) -> None:
        if link.progress.ended_ranks:
            self._first_exit.set()
        try:
            await link.follow(self._deliver)
        except StokerError as loss:
            link.progress.finished = True
            self._step.status = max(self._step.status, 1)
            if not self._manner.observe:
                self.stop(notice=NODE_FAILURE)
            await self.say(f"error: {link.node}: {name_tasks(self.target.ranks[link.node])}: {loss}")
        self._stdin.drop(link.node)

    async def _deliver(self, link: Link, output: StepOutput) -> None:
        if not self._manner.observe:
            self._stdin.acknowledge(link.node, output.stdin_offset)
            if not self._leaving and await self._fences.take(link.node, output):
                self._wake()
        if output.offset > link.progress.offset or output.events or output.finished:
            link.progress.offset, link.progress.finished = output.offset, output.finished
            reports = self._take_endings(link, output)
            await self._write([*self._manner.display.pieces(output.events), *map(self._note, reports)])

    def _take_endings(self, link: Link, output: StepOutput) -> list[str]:
        """Record the exits and aborts, act on them, and return what there is to say."""
        exits = [event for event in output.events if event.HasField("exit")]
        aborts = [event for event in output.events if event.HasField("abort")]
        for event in exits:
            link.progress.ended_ranks.append(event.rank)
            self._step.status = max(self._step.status, shell_status(event.exit))
            self._first_exit.set()
        reports = [f"error: {link.node}: task {event.rank}: MPI_Abort with code {event.abort}" for event in aborts]
        if self._manner.report_failures:
            reports += [f"error: {report}" for report in failure_reports(link.node, exits)]
        if aborts and not self._manner.observe:
            self.stop(at_once=True, notice=TASK_FAILURE)
        elif self._manner.kill_on_bad_exit and self._step.status and not self._step.stopping:
            self.stop(notice=TASK_FAILURE)
            reports.append(f"Terminating {self.target.name}")
        return reports

    async def _kill_stragglers(self) -> None:
        await self._first_exit.wait()
        await asyncio.sleep(self._manner.straggler_seconds)
        self.stop(at_once=True, notice="DUE TO --wait")
        waited = f"First task exited {self._manner.straggler_seconds}s ago"
        await self.say(waited, *self.task_states(), f"Terminating {self.target.name}")

    async def _write(self, pieces: Sequence[Piece]) -> None:
        if self._leaving:
            return
        try:
            await self._progress.write(pieces)
        except BrokenPipeError:
            raise
        except OSError as failure:
            # A full disk must not end a week of training, just as it would not without srun.
            with suppress(OSError):
                message = f"error: cannot write the tasks' output, and drop it while that lasts: {failure.strerror}"
                await self._progress.reach("write failed", [self._note(message)])

    def _note(self, message: str) -> Piece:
        return self._progress.note(message, "\r\n" if self._manner.raw_terminal else "\n")

    def _wake(self) -> None:
        for link in self._links:
            link.wake()
