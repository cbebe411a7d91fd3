"""The stream to the controller, dialled again for as long as the agent runs."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

import grpc

from stoker import __version__, clock
from stoker.abridgement import unabridged
from stoker.compatibility import PROTOCOL
from stoker.leadership import Deposed, Leaders, is_pair
from stoker.trust.node import NodeIdentity
from stoker_agent.agent import Agent
from stoker_agent.cgroups import ENFORCEABLE
from stoker_agent.core.events import Acknowledged, Connected
from stoker_agent.core.state import Phase
from stoker_agent.recount import recount
from stoker_protos.node_pb2 import Hello, NodeSettings, Order, Orders, Report, Reports
from stoker_protos.node_pb2_grpc import NodesStub

_INVENTORY_SECONDS = 10
_REDIAL_SECONDS = 0.05
# After a refusal, or a stream that did not last: a controller with a full disk drops each at once.
_RETRY_SECONDS = 1
# Until the controller has said how often it wants to hear of the node.
_FIRST_BEAT_SECONDS = 1

log = logging.getLogger(__name__)


class Uplink:
    def __init__(self, agent: Agent, identity: NodeIdentity, address: str) -> None:
        self._agent = agent
        self._identity = identity
        self._address = address
        self._incarnation = agent.site.records.incarnation()
        self._epoch = 0
        self._owes_recount = False
        # The controller's words, while it refuses the node's certificate.
        self.revocation = ""

    async def stay_connected(self) -> None:
        address = self._identity.controller_address
        if not is_pair(address):
            await self._redial(lambda: self._dial(address))
        async with Leaders(address, self._identity.authority) as leaders:
            await self._redial(lambda: self._dial_leader(leaders))

    async def _dial_leader(self, leaders: Leaders) -> str:
        leader = await leaders.find()
        try:
            async with leaders.while_leading(leader):
                return await self._dial(leader)
        except Deposed as cause:
            return str(cause)

    async def _dial(self, controller: str) -> str:
        async with self._identity.channel_to(controller) as channel:
            await channel.channel_ready()
            return await self._converse(NodesStub(channel).Connect())

    async def _redial(self, dial: Callable[[], Awaitable[str]]) -> None:
        identity, last_trouble = self._identity, ""
        while True:
            trouble = await dial()
            connected_at, self._agent.connected_at = self._agent.connected_at, None
            was_connected = connected_at is not None and time.monotonic() - connected_at > _RETRY_SECONDS
            if trouble and (was_connected or trouble != last_trouble):
                log.warning("no connection to the controller at %s: %s", identity.nodes_address, trouble)
            last_trouble = trouble
            await asyncio.sleep(_REDIAL_SECONDS if was_connected or not trouble else _RETRY_SECONDS)

    async def keep_inventory_fresh(self) -> None:
        """A new image is told at once, for the next job that wants it may be only moments behind."""
        site, images = self._agent.site, self._agent.images
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_INVENTORY_SECONDS):
                    while True:
                        images.changed.clear()
                        site.inventory.images[:] = images.keys()
                        self._agent.outbox.add(Report(inventory=site.inventory))
                        await images.changed.wait()
            fresh = await asyncio.to_thread(site.machine.inventory)
            # Another survey may have overtaken this one's.
            site.machine.set_gpus(fresh, site.machine.driver.latest)
            fresh.retained.extend(site.inventory.retained)
            site.inventory = fresh

    async def _converse(self, call: "grpc.aio.StreamStreamCall[Reports, Orders]") -> str:
        """Returns why it ended, unless that is no trouble."""
        sender = asyncio.create_task(self._send(call))
        try:
            async for orders in call:
                if orders.epoch < self._epoch:
                    return "a later controller has taken over"
                self._owes_recount, self.revocation = orders.wants_recount, ""
                if orders.wants_recount:
                    return ""
                self._obey(orders)
            return "it closed the stream"
        except grpc.aio.AioRpcError as failure:
            if failure.code() == grpc.StatusCode.UNAUTHENTICATED:
                self._stand_down(failure.details() or "the node has been revoked")
            return failure.details() or failure.code().name
        finally:
            sender.cancel()
            call.cancel()

    def _stand_down(self, revocation: str) -> None:
        """Its jobs have been requeued or failed, and must not run on beside their next attempts."""
        agent = self._agent
        if self._identity.may_be_superseded(agent.site.layout.node_identity(agent.site.name)):
            return
        self.revocation = revocation
        for key in [key for key, job in agent.node.jobs.items() if not job.record.end]:
            agent.handle(Order(end_job=Order.EndJob(attempt=key.message(), notice="DUE TO NODE FAILURE")))

    async def _send(self, call: "grpc.aio.StreamStreamCall[Reports, Orders]") -> None:
        outbox = self._agent.outbox
        outbox.rewind()
        message = outbox.take()
        message.hello.CopyFrom(self._hello())
        # The reading side learns why the stream broke.
        with suppress(grpc.aio.AioRpcError, asyncio.InvalidStateError):
            while True:
                await call.write(message)
                message = await outbox.next_batch(self._agent.node.settings.heartbeat_seconds or _FIRST_BEAT_SECONDS)

    def _hello(self) -> Hello:
        jobs = self._agent.node.jobs
        ended = {key: job.record for key, job in jobs.items() if job.phase in (Phase.LEAVING, Phase.RETAINED)}
        return Hello(
            inventory=self._agent.site.inventory,
            address=self._address,
            version=__version__,
            protocol=PROTOCOL,
            recount=recount(self._agent.node, self._agent.site.records) if self._owes_recount else None,
            incarnation=self._incarnation,
            troubles=self._agent.node.troubles,
            active=[key.message() for key, job in jobs.items() if job.phase < Phase.LEAVING],
            # Also those that left early and have yet to hear their EndJob, which may retain them.
            retained=[key.message() for key, record in ended.items() if record.retain_until or not record.end],
        )

    def _learn_addresses(self, settings: NodeSettings) -> None:
        """Of a second controller. The agent then starts again, as after a move."""
        identity, folder = self._identity, self._agent.site.layout.node_identity(self._agent.site.name)
        if settings.nodes_address not in ("", identity.nodes_address) and not identity.may_be_superseded(folder):
            try:
                identity.moved(settings.controller_address, settings.nodes_address, identity.epoch).save(folder)
            except OSError as error:
                log.error("cannot keep the address of the second controller: %s", error.strerror)

    def _obey(self, orders: Orders) -> None:
        agent = self._agent
        self._epoch = orders.epoch
        if orders.now:
            clock.follow(orders.now)
        if orders.HasField("settings"):
            agent.node.settings = orders.settings
            self._learn_addresses(orders.settings)
            if agent.connected_at is None:
                agent.connected_at = time.monotonic()
                agent.handle(Connected())
                log.info("connected to the controller at %s", self._identity.nodes_address)
            if orders.settings.enforce and (lax := ENFORCEABLE - agent.site.cgroups.enforces()):
                log.warning("this node's cgroups cannot hold jobs to their %s", ", ".join(sorted(lax)))
        for order in orders.orders:
            agent.handle(unabridged(order))
        for report in agent.outbox.acknowledge(orders.acknowledged):
            agent.handle(Acknowledged(report))
