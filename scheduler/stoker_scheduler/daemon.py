"""Putting the controller together."""

import asyncio
import logging
import resource
import signal
from collections.abc import Callable
from contextlib import closing, nullcontext
from functools import partial
from typing import NoReturn, cast

import uvloop
from prometheus_client.core import Metric

from stoker import channels
from stoker.config.model import Config, ControllerConfig
from stoker.config.ports import load_config
from stoker.errors import StokerError
from stoker.files import write_durably
from stoker.layout import Layout
from stoker.trust.authority import Authority
from stoker_protos.artifacts_pb2_grpc import ArtifactsServicer, add_ArtifactsServicer_to_server
from stoker_protos.controller_pb2_grpc import ControllerServicer, add_ControllerServicer_to_server
from stoker_protos.leadership_pb2 import Stance
from stoker_protos.leadership_pb2_grpc import add_LeadershipServicer_to_server
from stoker_protos.node_pb2_grpc import add_NodesServicer_to_server
from stoker_scheduler import collector
from stoker_scheduler.artifacts.buckets import open_shelf
from stoker_scheduler.artifacts.custody import Custody
from stoker_scheduler.artifacts.service import GuardedArtifacts
from stoker_scheduler.artifacts.shelves import DEFAULT_FOLDER
from stoker_scheduler.core.outcome import Effect, HangUp, Send
from stoker_scheduler.core.pools.events import ProviderCall
from stoker_scheduler.engine import Engine
from stoker_scheduler.housekeeping import keep_history_short
from stoker_scheduler.metrics import metrics_of
from stoker_scheduler.monitoring import Health, serve_monitoring
from stoker_scheduler.notifier import Notifier
from stoker_scheduler.providers.command import remove_boot_scripts
from stoker_scheduler.providers.interface import Site
from stoker_scheduler.providers.kinds import open_provider
from stoker_scheduler.provisioner import Provisioner
from stoker_scheduler.reloading import Reloader, has_settings
from stoker_scheduler.rpc.access import Guarded
from stoker_scheduler.rpc.identity import Identities
from stoker_scheduler.rpc.leadership import LeadershipService
from stoker_scheduler.rpc.members import MemberService
from stoker_scheduler.rpc.nodes import Links
from stoker_scheduler.rpc.operations import OperationsService
from stoker_scheduler.rpc.pools import PoolService
from stoker_scheduler.rpc.renewal import RenewingNodeService
from stoker_scheduler.rpc.runs import RunService
from stoker_scheduler.rpc.sharing import SharingService
from stoker_scheduler.rpc.turns import Turns, catch_up_through
from stoker_scheduler.rpc.users import UserService
from stoker_scheduler.store.database import Store
from stoker_scheduler.summoning import summon_nodes

_LOOPBACK = {"0.0.0.0": "127.0.0.1", "[::]": "[::1]"}

log = logging.getLogger(__name__)


def run(layout: Layout, config: Config, start_over: Callable[[], NoReturn]) -> None:
    """Serve until SIGTERM or SIGINT. Jobs go on without the controller."""
    # Before anything else in the folder is touched, since the store may be a newer release's.
    layout.controller.mkdir(mode=0o700, exist_ok=True)
    remove_boot_scripts(layout)
    collector.make_full_collections_rare()
    # Each node and each user's command server holds a connection.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    if layout.database.exists():
        _run_on_postgres(layout, config, start_over)
    elif config.controller.peer:
        raise StokerError("two controllers need a store in PostgreSQL: run `stoker migrate`, or take peer out")
    else:
        with closing(Store(layout.store)) as store:
            uvloop.run(_serve(layout, config, store, Authority.open(layout.controller)))


