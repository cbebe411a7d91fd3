"""Making the calls that the core wants of providers, and bringing their answers back to it.

The core keeps the time, and repeats or replaces a call that has taken too long. So all that is kept here is the latest
call about each machine.
"""

import asyncio
import logging
from collections.abc import Callable

from stoker.errors import StokerError
from stoker.trust.scope import Scope
from stoker_protos.pools_pb2 import PoolSpec
from stoker_scheduler.core.pools.events import (
    CallsLost,
    CreateMachine,
    ListMachines,
    ProviderAnswered,
    ProviderCall,
)
from stoker_scheduler.engine import Engine
from stoker_scheduler.providers.interface import Listing, Provider

log = logging.getLogger(__name__)


class Provisioner:
    def __init__(
        self, engine: Engine, open_provider: Callable[[PoolSpec], Provider], invite: Callable[[str, Scope], str]
    ) -> None:
        self._engine, self._open_provider, self._invite = engine, open_provider, invite
        # By pool and node; a list has no node.
        self._calls: dict[tuple[str, str], asyncio.Task[None]] = {}
        if engine.cluster.pools:
            engine.send(CallsLost()).cancel()

    def call(self, call: ProviderCall) -> None:
        key = call.spec.name, "" if isinstance(call, ListMachines) else call.node
        if former := self._calls.get(key):
            former.cancel()
        task = self._calls[key] = asyncio.create_task(self._see_through(call, former))
        task.add_done_callback(lambda _: self._calls.get(key) is task and self._calls.pop(key))

    async def close(self) -> None:
        """Machines go on without the controller. The next one takes up what was under way."""
        while calls := list(self._calls.values()):
            for task in calls:
                task.cancel()
            await asyncio.wait(calls)

    async def _see_through(self, call: ProviderCall, former: asyncio.Task[None] | None) -> None:
        if former:
            await asyncio.wait([former])
        try:
            answer = ProviderAnswered(call, listing=await self._make(call))
        except (StokerError, OSError) as error:
            log.warning("pool %s: %s", call.spec.name, error)
            answer = ProviderAnswered(call, failure=str(error) or type(error).__name__)
        except Exception:
            log.exception("the provider of pool %s broke off", call.spec.name)
            answer = ProviderAnswered(call, failure="the controller's log has the cause")
        self._engine.send(answer).cancel()

    async def _make(self, call: ProviderCall) -> Listing | None:
        spec, provider = call.spec, self._open_provider(call.spec)
        if isinstance(call, ListMachines):
            return await provider.list()
        if isinstance(call, CreateMachine):
            log.info("pool %s starts %s", spec.name, call.node, extra={"node": call.node})
            address = self._engine.cluster.config.controller.address
            invitation = self._invite(address, Scope(call.node, spec.owner, spec.trusted, call.serial))
            await provider.create(call.node, invitation)
        else:
            log.info("pool %s deletes %s", spec.name, call.node, extra={"node": call.node})
            await provider.delete(call.node)
        return None
