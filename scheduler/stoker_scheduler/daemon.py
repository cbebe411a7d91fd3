"""Putting the controller together."""

import asyncio
import logging
import resource
import signal
from contextlib import closing, nullcontext
from functools import partial
from typing import cast

import uvloop

from stoker import channels
from stoker.config.model import Config
from stoker.files import write_durably
from stoker.layout import Layout
from stoker.trust.authority import Authority
from stoker_protos.artifacts_pb2_grpc import ArtifactsServicer, add_ArtifactsServicer_to_server
from stoker_protos.controller_pb2_grpc import ControllerServicer, add_ControllerServicer_to_server
from stoker_protos.node_pb2_grpc import add_NodesServicer_to_server
from stoker_scheduler import collector
from stoker_scheduler.artifacts.buckets import open_shelf
from stoker_scheduler.artifacts.custody import Custody
from stoker_scheduler.artifacts.service import GuardedArtifacts
from stoker_scheduler.artifacts.shelves import DEFAULT_FOLDER
from stoker_scheduler.core.outcome import Effect, HangUp, Send
from stoker_scheduler.engine import Engine
from stoker_scheduler.housekeeping import keep_history_short
from stoker_scheduler.monitoring import serve_monitoring
from stoker_scheduler.notifier import Notifier
from stoker_scheduler.reloading import Reloader
from stoker_scheduler.rpc.access import Guarded
from stoker_scheduler.rpc.identity import Identities
from stoker_scheduler.rpc.members import MemberService
from stoker_scheduler.rpc.nodes import Links
from stoker_scheduler.rpc.operations import OperationsService
from stoker_scheduler.rpc.renewal import RenewingNodeService
from stoker_scheduler.rpc.runs import RunService
from stoker_scheduler.rpc.sharing import SharingService
from stoker_scheduler.rpc.turns import Turns, catch_up_through
from stoker_scheduler.rpc.users import UserService
from stoker_scheduler.store.database import Store
from stoker_scheduler.summoning import summon_nodes

_LOOPBACK = {"0.0.0.0": "127.0.0.1", "[::]": "[::1]"}

log = logging.getLogger(__name__)


def run(layout: Layout, config: Config) -> None:
    """Serve until SIGTERM or SIGINT. Jobs go on without the controller."""
    # Before anything else in the folder is touched, since the store may be a newer release's.
    layout.controller.mkdir(mode=0o700, exist_ok=True)
    collector.make_full_collections_rare()
    # Each node and each user's command server holds a connection.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with closing(Store(layout.store)) as store:
        uvloop.run(_serve(layout, config, store, Authority.open(layout.controller)))


async def _serve(layout: Layout, config: Config, store: Store, authority: Authority) -> None:
    links = Links()

    def perform(effects: list[Effect]) -> None:
        for effect in effects:
            if isinstance(effect, Send):
                links.deliver(effect)
            elif isinstance(effect, HangUp):
                links.hang_up(effect.node)
                identities.end_void_calls()
            else:
                notifier.send(effect)

    def on_rolled_back() -> None:
        links.close_all()
        collector.collect_replaced_cluster()

    def on_reconfigured(config: Config) -> None:
        links.configure(config)
        collector.collect_replaced_cluster()

    engine = Engine(config, store, perform, on_reload=on_rolled_back)
    notifier = Notifier(engine, store)
    reloader, epoch = Reloader(layout, engine, on_reconfigured), store.begin_epoch()
    # Two servers, because gRPC asks for a client's certificate on all of a port or not at all,
    # and offers each of a server's services on each of its ports.
    for_users, for_nodes = channels.new_server(), channels.new_server()
    identities = Identities(engine, authority)
    custody = Custody(open_shelf(config.artifacts, layout.controller / DEFAULT_FOLDER), engine, store)
    services = [
        OperationsService(engine, store, authority, reloader),
        MemberService(engine, store, authority, identities),
        SharingService(engine, store),
        RunService(engine, store),
        UserService(engine, store, authority, custody),
    ]
    nearby = f"{_LOOPBACK.get(config.controller.listen, config.controller.listen)}:{config.controller.port}"
    own_port = channels.open_channel(nearby, channels.CONTROLLER_TLS_NAME, authority.certificate_pem)
    guarded = Guarded(services, engine, identities, Turns(partial(catch_up_through, own_port)))
    add_ControllerServicer_to_server(cast(ControllerServicer, guarded), for_users)
    add_ArtifactsServicer_to_server(cast(ArtifactsServicer, GuardedArtifacts(custody, engine, identities)), for_users)
    add_NodesServicer_to_server(RenewingNodeService(engine, links, epoch, authority), for_nodes)
    own, keys = (
        config.controller,
        authority.controller_keys(lambda: engine.cluster.config.controller.certificate_seconds),
    )
    channels.listen(for_users, f"{own.listen}:{own.port}", keys)
    channels.listen(for_nodes, f"{own.listen}:{own.node_port}", keys, authority.certificate_pem)
    write_durably(layout.controller_address, nearby.encode())

    stopping = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, reloader.on_hangup)
    await for_nodes.start()
    await for_users.start()
    log.info("serving %s on %s with %d live jobs", config.name, own.address, len(engine.cluster.jobs))
    housekeeping = asyncio.create_task(keep_history_short(engine, store))
    expiry = asyncio.create_task(custody.expire_for_ever())
    summoning = asyncio.create_task(summon_nodes(engine, authority, epoch))
    with serve_monitoring(own.metrics, engine, reloader) if own.metrics else nullcontext():
        await stopping.wait()
    summoning.cancel()
    expiry.cancel()
    custody.close()
    housekeeping.cancel()
    links.close_all()
    await asyncio.gather(for_users.stop(grace=0), for_nodes.stop(grace=0), own_port.close())
    engine.stop()