def _run_on_postgres(layout: Layout, config: Config, start_over: Callable[[], NoReturn]) -> None:
    from stoker_scheduler.standby import Standby
    from stoker_scheduler.store.postgres.server import Server

    if not Authority.file_in(layout.controller).exists():
        raise StokerError(f"{layout.controller} has a database but no key: set it up with `stoker controller --join`")
    if config.controller.peer and not config.artifacts.uri:
        raise StokerError("two controllers need one artifact store: give [artifacts] a uri that both can reach")
    authority = Authority.open(layout.controller)
    _keep_address(layout, config.controller)
    standby = Standby(config.controller, Server.named_in(layout.database), start_over)
    standby.run(authority, lambda store: _serve(layout, _read_again(layout, config), store, authority))


def _read_again(layout: Layout, config: Config) -> Config:
    """A standby may have waited for months. A file that has gone wrong meanwhile must not keep it from taking over."""
    try:
        return load_config(layout) if has_settings(layout) else config
    except StokerError as error:
        log.error("the configuration was refused, and the old one stays: %s", error)
        return config


def _nearby(own: ControllerConfig) -> str:
    return f"{_LOOPBACK.get(own.listen, own.listen)}:{own.port}"


def _keep_address(layout: Layout, own: ControllerConfig) -> None:
    write_durably(layout.controller_address, (own.address if own.peer else _nearby(own)).encode())


async def _serve(layout: Layout, config: Config, store: Store, authority: Authority) -> None:
    links = Links()

    def perform(effects: list[Effect]) -> None:
        for effect in effects:
            if isinstance(effect, Send):
                links.deliver(effect)
            elif isinstance(effect, HangUp):
                links.hang_up(effect.node)
                identities.end_void_calls()
            elif isinstance(effect, ProviderCall):
                provisioner.call(effect)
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
    providers = partial(open_provider, Site(config.name, layout))
    provisioner = Provisioner(engine, providers, authority.invite)
    reloader, epoch = Reloader(layout, engine, on_reconfigured), store.begin_epoch()
    # Two servers, because gRPC asks for a client's certificate on all of a port or not at all,
    # and offers each of a server's services on each of its ports.
    for_users, for_nodes = channels.new_server(), channels.new_server(for_nodes=True)
    identities = Identities(engine, authority)
    custody = Custody(open_shelf(config.artifacts, layout.controller / DEFAULT_FOLDER), engine, store)
    services = [
        OperationsService(engine, store, authority, reloader),
        MemberService(engine, store, authority, identities),
        SharingService(engine, store),
        RunService(engine, store),
        PoolService(engine, providers),
        UserService(engine, store, authority, custody),
    ]
    own_port = channels.open_channel(
        _nearby(config.controller), channels.CONTROLLER_TLS_NAME, authority.certificate_pem
    )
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
    _keep_address(layout, own)

    def stance() -> Stance:
        engine.check_lead()
        return Stance(epoch=epoch, controller_address=own.address)

    def health() -> Health:
        engine.check_lead()
        lead = {"role": "leader", "leader": own.own_host} if layout.database.exists() else {}
        return lead | {"cause": engine.vitals.trouble}

    def metrics() -> list[Metric]:
        return metrics_of(engine.cluster, engine.vitals, reload_refused=reloader.was_refused)

    add_LeadershipServicer_to_server(LeadershipService(stance), for_users)
    stopping = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, reloader.on_hangup)
    await for_nodes.start()
    await for_users.start()
    log.info("serving %s on %s with %d live jobs", config.name, own.address, len(engine.cluster.jobs))
    housekeeping = asyncio.create_task(keep_history_short(engine, store))
    collecting = asyncio.create_task(collector.collect_by_the_clock())
    expiry = asyncio.create_task(custody.expire_for_ever())
    summoning = asyncio.create_task(summon_nodes(engine, authority, epoch))
    with serve_monitoring(own.metrics, health, metrics) if own.metrics else nullcontext():
        await stopping.wait()
    summoning.cancel()
    expiry.cancel()
    custody.close()
    housekeeping.cancel()
    collecting.cancel()
    links.close_all()
    await asyncio.gather(for_users.stop(grace=0), for_nodes.stop(grace=0), own_port.close())
    await provisioner.close()
    engine.stop()
