"""Following a step from the caller's side until all its tasks have ended."""

import asyncio
import signal
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Self

from stoker.errors import StokerError
from stoker.exits import shell_status
from stoker.jobs import BATCH_STEP
from stoker_cli.background import all_of, in_background
from stoker_cli.invocation import STDIN, Invocation
from stoker_cli.progress import Piece, Progress
from stoker_cli.steps.fences import Fences
from stoker_cli.steps.link import Link, Session
from stoker_cli.steps.lookup import cancel_step
from stoker_cli.steps.output import Display, describe_exit, name_tasks
from stoker_cli.steps.pulling import show_pulls
from stoker_cli.steps.stdin import StdinFeed
from stoker_protos.controller_pb2 import Route
from stoker_protos.job_pb2 import Attempt, Step, StepSpec
from stoker_protos.tasks_pb2 import StepOutput, TaskEvent

TASK_FAILURE = "DUE TO TASK FAILURE"
NODE_FAILURE = "DUE TO NODE FAILURE"
# How long a command that is leaving spends on killing its step. A node ends a forsaken one by itself, but later.
PARTING_SECONDS = 2.5
CONTROLLER_SECONDS = 1.5
# Tasks that fail alike within this time share one line, so that a thousand of them do not bury the cause.
GATHERING_SECONDS = 0.5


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
    def is_shell(self) -> bool:
        """Only its node knows of a shell."""
        return self.step_id < BATCH_STEP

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
    kill_on_bad_exit: bool = False
    # Kill the other tasks this long after the first has ended; 0 for never.
    straggler_seconds: int = 0
    # The step may have to wait for an image, and takes no input until it has begun.
    awaits_image: bool = False
    shows_pulls: bool = False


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
        self._failed = asyncio.Event()
        self._leaving = False
        self._unheard = {link.node for link in self._links if not link.progress.finished}
        self._begun = asyncio.Event()
        self._a_node_finished = asyncio.Event()

    async def run(self, at_the_end: Callable[[], Awaitable[None]] | None = None) -> int:
        """Returns the highest shell status among the tasks. If the caller goes first, its step goes with it.

        `at_the_end` runs while the nodes are being told that their last output has been written.
        """
        chores = [self._report_failures()]
        if self._manner.stdin_nodes:
            chores.append(self._stdin.pump(self._wake))
        if self._manner.straggler_seconds:
            chores.append(self._kill_stragglers())
        if self._manner.shows_pulls:
            chores.append(self._show_pulls())
        try:
            async with self._terminal(), in_background(*chores):
                await all_of(*map(self._follow, self._links), self._once_over(at_the_end))
                await self._progress.flush()
        except BrokenPipeError:
            await self.leave()
            if at_the_end:
                await at_the_end()
            return 128 + signal.SIGPIPE
        except BaseException:
            await self.leave()
            raise
        return self._step.status

    @property
    def shows_pull(self) -> bool:
        return self._progress.shows_status

    def send_signal(self, number: int) -> None:
        for link in self._links:
            link.send_signal(number)

    def stop(self, *, at_once: bool = False, notice: str = "") -> None:
        """TERM, and KILL after the cluster's grace; or KILL at once. The first reason given is the one logged."""
        if not self._step.stopping:
            self._step.stopping, self._step.notice = True, notice
        self._step.killing |= at_once
        self._wake()

    async def cancel(self) -> bool:
        """Kill the step as scancel would, so that it is recorded as cancelled. Returns whether that was news.

        A job that is being cancelled sends TERM to its sruns too, and to what they write to. The
        controller then refuses, and the tasks keep the grace period in which to save their work.
        """
        try:
            async with asyncio.timeout(CONTROLLER_SECONDS):
                return await cancel_step(self._call.cluster, self.target.attempt, self.target.step_id)
        except (TimeoutError, StokerError):
            self.stop()
            return True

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
        """Whatever failures there have been are told first."""
        if notes := [*self._failure_reports(self._links), *messages]:
            await self._write(map(self._note, notes))

    async def leave(self) -> None:
        """Kill the step and discard what it has left to say, which frees its spools."""
        if self._manner.observe or all(link.progress.finished for link in self._links):
            return
        self._leaving = True
        with suppress(TimeoutError):
            async with asyncio.timeout(PARTING_SECONDS):
                if self.target.is_shell:
                    self.stop(at_once=True)
                else:
                    await self.cancel()
                await all_of(*map(self._follow, self._links))

    @asynccontextmanager
    async def _terminal(self) -> AsyncIterator[None]:
        if not self._manner.awaits_image:
            await self._begin()
        try:
            yield
        finally:
            with suppress(OSError):  # The terminal has hung up.
                await self._progress.end_status()
        if self._manner.raw_terminal:
            with suppress(OSError):
                await self._call.set_raw(False)

    async def _begin(self) -> None:
        """Until now the terminal was left as it is, so that Ctrl-C could end the wait for an image."""
        if not self._begun.is_set():
            self._begun.set()
            await self._progress.end_status()
            if self._manner.raw_terminal:
                await self._call.set_raw(True)

    async def _show_pulls(self) -> None:
        async with in_background(show_pulls(self._call, self._progress, self.target.attempt.job_id)):
            await self._begun.wait()

    async def _once_over(self, act: Callable[[], Awaitable[None]] | None) -> None:
        while act and not all(link.progress.finished for link in self._links):
            await self._a_node_finished.wait()
            self._a_node_finished.clear()
        if act:
            await act()

    async def _follow(self, link: Link) -> None:
        if link.progress.ended_ranks:
            self._first_exit.set()
            self._failed.set()
        try:
            await link.follow(self._deliver)
        except StokerError as loss:
            link.progress.finished = True
            self._step.status = max(self._step.status, 1)
            if not self._manner.observe:
                self.stop(notice=NODE_FAILURE)
            await self.say(f"error: {link.node}: {name_tasks(self.target.ranks[link.node])}: {loss}")
        self._a_node_finished.set()
        self._stdin.drop(link.node)

    async def _deliver(self, link: Link, output: StepOutput) -> None:
        self._unheard.discard(link.node)
        if (output.events or not self._unheard) and not self._leaving:
            await self._begin()
        if not self._manner.observe:
            self._stdin.acknowledge(link.node, output.stdin_offset)
            if not self._leaving and await self._fences.take(link.node, output):
                self._wake()
        if output.offset > link.progress.offset or output.events or output.finished:
            link.progress.offset, link.progress.finished = output.offset, output.finished
            if output.finished:
                self._a_node_finished.set()
            notes = self._take_endings(link, output)
            if notes or output.finished:
                notes[:0] = self._failure_reports([link])
            await self._write([*self._manner.display.pieces(output.events), *map(self._note, notes)])

    def _take_endings(self, link: Link, output: StepOutput) -> list[str]:
        """Record the exits and aborts, act on them, and return what must be said at once."""
        notes = []
        for event in output.events:
            if event.HasField("exit"):
                self._record_exit(link, event)
            elif event.HasField("abort") and not self._manner.observe:
                self.stop(at_once=True, notice=TASK_FAILURE)
                notes.append(f"error: {link.node}: task {event.rank}: MPI_Abort with code {event.abort}")
        if self._manner.kill_on_bad_exit and self._step.status and not self._step.stopping:
            self.stop(notice=TASK_FAILURE)
            notes.append(f"Terminating {self.target.name}")
        return notes

    def _record_exit(self, link: Link, event: TaskEvent) -> None:
        status = shell_status(event.exit)
        link.progress.ended_ranks.append(event.rank)
        self._step.status = max(self._step.status, status)
        self._first_exit.set()
        if status and not self.target.is_shell:
            link.progress.failures.setdefault(describe_exit(event.exit), []).append(event.rank)
            self._failed.set()

    def _failure_reports(self, links: Iterable[Link]) -> Iterator[str]:
        for link in links:
            failures, link.progress.failures = link.progress.failures, {}
            for how, ranks in failures.items():
                yield f"error: {link.node}: {name_tasks(ranks)}: {how}"

    async def _report_failures(self) -> None:
        while True:
            await self._failed.wait()
            await asyncio.sleep(GATHERING_SECONDS)
            self._failed.clear()
            await self.say()

    async def _kill_stragglers(self) -> None:
        await self._first_exit.wait()
        await asyncio.sleep(self._manner.straggler_seconds)
        self.stop(at_once=True, notice="DUE TO --wait")
        waited = f"First task exited {self._manner.straggler_seconds}s ago"
        await self.say(waited, *self.task_states(), f"Terminating {self.target.name}")

    async def _write(self, pieces: Iterable[Piece]) -> None:
        if not self._leaving:
            await self._progress.write(pieces)

    def _note(self, message: str) -> Piece:
        return self._progress.note(message, "\r\n" if self._manner.raw_terminal else "\n")

    def _wake(self) -> None:
        for link in self._links:
            link.wake()
