"""The calls about accounts and their usage."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import closing
from copy import deepcopy
from itertools import chain

from stoker.jobs import gpus_in
from stoker_protos import sharing_pb2 as api
from stoker_protos.controller_pb2 import JobQuery
from stoker_protos.job_pb2 import Share
from stoker_scheduler.core.events import Caller
from stoker_scheduler.core.listing import JobFilter
from stoker_scheduler.core.sharing import usage
from stoker_scheduler.core.sharing.changes import AccountsChanged
from stoker_scheduler.core.sharing.standings import standings
from stoker_scheduler.engine import Engine
from stoker_scheduler.store.database import Store
from stoker_scheduler.store.search import Search

_PAGE_ROWS = 2000


class SharingService:
    def __init__(self, engine: Engine, store: Store) -> None:
        self._engine, self._store = engine, store

    async def GetAccounts(self, request: api.AccountsQuery, caller: Caller) -> api.Accounts:
        return self._engine.cluster.books.tree.record

    async def ChangeAccounts(self, request: api.AccountsChange, caller: Caller) -> api.AccountsChangeOutcome:
        return api.AccountsChangeOutcome(outdated=not await self._engine.send(AccountsChanged(request)))

    async def GetStandings(self, request: api.AccountsQuery, caller: Caller) -> AsyncIterator[api.Standings]:
        self._engine.cluster.now = time.time()
        found = standings(self._engine.cluster)
        for start in range(0, len(found), _PAGE_ROWS):
            yield api.Standings(standings=found[start : start + _PAGE_ROWS])

    async def ReportUsage(self, request: api.UsageQuery, caller: Caller) -> AsyncIterator[api.UsageReport]:
        cluster, now = self._engine.cluster, time.time()
        tree, prices = cluster.books.tree, cluster.config.prices
        gpus = round(sum(gpus_in(Share(gpus=node.record.gpus)) for node in cluster.nodes.values()))
        # Copied at once, with the search's snapshot, so that no batch can come between the two.
        running = [deepcopy(job) for jobs in cluster.books.running.values() for job in jobs.values()]
        search = Search(self._store)
        query = JobQuery(users=request.users, since=request.since, until=request.until, include_earlier_attempts=True)

        def add_up() -> list[api.UsageReport.Row]:
            with closing(search):
                return usage.add_up(
                    chain(running, search.jobs_that_are_over(JobFilter(query))), request, tree, prices, now
                )

        rows = await asyncio.to_thread(add_up)
        for start in range(0, len(rows) or 1, _PAGE_ROWS):
            yield api.UsageReport(rows=rows[start : start + _PAGE_ROWS], currency=prices.currency, gpus=gpus)
