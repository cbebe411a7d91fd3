"""The users' spaces as the event loop sees them: who may work in one next, and what must not expire."""

import asyncio
import logging
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable, Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import TypeVar
from urllib.parse import unquote

from stoker.config.model import ArtifactsConfig
from stoker.errors import StokerError
from stoker.jobs import has_ended
from stoker_protos.artifacts_pb2 import Dropped
from stoker_protos.controller_pb2 import Submission
from stoker_scheduler.artifacts.shelves import Shelf
from stoker_scheduler.artifacts.space import TOP, UserSpace
from stoker_scheduler.engine import Engine
from stoker_scheduler.store.database import Store
from stoker_scheduler.store.runs import results_of
from stoker_scheduler.store.sql import FAILURES

Result = TypeVar("Result")

# Of its own, so that searches of history never wait behind a slow bucket.
_THREADS = 32
_READERS_PER_USER = 4
_SWEEP_SECONDS = 12 * 3600
# How soon it is seen that the expiry has been made shorter.
_RELOAD_SECONDS = 10
# How long an upload that was cut off can still be resumed.
_LOOSE_SECONDS = 24 * 3600

log = logging.getLogger(__name__)


@dataclass
class _Tenant:
    space: UserSpace | None = None
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    readers: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(_READERS_PER_USER))
    # The snapshots of submissions that the core has yet to answer.
    held: Counter[str] = field(default_factory=Counter)


class Custody:
    def __init__(self, shelf: Shelf, engine: Engine, store: Store) -> None:
        self._shelf, self._engine, self._store = shelf, engine, store
        self._tenants: defaultdict[str, _Tenant] = defaultdict(_Tenant)
        self._threads = ThreadPoolExecutor(_THREADS, "artifacts")

    @property
    def config(self) -> ArtifactsConfig:
        return self._engine.cluster.config.artifacts

    async def change(self, user: str, work: Callable[[UserSpace], Result]) -> Result:
        return await self._in_turn(user, lambda: work)

    async def read(self, user: str, work: Callable[[UserSpace], Result]) -> Result:
        tenant = self._tenants[user]
        space = tenant.space or await self.change(user, lambda space: space)
        async with tenant.readers:
            return await self._in_thread(lambda: work(space))

    @asynccontextmanager
    async def holding(self, user: str, submissions: Iterable[Submission]) -> AsyncIterator[None]:
        """Refuses unless the user has their snapshots, and keeps those until the jobs that are submitted within do."""
        snapshots = {each.overrides.snapshot for each in submissions if not each.test_only} - {""}
        if not snapshots:
            yield
            return
        tenant, wanted, config = self._tenants[user], Counter(snapshots), self.config
        tenant.held += wanted
        try:
            await self.change(user, lambda space: space.renew(wanted, config))
            yield
        finally:
            tenant.held -= wanted

    def needs(self, user: str) -> dict[str, int]:
        """The trees of the user's live jobs, each with one such job. A job that starts again gets its results back."""
        cluster, needed = self._engine.cluster, {}
        for job in map(cluster.jobs.__getitem__, cluster.by_user[user]):
            needed[job.request.snapshot] = job.id
            if job.attempt or has_ended(job):
                needed |= {results.tree: job.id for results in results_of(self._store.connection, job.id)}
        return needed

    async def drop(self, user: str, choose: Callable[[UserSpace], Collection[str]], loose_before: float) -> Dropped:
        def prepare() -> Callable[[UserSpace], Dropped]:
            """Nothing can be submitted between this and the work, since `holding` waits for the same turn."""
            tenant = self._tenants[user]
            chosen = set(choose(tenant.space)) if tenant.space else set()
            needed = self.needs(user) if chosen else {}
            jobs = sorted({needed[digest] for digest in chosen & needed.keys()})
            doomed = chosen - needed.keys() - tenant.held.keys()

            def work(space: UserSpace) -> Dropped:
                before, count = space.used_bytes, space.drop(doomed, loose_before)
                return Dropped(trees=count, freed_bytes=before - space.used_bytes, needed_by=jobs)

            return work

        return await self._in_turn(user, prepare)

    async def expire_for_ever(self) -> None:
        started_at, began = time.time(), time.monotonic()
        while True:
            swept_at = time.monotonic()
            try:
                users = await self._in_thread(lambda: self._shelf.folders(TOP))
            except StokerError as error:
                log.warning("%s", error)
                users = []
            for user in {*map(unquote, users), *self._tenants}:
                # A clock that is set years ahead by mistake must not wipe out the store.
                await self._expire(user, min(time.time(), started_at + time.monotonic() - began))
            while (left := swept_at + self._sweep_seconds() - time.monotonic()) > 0:
                await asyncio.sleep(min(left, _RELOAD_SECONDS))

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._shelf.close()

    def _sweep_seconds(self) -> float:
        return min(_SWEEP_SECONDS, self.config.expiry_seconds or _SWEEP_SECONDS)

    async def _expire(self, user: str, now: float) -> None:
        before = now - self.config.expiry_seconds if self.config.expiry_seconds else 0
        try:
            await self.drop(user, lambda space: space.unused_since(before), now - _LOOSE_SECONDS)
        except (StokerError, *FAILURES) as error:
            log.warning("the old artifacts of %s could not be dropped: %s", user, error)
        # So memory holds only the spaces that are in use, and what an admin has done to the files is seen.
        async with self._tenants[user].turn:
            self._tenants[user].space = None

    async def _in_turn(self, user: str, prepare: Callable[[], Callable[[UserSpace], Result]]) -> Result:
        """`prepare` runs on the loop once the turn has come, and gives the work for a thread."""
        tenant = self._tenants[user]

        async def take_turn() -> Result:
            async with tenant.turn:
                space = tenant.space = tenant.space or await self._in_thread(lambda: UserSpace(self._shelf, user))
                work = prepare()
                return await self._in_thread(lambda: work(space))

        # A thread cannot be stopped, so the turn lasts even if the caller hangs up.
        return await asyncio.shield(take_turn())

    async def _in_thread(self, work: Callable[[], Result]) -> Result:
        try:
            return await asyncio.get_running_loop().run_in_executor(self._threads, work)
        except OSError as error:
            raise StokerError(f"the artifact store has failed: {error.strerror or error}; tell an admin") from None
