"""What stands in for gRPC between an agent and the controller.

As with TCP, a stream keeps its order. It loses messages by breaking, which each end learns of in its own time.
"""

import asyncio
from collections import deque

import grpc

# How long keep-alive takes to give up on a silent peer.
KEEPALIVE_SECONDS = (20, 40)


class Pipe:
    """One direction of a stream."""

    def __init__(self, world, reader):
        self.on_end = None
        self._world, self._reader = world, reader
        self._arrived = deque()
        self._waiter = None
        self._last_arrival = 0
        self._is_open, self._has_ended = True, False

    def write(self, message, not_before=0):
        if self._is_open:
            self._last_arrival = max(self._last_arrival, not_before, self._world.now + self._world.faults.latency())
            self._world.outside.call_at(self._last_arrival, self._arrive, message)

    def close(self, notice_seconds=0):
        """What has been written still arrives."""
        if self._is_open:
            self._is_open = False
            self._world.outside.call_at(max(self._last_arrival, self._world.now) + notice_seconds, self._end)

    def cut(self, notice_seconds):
        """What has not arrived by the time that the reader notices is lost."""
        self._is_open = False
        self._world.outside.call_later(notice_seconds, self._end)

    def __aiter__(self):
        return self

    async def __anext__(self):
        while not self._arrived:
            if self._has_ended:
                raise StopAsyncIteration
            self._waiter = self._reader.create_future()
            await self._waiter
        return self._arrived.popleft()

    def _arrive(self, message):
        if not self._has_ended:
            self._arrived.append(message)
            self._wake()

    def _end(self):
        if not self._has_ended:
            self._has_ended = True
            self._wake()
            if self.on_end:
                self._reader.call_soon(self.on_end)

    def _wake(self):
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)


class Stream:
    """To the agent it is a gRPC call."""

    def __init__(self, world, machine):
        self.machine = machine
        self._world = world
        self._agent, self._controller = machine.process, world.controller.process
        self.reports, self.orders = Pipe(world, self._controller), Pipe(world, self._agent)

    async def write(self, reports):
        if self._agent.is_alive:
            self._send(self.reports, reports, "reports")

    def answer(self, orders):
        if self._controller.is_alive:
            self._send(self.orders, orders, "orders")

    def cancel(self):
        self.reports.close(self._silence())

    def hang_up(self):
        self.orders.close(self._silence())

    def cut(self, silently=False):
        chance = self._world.chance
        for pipe in (self.reports, self.orders):
            is_slow = silently or chance.random() < 0.2
            pipe.cut(chance.uniform(*KEEPALIVE_SECONDS) if is_slow else self._world.faults.latency())

    async def __aiter__(self):
        async for orders in self.orders:
            yield orders
        raise grpc.aio.AioRpcError(grpc.StatusCode.UNAVAILABLE, grpc.aio.Metadata(), grpc.aio.Metadata())

    def _silence(self):
        return min(max(0, self.machine.cut_off_until - self._world.now), KEEPALIVE_SECONDS[1])

    def _send(self, pipe, original, field):
        world, name = self._world, self.machine.name
        if world.faults.strikes("broken stream"):
            world.clock.note(name, "loses its stream, and with it", original)
            self.cut()
            return
        message = type(original).FromString(original.SerializeToString())
        if world.faults.strikes("repetition"):
            message.ClearField(field)
            getattr(message, field).extend(item for item in getattr(original, field) for _ in range(2))
        world.clock.note(name, "sends" if pipe is self.reports else "is sent", message)
        pipe.write(message, not_before=self.machine.cut_off_until)


class Channel:
    """To the agent it is a gRPC channel, and the stub on it."""

    def __init__(self, world, machine):
        self._world, self._machine = world, machine

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        pass

    async def channel_ready(self):
        world, machine = self._world, self._machine
        while not world.controller.is_up or machine.cut_off_until > world.now:
            wait = max(machine.cut_off_until, world.controller.away_until, world.now) - world.now
            await asyncio.sleep(wait + world.chance.uniform(0.01, 1))

    def Connect(self):
        stream = self._machine.stream = Stream(self._world, self._machine)
        self._world.controller.accept(stream)
        return stream
