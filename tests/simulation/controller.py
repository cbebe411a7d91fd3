"""The real engine, store and Nodes service, in a process that can die at any commit."""

import sqlite3
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory

from stoker.errors import StokerError, Unavailable
from stoker.trust import signing
from stoker.trust.authority import Authority
from stoker.trust.scope import Scope
from stoker_scheduler import explainer
from stoker_scheduler.core.outcome import HangUp, Send
from stoker_scheduler.core.pools.events import ProviderCall
from stoker_scheduler.engine import Engine
from stoker_scheduler.provisioner import Provisioner
from stoker_scheduler.rpc.nodes import Links, NodeService
from stoker_scheduler.store.database import Store


@cache
def _authority():
    with TemporaryDirectory() as folder:
        return Authority.open(Path(folder))


@lru_cache
def _certificate(node, serial):
    return _authority().certify_node(signing.public_pem(signing.new_key()), Scope(node, serial=serial))


class _Peer:
    """gRPC's context of a call."""

    def __init__(self, machine):
        # Only a pool's machines are invited.
        self._node, self._serial = machine.name, getattr(machine, "serial", 0)

    def auth_context(self):
        return {"x509_pem_cert": [_certificate(self._node, self._serial)]}

    def peer(self):
        return f"ipv4:{self._node}:1"

    async def abort(self, code, details):
        raise Unavailable(details)


class _Disk:
    """The store, as one process sees it."""

    def __init__(self, world, process):
        self._world, self._process = world, process

    def __getattr__(self, name):
        return getattr(self._world.controller.store, name)

    def commit(self, changes):
        world = self._world
        if world.faults.strikes("controller crash"):
            world.controller.crash("before a commit")
        if not self._process.is_alive:
            return
        if world.faults.strikes("controller's disk"):
            world.clock.note("controller", "cannot commit")
            raise sqlite3.OperationalError("database or disk is full")
        world.controller.store.commit(changes)
        world.referee.on_commit(changes)
        # Whatever arrives during the sync shares the next batch.
        self._process.pause(world.faults.latency())
        if world.faults.strikes("controller crash"):
            world.controller.crash("after a commit")


class Controller:
    def __init__(self, world):
        self.store = Store(Path(":memory:"))
        self.away_until = world.now
        self.process = self.engine = None
        # A batch has run since the referee last looked.
        self.has_news = False
        self._world = world
        self._streams = {}
        self._launch(0)

    @property
    def is_up(self):
        return self.engine is not None

    def crash(self, moment="", seconds=None):
        if self.is_up:
            self._world.clock.note("controller", "is killed", moment)
            self.process.kill()
            self.engine = None
            for stream in self._streams:
                stream.hang_up()
            self._streams = {}
            self._launch(seconds or self._world.faults.outage())

    def accept(self, stream):
        self._streams[stream] = False
        stream.reports.on_end = self.process.create_task(self._serve(stream, self._service)).cancel

    def reload(self):
        self._world.clock.note("controller", "reads its configuration again")
        self.engine.reconfigure(self._world.config)
        self._links.configure(self._world.config)

    def explain(self, selector, caller):
        """For `stoker why`, which must bear any state and change none."""
        with suppress(StokerError), explainer.at_present(self.engine.cluster) as cluster:
            explainer.answer(cluster, self.store, selector, caller)
        self.has_news = True

    def silent_for(self, node):
        """Since the controller last had a stream on which it had answered this node."""
        is_heard = any(answered and stream.machine.name == node for stream, answered in self._streams.items())
        return 0 if is_heard else self._world.now - self._heard_at.get(node, self._started_at)

    def _launch(self, seconds):
        self.process, self.away_until = self._world.new_process("controller"), self._world.now + seconds
        self.process.call_later(seconds, self._start)

    def _start(self):
        world, links = self._world, Links()
        self._links = links
        world.clock.note("controller", "starts")
        self._started_at, self._heard_at = world.now, {}

        def perform(effects):
            self.has_news = True
            for effect in effects:
                if isinstance(effect, Send):
                    links.deliver(effect)
                elif isinstance(effect, HangUp):
                    links.hang_up(effect.node)
                elif isinstance(effect, ProviderCall):
                    provisioner.call(effect)

        self.engine = Engine(world.config, _Disk(world, self.process), perform, on_reload=links.close_all)
        provisioner = Provisioner(self.engine, lambda _: world.cloud, lambda _, scope: str(scope.serial))
        self._service = NodeService(self.engine, links, self.store.begin_epoch())

    async def _serve(self, stream, service):
        streams, process, node = self._streams, self.process, stream.machine.name
        try:
            async for orders in service.Connect(stream.reports, _Peer(stream.machine)):
                streams[stream] |= bool(orders.acknowledged)
                stream.answer(orders)
        except Unavailable:
            pass
        finally:
            if process.is_alive:
                if streams.pop(stream):
                    self._heard_at[node] = self._world.now
                stream.hang_up()
