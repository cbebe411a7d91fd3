"""One node's Attach stream, opened again for as long as the node may come back."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass

import grpc

from stoker.channels import error_of
from stoker.client import Cluster
from stoker.errors import Unavailable
from stoker_cli.progress import StepProgress
from stoker_cli.steps.fences import Fences
from stoker_cli.steps.stdin import StdinFeed
from stoker_protos.controller_pb2 import AccessRequest, JobSelector, Route
from stoker_protos.job_pb2 import Attempt, StepSpec
from stoker_protos.tasks_pb2 import StepInput, StepOutput

FIRST_PAUSE_SECONDS = 0.05
LONGEST_PAUSE_SECONDS = 1.0
# How long to wait for the controller to give a new route, before trying the old one again.
ROUTE_SECONDS = 5.0

# An agent that dies may leave any of these behind; an old permit gives UNAUTHENTICATED.
_PASSING = {
    grpc.StatusCode.UNAVAILABLE,
    grpc.StatusCode.UNAUTHENTICATED,
    grpc.StatusCode.CANCELLED,
    grpc.StatusCode.UNKNOWN,
    grpc.StatusCode.INTERNAL,
}


@dataclass
class Session:
    """What the links of one attachment share. They send whatever of it their node has not had."""

    cluster: Cluster
    attempt: Attempt
    step_id: int
    observe: bool
    progress: StepProgress
    stdin: StdinFeed
    fences: Fences
    terminal: StepSpec.Terminal | None = None


class Link:
    def __init__(self, session: Session, route: Route) -> None:
        self.node = route.node
        self.progress = session.progress.nodes[route.node]
        self._session = session
        self._route = route
        self._written = self.progress.offset
        self._drained = False
        self._signals: deque[int] = deque()
        self._news = asyncio.Event()

    def wake(self) -> None:
        """Something in the session has changed."""
        self._news.set()

    def send_signal(self, number: int) -> None:
        self._signals.append(number)
        self.wake()

    async def follow(self, deliver: Callable[["Link", StepOutput], Awaitable[None]]) -> None:
        """Deliver the node's output to its end. Raises `StokerError` if the node's tasks are lost."""
        pause = FIRST_PAUSE_SECONDS
        while not self.progress.finished:
            offset = self.progress.offset
            try:
                await self._attach(deliver)
            except grpc.aio.AioRpcError as failure:
                if failure.code() not in _PASSING and not self.progress.finished:
                    raise error_of(failure) from None
            if not self.progress.finished:
                pause = FIRST_PAUSE_SECONDS if self.progress.offset > offset else min(2 * pause, LONGEST_PAUSE_SECONDS)
                await asyncio.sleep(pause)
                await self._renew_route()

    async def _attach(self, deliver: Callable[["Link", StepOutput], Awaitable[None]]) -> None:
        stream = self._session.cluster.tasks(self._route).Attach()
        sender = asyncio.create_task(self._send(stream))
        try:
            async for output in stream:
                await deliver(self, output)
                self._written, self._drained = self.progress.offset, self.progress.finished
                self.wake()
        finally:
            sender.cancel()
            stream.cancel()

    async def _send(self, stream: "grpc.aio.StreamStreamCall[StepInput, StepOutput]") -> None:
        # The reader hears of a broken stream too, and with its cause.
        with suppress(grpc.aio.AioRpcError, asyncio.InvalidStateError):
            async for message in self._messages():
                await stream.write(message)
            await stream.done_writing()

    async def _messages(self) -> AsyncIterator[StepInput]:
        """All that a new stream must carry. Only signals are not safe to repeat, and only they are sent once."""
        session = self._session
        session.stdin.rewind(self.node)
        yield StepInput(
            open=StepInput.Open(
                permit=self._route.permit, step_id=session.step_id, offset=self.progress.offset, observe=session.observe
            )
        )
        sent = {"written": StepInput(written=0)}
        while True:
            self._news.clear()
            is_last = self._drained
            while self._signals:
                yield StepInput(signal=self._signals.popleft())
            for kind, message in self._standing_orders().items():
                if sent.get(kind) != message:
                    sent[kind] = message
                    yield message
            if is_last:
                return
            if stdin := session.stdin.next_for(self.node):
                yield StepInput(stdin=stdin)
                if session.observe:
                    session.stdin.acknowledge(self.node, stdin.offset + len(stdin.data))
            else:
                await self._news.wait()

    def _standing_orders(self) -> dict[str, StepInput]:
        session, step = self._session, self._session.progress
        orders = {}
        if not session.observe:
            orders["written"] = StepInput(written=self._written)
        if step.stopping:
            orders["stop"] = StepInput(stop=StepInput.Stop(at_once=step.killing, notice=step.notice))
        if session.terminal is not None:
            orders["resize"] = StepInput(resize=session.terminal)
        if session.fences.answer is not None:
            orders["fence"] = StepInput(fence=session.fences.answer)
        return orders

    async def _renew_route(self) -> None:
        """A restarted agent has a new port, and a permit lasts only minutes."""
        attempt = self._session.attempt
        request = AccessRequest(job=JobSelector(job_id=attempt.job_id), attempt=attempt.number)
        with suppress(TimeoutError):
            async with asyncio.timeout(ROUTE_SECONDS):
                access = await self._session.cluster.patient().access_job(request)
            route = next((route for route in access.routes if route.node == self.node), None)
            if route is None or not route.reachable:
                raise Unavailable("Node failure")
            self._route = route
