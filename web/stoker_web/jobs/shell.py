"""A shell in a job, with a terminal. It outlasts a restart of the node's agent."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

import grpc

from stoker.channels import error_of
from stoker.client import Cluster
from stoker.client.entrance import Entrance
from stoker.errors import StokerError
from stoker.exits import shell_status
from stoker_protos.controller_pb2 import Route
from stoker_protos.job_pb2 import StepSpec
from stoker_protos.tasks_pb2 import ShellRequest, StepInput, StepOutput

Show = Callable[[bytes], Awaitable[None]]

_ENVIRONMENT = (b"TERM=xterm-256color", b"COLORTERM=truecolor")
_MOST_TYPED_AHEAD = 4 << 20
_PAUSE_SECONDS = 1
# The agent has gone, or the permit is old. Whether the user is still welcome shows when they ask for another.
_PASSING = {grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.CANCELLED}


class Shell:
    """It may be typed into before it runs."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster.patient()
        self._size = StepSpec.Terminal(rows=24, columns=80)
        # What the node has yet to say that it has taken, and how much came before that.
        self._typed, self._taken = b"", 0
        self._shown = 0
        self._status = 0
        self._is_stopping = self._is_finished = False
        self._news, self.ended = asyncio.Event(), asyncio.Event()

    def type(self, data: bytes) -> None:
        if len(self._typed) < _MOST_TYPED_AHEAD:
            self._typed += data
            self._news.set()

    def resize(self, rows: int, columns: int) -> None:
        self._size = StepSpec.Terminal(rows=rows, columns=columns)
        self._news.set()

    def stop(self) -> None:
        self._is_stopping = True
        self._news.set()

    async def run(self, entrance: Entrance, show: Show, *, no_mounts: bool = False) -> int:
        """Returns its exit status. The node holds further output back while `show` is at work."""
        route = entrance.route
        request = ShellRequest(permit=route.permit, terminal=self._size, environment=_ENVIRONMENT, no_mounts=no_mounts)
        try:
            step_id = (await self._cluster.tasks(route).OpenShell(request)).step_id
        except grpc.aio.AioRpcError as failure:
            raise StokerError(f"cannot enter the job on {route.node}: {error_of(failure)}") from None
        while not self._is_finished:
            try:
                await self._attach(entrance.route, step_id, show)
            except grpc.aio.AioRpcError as failure:
                if failure.code() not in _PASSING and not self._is_finished:
                    raise error_of(failure) from None
            if not self._is_finished:
                await asyncio.sleep(_PAUSE_SECONDS)
                entrance = await entrance.renewed(self._cluster)
        if entrance.may_leave_uploads and not no_mounts:
            await entrance.await_uploads(self._cluster, step_id)
        return self._status

    async def _attach(self, route: Route, step_id: int, show: Show) -> None:
        stream = self._cluster.tasks(route).Attach()
        opening = StepInput.Open(permit=route.permit, step_id=step_id, offset=self._shown)
        sender = asyncio.create_task(self._send(stream, opening))
        try:
            async for output in stream:
                if data := b"".join(event.stdout + event.stderr for event in output.events):
                    await show(data)
                self._note(output)
        finally:
            sender.cancel()
            stream.cancel()

    def _note(self, output: StepOutput) -> None:
        for event in output.events:
            if event.HasField("exit"):
                self._status = shell_status(event.exit)
        if output.stdin_offset > self._taken:
            self._typed, self._taken = self._typed[output.stdin_offset - self._taken :], output.stdin_offset
        self._shown, self._is_finished = output.offset, output.finished
        self._news.set()
        if output.finished:
            self.ended.set()

    async def _send(self, stream: "grpc.aio.StreamStreamCall[StepInput, StepOutput]", opening: StepInput.Open) -> None:
        # The reader hears of a broken stream too, and with its cause.
        with suppress(grpc.aio.AioRpcError, asyncio.InvalidStateError):
            await stream.write(StepInput(open=opening))
            sent_up_to = self._taken
            told: list[StepInput] = []
            while True:
                self._news.clear()
                is_last, orders = self._is_finished, self._standing_orders()
                for order in (order for order in orders if order not in told):
                    await stream.write(order)
                told = orders
                if is_last:
                    return await stream.done_writing()
                sent_up_to = max(sent_up_to, self._taken)
                if data := self._typed[sent_up_to - self._taken :]:
                    await stream.write(StepInput(stdin=StepInput.Stdin(offset=sent_up_to, data=data)))
                    sent_up_to += len(data)
                await self._news.wait()

    def _standing_orders(self) -> list[StepInput]:
        stop = [StepInput(stop=StepInput.Stop(at_once=True))] if self._is_stopping else []
        return [StepInput(written=self._shown), StepInput(resize=self._size), *stop]
