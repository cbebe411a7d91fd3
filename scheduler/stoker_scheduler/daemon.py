"""Putting the controller together."""

import asyncio
import logging
import signal
from contextlib import closing
from typing import cast

import uvloop

from stoker import channels
from stoker.config.model import Config
from stoker.layout import Layout
from stoker.trust.authority import Authority
from stoker_protos.controller_pb2_grpc import ControllerServicer, add_ControllerServicer_to_server
from stoker_protos.node_pb2_grpc import add_NodesServicer_to_server
from stoker_scheduler.core.outcome import Effect, Send
from stoker_scheduler.engine import Engine
from stoker_scheduler.housekeeping import keep_history_short
from stoker_scheduler.notifier import Notifier
from stoker_scheduler.rpc.access import Guarded
from stoker_scheduler.rpc.identity import Identities
from stoker_scheduler.rpc.members import MemberService
from stoker_scheduler.rpc.nodes import Links, NodeService
from stoker_scheduler.rpc.users import UserService
from stoker_scheduler.store.database import Store

log = logging.getLogger(__name__)


def run(layout: Layout, config: Config) -> None:
    """Serve until SIGTERM or SIGINT. Jobs go on without the controller."""
    authority = Authority.open(layout.controller)
    with closing(Store(layout.controller / "store.db")) as store:
        uvloop.run(_serve(config, store, authority))


async def _serve(config: Config, store: Store, authority: Authority) -> None:
    links = Links()

    def perform(effects: list[Effect]) -> None:
        for effect in effects:
            if isinstance(effect, Send):
                links.deliver(effect)
            else:
                notifier.send(effect)

    engine = Engine(config, store, perform, on_reload=links.close_all)
    notifier = Notifier(engine, store)
    # Two servers, because gRPC asks for a client's certificate on all of a port or not at all,
    # and offers each of a server's services on each of its ports.
    for_users, for_nodes = channels.new_server(), channels.new_server()
    identities = Identities(engine, authority)
    services = [
        MemberService(engine, store, authority, identities),
        UserService(engine, store, authority),
    ]
    guarded = Guarded(services, engine, identities)
    add_ControllerServicer_to_server(cast(ControllerServicer, guarded), for_users)
    add_NodesServicer_to_server(NodeService(engine, links, store.begin_epoch()), for_nodes)
    own, (key, certificate) = config.controller, authority.controller_keys()
    channels.listen(for_users, f"{own.listen}:{own.port}", key, certificate)
    channels.listen(for_nodes, f"{own.listen}:{own.node_port}", key, certificate, authority.certificate_pem)

    stopping = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    await for_nodes.start()
    await for_users.start()
    log.info("serving %s on %s with %d live jobs", config.name, own.address, len(engine.cluster.jobs))
    housekeeping = asyncio.create_task(keep_history_short(engine, store))
    await stopping.wait()
    housekeeping.cancel()
    links.close_all()
    await asyncio.gather(for_users.stop(grace=0), for_nodes.stop(grace=0))
    engine.stop()
