"""The Nodes service: one stream for each agent, whose name is what its certificate says."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator

import grpc
from cryptography import x509

from stoker import compatibility
from stoker.abridgement import abridged
from stoker.channels import status_of
from stoker.config.model import Config
from stoker.errors import StokerError, Unavailable
from stoker.trust.scope import Scope
from stoker_protos.node_pb2 import Hello, NodeSettings, Order, Orders, Reports
from stoker_protos.node_pb2_grpc import NodesServicer
from stoker_scheduler.core.events import NodeConnected, NodeDisconnected, NodeReported
from stoker_scheduler.core.outcome import Send
from stoker_scheduler.engine import Engine
from stoker_scheduler.rpc.gathering import Gathering
from stoker_scheduler.rpc.identity import Context, host_of

# An order can carry a script and an environment, so the bound on a message is kept by size.
_MESSAGE_BYTES = 8 << 20
# A stream that has missed this many heartbeats is taken to be broken, and `node_timeout` runs from then.
_MISSED_HEARTBEATS = 3
_LOAD_REPORTS_PER_ANSWER = 8
_SHORTEST_HEARTBEAT_SECONDS, _LONGEST_HEARTBEAT_SECONDS = 1, 15

log = logging.getLogger(__name__)


class _Link:
    """What is waiting to be written to one agent."""

    def __init__(self, hello: Hello) -> None:
        self.reads_abridged = compatibility.reads_abridged_orders(hello)
        self._orders: list[Order] = []
        self._acknowledged = 0
        self._settings: NodeSettings | None = None
        self._has_news = asyncio.Event()
        self._is_open = True

    def order(self, order: Order) -> None:
        self._orders.append(order)
        self._has_news.set()

    def configure(self, settings: NodeSettings) -> None:
        self._settings = settings
        self._has_news.set()

    def acknowledge(self, sequence: int) -> None:
        self._acknowledged = sequence
        self._has_news.set()

    def close(self) -> None:
        self._is_open = False
        self._has_news.set()

    async def messages(self) -> AsyncIterator[Orders]:
        while await self._has_news.wait():
            # The acknowledgement of the reports that led to these orders is one turn behind, and saves a message.
            await asyncio.sleep(0)
            if not self._is_open:
                return
            self._has_news.clear()
            orders, self._orders, acknowledged = self._orders, [], self._acknowledged
            message, size, self._settings = Orders(settings=self._settings), 0, None
            for order in orders:
                if size > _MESSAGE_BYTES:
                    yield message
                    message, size = Orders(), 0
                # append() and ByteSize() would each serialize it.
                size += message.orders.add().MergeFromString(order.SerializeToString())
            # Only with the last part: an acknowledgement must not overtake the orders before it.
            message.acknowledged = acknowledged
            yield message


class Links:
    """The connected agents."""

    def __init__(self) -> None:
        self.by_node: dict[str, _Link] = {}

    def deliver(self, send: Send) -> None:
        for node, short in zip(send.nodes, abridged(send.order, send.nodes), strict=True):
            if link := self.by_node.get(node):
                link.order(short if link.reads_abridged else send.order)

    def configure(self, config: Config) -> None:
        settings = _settings(config)
        for link in self.by_node.values():
            link.configure(settings)

    def hang_up(self, node: str) -> None:
        if link := self.by_node.pop(node, None):
            log.warning("dropped the stream of node %s, whose certificate no longer counts", node, extra={"node": node})
            link.close()

    def close_all(self) -> None:
        for link in self.by_node.values():
            link.close()
        self.by_node.clear()


class NodeService(NodesServicer):
    def __init__(self, engine: Engine, links: Links, epoch: int) -> None:
        self._engine, self._links, self._epoch = engine, links.by_node, epoch
        self._newcomers = Gathering()

    async def Connect(self, request_iterator: AsyncIterator[Reports], context: Context) -> AsyncIterator[Orders]:
        first = await anext(request_iterator, None)
        if first is None or not first.HasField("hello"):
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, "a node's stream must begin with a hello")
        scope = Scope.of(certificate_of(context))
        await self._newcomers.wait_for_others()
        try:
            self._engine.cluster.check_enrolled(scope)
            compatibility.check_agent(first.hello)
        except StokerError as refusal:
            await context.abort(*status_of(refusal))
        if self._wants_recount(scope, first.hello):
            yield Orders(epoch=self._epoch, wants_recount=True)
            return
        first.hello.address = _reachable(first.hello.address, context.peer())
        link = _Link(first.hello)
        if replaced := self._links.get(scope.node):
            replaced.close()
        self._links[scope.node] = link
        log.info("node %s connected from %s", scope.node, first.hello.address, extra={"node": scope.node})
        reading = asyncio.create_task(self._read(scope, first, request_iterator, link))
        # Each message that is held on to takes 10 kB for every node.
        del first
        try:
            yield Orders(epoch=self._epoch, now=time.time(), settings=_settings(self._engine.cluster.config))
            async for message in link.messages():
                message.epoch, message.now = self._epoch, time.time()
                yield message
        finally:
            reading.cancel()
            if self._links.get(scope.node) is link:
                log.warning("node %s disconnected", scope.node, extra={"node": scope.node})
                del self._links[scope.node]
                self._engine.send(NodeDisconnected(scope.node)).cancel()

    def _wants_recount(self, scope: Scope, hello: Hello) -> bool:
        node = self._engine.cluster.nodes.get(scope.node)
        return (
            bool(node and node.record.in_doubt) and compatibility.can_recount(hello) and not hello.HasField("recount")
        )

    async def _read(self, scope: Scope, first: Reports, rest: AsyncIterator[Reports], link: _Link) -> None:
        try:
            await self._engine.send(NodeConnected(scope, first.hello, list(first.reports)))
            link.acknowledge(first.sequence)
            beats = compatibility.sends_heartbeats(first.hello)
            del first
            while message := await _next_within(_patience(self._engine.cluster.config, beats), rest):
                if message.reports:
                    await self._engine.send(NodeReported(scope.node, list(message.reports)))
                    if _wants_answer(message):
                        link.acknowledge(message.sequence)
                del message
        except StokerError as error:
            log.warning("dropping the stream of node %s: %s", scope.node, error, extra={"node": scope.node})
        finally:
            link.close()


def _wants_answer(message: Reports) -> bool:
    """An agent never repeats its load figures. Now and then they are answered all the same, to tell it the time."""
    is_only_load = all(report.HasField("inventory") for report in message.reports)
    return not is_only_load or message.sequence % _LOAD_REPORTS_PER_ANSWER == 0


def certificate_of(context: Context) -> x509.Certificate:
    (pem,) = context.auth_context()["x509_pem_cert"]
    return x509.load_pem_x509_certificate(pem)


async def _next_within(seconds: float, messages: AsyncIterator[Reports]) -> Reports | None:
    """gRPC's own pings are answered even for an agent that hangs."""
    try:
        async with asyncio.timeout(seconds):
            return await anext(messages, None)
    except TimeoutError:
        raise Unavailable(f"it has been silent for {seconds:.0f} s") from None


