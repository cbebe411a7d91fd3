"""The Controller service's calls about pools."""

import asyncio
import time
from collections.abc import Callable

from stoker.errors import StokerError
from stoker.pools import LOCAL
from stoker_protos.controller_pb2 import Done
from stoker_protos.pools_pb2 import NodePools, PoolChange, PoolQuery, PoolSpec
from stoker_scheduler.core.events import Caller
from stoker_scheduler.core.pools import changes, checks, view
from stoker_scheduler.core.pools.events import PoolCreated, PoolDeleted, PoolResized
from stoker_scheduler.engine import Engine
from stoker_scheduler.providers import local
from stoker_scheduler.providers.interface import Provider


class PoolService:
    def __init__(self, engine: Engine, open_provider: Callable[[PoolSpec], Provider]) -> None:
        # Opening a provider is how its settings are checked.
        self._engine, self._check = engine, open_provider

    async def ListPools(self, query: PoolQuery, caller: Caller) -> NodePools:
        return view.describe(self._engine.cluster, query.name, caller, time.time())

    async def ChangePool(self, change: PoolChange, caller: Caller) -> Done:
        match change.WhichOneof("change"):
            case "create":
                spec = change.create
                checks.check_name(spec.name)
                found = local.take_as_own(spec) if spec.provider == LOCAL else None
                await asyncio.to_thread(self._check(spec).check_files)
                await self._engine.send(PoolCreated(spec, found))
            case "resize":
                self._check(changes.resized(self._engine.cluster, change.resize))
                await self._engine.send(PoolResized(change.resize))
            case "delete":
                await self._engine.send(PoolDeleted(caller, change.delete))
            case _:
                raise StokerError("this controller does not know that change of a pool: upgrade it")
        return Done()
