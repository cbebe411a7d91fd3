"""Agents that run nothing. Each has a certificate and a connection of its own, and speaks the real protocol."""

import asyncio
import random
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress

import grpc

from stoker import __version__
from stoker.abridgement import unabridged
from stoker.channels import CONTROLLER_TLS_NAME, open_channel
from stoker.compatibility import PROTOCOL
from stoker.jobs import attempt_of
from stoker.trust import signing
from stoker.trust.authority import Authority
from stoker.trust.scope import Scope
from stoker_protos.cluster_pb2 import Inventory
from stoker_protos.job_pb2 import Attempt
from stoker_protos.node_pb2 import Hello, Order, Orders, Report, Reports
from stoker_protos.node_pb2_grpc import NodesStub

CPUS, GPUS = 64, 8
# As the real agent's.
_INVENTORY_SECONDS, _REDIAL_SECONDS = 10, 0.05
_HANDSHAKES_AT_ONCE = 200


class Fleet:
    """What the agents share, and what they have seen between them."""

    def __init__(self, authority: Authority, address: str, *, steps_end_at_once: bool) -> None:
        self.authority, self.address, self.steps_end_at_once = authority, address, steps_end_at_once
        key = signing.new_key()
        self.key, self.public_key = signing.key_pem(key), signing.public_pem(key)
        self.agents: dict[str, Agent] = {}
        # By the controller's epoch: those whose hello it has acknowledged.
        self.connected: defaultdict[int, set[Agent]] = defaultdict(set)
        self.jobs_gone = 0
        # These two keep the agents' own dialling from taking the cores that the controller is measured on.
        self.may_dial = asyncio.Event()
        self.handshakes = asyncio.Semaphore(_HANDSHAKES_AT_ONCE)
        self.on_step: Callable[[Agent, Order.StartStep], None] = lambda *_: None
        self._tasks: list[asyncio.Task[None]] = []

    def add(self, count: int) -> None:
        for _ in range(count):
            name = f"n{len(self.agents) + 1}"
            agent = self.agents[name] = Agent(self, name)
            self._tasks.append(asyncio.create_task(agent.stay_connected()))


class Agent:
    def __init__(self, fleet: Fleet, name: str) -> None:
        self._fleet, self.name = fleet, name
        self._certificate = fleet.authority.certify_node(fleet.public_key, Scope(name))
        self._inventory = _inventory(name)
        # By job id.
        self.attempts: dict[int, Attempt] = {}
        self.jobs_started = 0
        self._unsent: list[Report] = []
        self._unacknowledged: dict[int, list[Report]] = {}
        self._has_news = asyncio.Event()
        self._leaving: dict[int, asyncio.Future[None]] = {}

    def end_step(self, attempt: Attempt, step_id: int) -> None:
        self._report(Report(step_ended=Report.StepEnded(attempt=attempt, step_id=step_id, ended_at=time.time())))

    def gone(self, job_id: int) -> asyncio.Future[None]:
        """Done when its JobGone has been acknowledged. Whatever takes its place has come by then."""
        return self._leaving.setdefault(job_id, asyncio.get_running_loop().create_future())

    async def stay_connected(self) -> None:
        fleet = self._fleet
        authority = fleet.authority.certificate_pem
        channel = open_channel(fleet.address, CONTROLLER_TLS_NAME, authority, fleet.key, self._certificate)
        while True:
            await fleet.may_dial.wait()
            async with fleet.handshakes:
                await channel.channel_ready()
            call = NodesStub(channel).Connect()
            sender = asyncio.create_task(self._send(call))
            with suppress(grpc.aio.AioRpcError):
                async for orders in call:
                    self._obey(orders)
            sender.cancel()
            await asyncio.sleep(_REDIAL_SECONDS)

    async def _send(self, call: "grpc.aio.StreamStreamCall[Reports, Orders]") -> None:
        self._unsent[:0] = (report for reports in self._unacknowledged.values() for report in reports)
        self._unacknowledged.clear()
        hello: Hello | None = Hello(
            inventory=self._inventory,
            address=f"{self.name}:1",
            version=__version__,
            protocol=PROTOCOL,
            incarnation="first",
            active=self.attempts.values(),
        )
        sequence, inventory_at = 0, time.monotonic() + random.uniform(0, _INVENTORY_SECONDS)
        with suppress(grpc.aio.AioRpcError, asyncio.InvalidStateError):
            while True:
                sequence += 1
                reports, self._unsent = self._unsent, []
                self._unacknowledged[sequence] = reports
                self._has_news.clear()
                await call.write(Reports(sequence=sequence, hello=hello, reports=reports))
                hello = None
                try:
                    async with asyncio.timeout(inventory_at - time.monotonic()):
                        await self._has_news.wait()
                except TimeoutError:
                    inventory_at = time.monotonic() + _INVENTORY_SECONDS
                    self._inventory.load = random.random()
                    self._report(Report(inventory=self._inventory))

    def _obey(self, orders: Orders) -> None:
        for order in map(unabridged, orders.orders):
            if order.HasField("start_job"):
                attempt = self.attempts[order.start_job.job.id] = attempt_of(order.start_job.job)
                self.jobs_started += 1
                self._report(Report(job_ready=Report.JobReady(attempt=attempt)))
            elif order.HasField("start_step"):
                self._fleet.on_step(self, order.start_step)
                if self._fleet.steps_end_at_once:
                    self.end_step(order.start_step.step.attempt, order.start_step.step.id)
            elif order.HasField("end_job"):
                self.attempts.pop(order.end_job.attempt.job_id, None)
                self._report(Report(job_gone=Report.JobGone(attempt=order.end_job.attempt)))
        if orders.acknowledged:
            self._fleet.connected[orders.epoch].add(self)
        for sequence in [sequence for sequence in self._unacknowledged if sequence <= orders.acknowledged]:
            for report in self._unacknowledged.pop(sequence):
                self._fleet.jobs_gone += report.HasField("job_gone")
                if leaving := self._leaving.pop(report.job_gone.attempt.job_id, None):
                    leaving.set_result(None)

    def _report(self, report: Report) -> None:
        self._unsent.append(report)
        self._has_news.set()


def _inventory(name: str) -> Inventory:
    """Two sockets, with half of the GPUs on each."""
    inventory = Inventory(hostname=name, architecture="x86_64", cpus=CPUS, memory_mb=1 << 20, driver_version="580.65")
    for index in range(GPUS):
        socket = 2 * index // GPUS
        inventory.gpus.add(
            gpu={"index": index, "uuid": f"GPU-{name:0>32}-{index:03}", "type": "h100"},
            model="NVIDIA H100 80GB HBM3",
            memory_bytes=80 << 30,
            distances=[0 if other == index else 1 + (2 * other // GPUS != socket) for other in range(GPUS)],
            near_cpus=range(socket * CPUS // 2, (socket + 1) * CPUS // 2),
        )
    return inventory