def _patience(config: Config, sends_heartbeats: bool) -> float:
    beat = _heartbeat_seconds(config) if sends_heartbeats else _LONGEST_HEARTBEAT_SECONDS
    return _MISSED_HEARTBEATS * beat


def _heartbeat_seconds(config: Config) -> float:
    seconds = config.controller.node_timeout_seconds / _MISSED_HEARTBEATS
    return min(max(seconds, _SHORTEST_HEARTBEAT_SECONDS), _LONGEST_HEARTBEAT_SECONDS)


def _reachable(address: str, peer: str) -> str:
    """An agent that listens on every address is reached at the one that it calls from."""
    host, _, port = address.rpartition(":")
    if host in ("0.0.0.0", "[::]"):
        host = host_of(peer)
    return f"{host}:{port}"


def _settings(config: Config) -> NodeSettings:
    own = config.controller
    return NodeSettings(
        controller_address=own.address if own.peer else "",
        nodes_address=own.nodes_address if own.peer else "",
        cluster_name=config.name,
        certificate_seconds=config.controller.certificate_seconds,
        kill_wait_seconds=config.jobs.kill_wait_seconds,
        enforce=config.enforce,
        max_processes=config.jobs.max_processes,
        strays=NodeSettings.Strays.Value((config.health.strays or ("left" if config.personal else "any")).upper()),
        idle_seconds=config.health.idle_after_seconds,
        waiting_seconds=config.health.waiting_after_seconds,
        prolog=config.jobs.prolog,
        epilog=config.jobs.epilog,
        hook_timeout_seconds=config.jobs.hook_timeout_seconds,
        container_runtime=config.containers.runtime,
        image_cache_mb=config.containers.cache_mb,
        pull_timeout_seconds=config.containers.pull_timeout_seconds,
        retained_disk_mb=config.jobs.retained_disk_mb,
        retained_jobs=config.jobs.retained_jobs,
        upload_timeout_seconds=config.jobs.upload_timeout_seconds,
        shells_per_user=config.limits.shells_per_user,
        transfers_per_user=config.limits.transfers_per_user,
        streams_per_user=config.limits.streams_per_user,
        heartbeat_seconds=_heartbeat_seconds(config),
        unkillable_timeout_seconds=config.jobs.unkillable_timeout_seconds,
    )
