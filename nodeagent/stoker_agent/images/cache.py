"""The node's images: each is fetched once, held by the jobs that use it, and evicted when room is short."""

import asyncio
import logging
import math
import os
import secrets
import shutil
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from stoker.errors import StokerError
from stoker.images import LocalImage, RegistryImage, key_of_name, parse_image
from stoker.text import decode, legible
from stoker_agent.core.state import JobKey, JobRecord
from stoker_agent.images import credentials, downloads, tools
from stoker_agent.images.catalog import Catalog, Entry
from stoker_agent.images.downloads import Download
from stoker_agent.images.fetch import ORDER, Fetch
from stoker_agent.images.folders import Folders
from stoker_agent.images.orders import Image, News, Order, save
from stoker_agent.keeper.protocol import Account, Chunk, Finished, Stamp
from stoker_agent.keepers import Keepers
from stoker_protos.job_pb2 import Pull

# For so long a user's tag is taken to stand for what it did, which spares a burst of jobs the trip to the registry.
TAG_FRESH_SECONDS = 30
# For the controller to order again the steps that were waiting when the last agent died.
_RECOVERY_SECONDS = 120

log = logging.getLogger(__name__)


class ImageCache:
    def __init__(self, node_folder: Path, keepers: Keepers, tasks: asyncio.TaskGroup) -> None:
        # Set when `keys` has something new.
        self.changed = asyncio.Event()
        self._keepers = keepers
        self._tasks = tasks
        self._folders = Folders(node_folder)
        self._catalog = Catalog(self._folders.top)
        self._fetches: list[Fetch] = []
        # Jobs bring the settings.
        self._budget_bytes = math.inf
        self._untidy = asyncio.Event()
        self._tidying = asyncio.Lock()

    def recover(self, jobs: Iterable[JobKey]) -> None:
        """Take over from the last agent. `jobs` are all that the node has a record of."""
        for job in self._catalog.holders_other_than({str(job) for job in jobs}):
            self._catalog.release(job, time.time())
        for folder in self._folders.fetches.iterdir():
            self._adopt(folder)
        self._untidy.set()
        self._tasks.create_task(self._keep_tidy())

    def keys(self) -> list[str]:
        return sorted({key_of_name(name) for entry in self._catalog.entries.values() for name in entry.names})

    async def acquire(
        self,
        record: JobRecord,
        account: Account,
        image: bytes,
        directory: bytes,
        environment: Mapping[str, str],
        on_progress: Callable[[Pull], None],
    ) -> Image:
        """The image stays until `release`, and until then the same name gives the job the same version."""
        source, job = parse_image(image, directory), str(record.key)
        self._budget_bytes = record.settings.image_cache_mb << 20
        if held := self._catalog.held(job, source.name):
            return held.image
        try:
            version = await self._stamp(account, source) if isinstance(source, LocalImage) else source.digest
            if not (entry := self._ready(account, source, version)):
                timeout = record.settings.pull_timeout_seconds
                order = Order(account, decode(image), decode(directory), version, dict(environment), timeout)
                entry = await self._fetch_with_room(order, source, _reporter(image, on_progress))
            self._catalog.hold(job, source.name, entry)
        except (StokerError, OSError) as error:
            cause = tools.explained(error) if isinstance(error, OSError) else error
            raise StokerError(legible(f"cannot get the image {source.name}: {cause}")) from None
        return entry.image

    def release(self, job: JobKey) -> None:
        if self._catalog.release(str(job), time.time()):
            self._untidy.set()

    async def _stamp(self, account: Account, source: LocalImage) -> str:
        async with self._keepers.converse(self._keepers.current, Stamp(account, source.path)) as link:
            answer, stamp = await link.receive()
        if not isinstance(answer, Chunk):
            raise StokerError(answer.error if isinstance(answer, Finished) else "the node's keeper was lost")
        return stamp.decode()

    def _ready(self, account: Account, source: RegistryImage | LocalImage, version: str) -> Entry | None:
        versions, now = self._intact_versions(account, source.origin), time.time()
        if not version:
            fresh = (e for e in versions.values() if 0 <= now - e.names.get(source.name, 0) < TAG_FRESH_SECONDS)
            return next(fresh, None)
        if (entry := versions.get(version)) and source.name not in entry.names:
            self._catalog.confirm(account, source.name, entry, now)
            self.changed.set()
        return entry

    def _intact_versions(self, account: Account, origin: str) -> dict[str, Entry]:
        """A user can delete their own copy."""
        for entry in self._catalog.versions(account, origin).values():
            if not os.path.lexists(self._folders.unpacked(entry.uid, entry.id)):
                self._catalog.drop(entry)
        return self._catalog.versions(account, origin)

    async def _fetch_with_room(
        self, order: Order, source: RegistryImage | LocalImage, watcher: Callable[[News], None]
    ) -> Entry:
        try:
            return await self._fetch(order, source, watcher)
        except tools.DiskFull:
            if not await self._tidy(budget_bytes=0):
                raise
        return await self._fetch(order, source, watcher)

    async def _fetch(self, order: Order, source: RegistryImage | LocalImage, watcher: Callable[[News], None]) -> Entry:
        while True:
            alike = (f for f in self._fetches if f.source == source and _is_alike(f.order, order) and not f.abandoned)
            fetch = next(alike, None) or self._begin(order, source)
            watcher(fetch.news)
            fetch.watchers.append(watcher)
            try:
                await fetch.ended.wait()
            finally:
                fetch.watchers.remove(watcher)
            if fetch.failure:
                raise fetch.failure
            # A version that the worker was told of may have been evicted since.
            if entry := self._catalog.versions(order.account, source.origin).get(fetch.news.version):
                return entry

    def _begin(self, wish: Order, source: RegistryImage | LocalImage) -> Fetch:
        folder = self._folders.fetches / secrets.token_hex(8)
        order = replace(
            wish,
            known=list(self._catalog.versions(wish.account, source.origin)),
            destination=str(self._folders.unpacked(wish.account.uid, folder.name)),
            downloads=str(self._folders.downloads),
            keeper=self._keepers.current,
        )
        try:
            self._folders.admit(order.account)
            folder.mkdir()
            save(folder / ORDER, order)
        except OSError as error:
            shutil.rmtree(folder, ignore_errors=True)
            raise tools.explained(error) from None
        return self._follow(Fetch(folder, order, self._keepers))

    def _adopt(self, folder: Path) -> None:
        try:
            fetch = Fetch(folder, Order.load(folder / ORDER), self._keepers, patience=_RECOVERY_SECONDS)
        except (OSError, ValueError, KeyError, TypeError, StokerError):
            shutil.rmtree(folder, ignore_errors=True)
            return
        if fetch.order.keeper == self._keepers.current:
            self._follow(fetch)
        else:
            fetch.stop()
            fetch.forget()

    def _follow(self, fetch: Fetch) -> Fetch:
        self._fetches.append(fetch)
        self._tasks.create_task(self._see_through(fetch))
        return fetch

    async def _see_through(self, fetch: Fetch) -> None:
        try:
            fetch.news = await fetch.run()
            self._record(fetch)
        except (StokerError, OSError) as error:
            fetch.failure = tools.explained(error) if isinstance(error, OSError) else error
        self._fetches.remove(fetch)
        fetch.forget()
        # In this order, so that those who wait have their holds before anything is evicted.
        fetch.ended.set()
        self._untidy.set()

    def _record(self, fetch: Fetch) -> None:
        account, source, news, now = fetch.order.account, fetch.source, fetch.news, time.time()
        entry = self._catalog.versions(account, source.origin).get(news.version)
        if news.image and not entry:
            entry = Entry(fetch.id, account.uid, account.gid, source.origin, news.version, news.image, news.disk_bytes)
            self._catalog.add(entry)
            log.info("image %s is ready for %s", legible(source.name), account.name)
        if entry:
            if source.name not in entry.names:
                self.changed.set()
            self._catalog.confirm(account, source.name, entry, now)

    async def _keep_tidy(self) -> None:
        while await self._untidy.wait():
            self._untidy.clear()
            try:
                await self._tidy(self._budget_bytes)
            except OSError as error:
                log.error("cannot tidy the image cache: %s", error)

    async def _tidy(self, budget_bytes: float) -> bool:
        """Evict until the rest fits, and say whether that freed anything."""
        async with self._tidying:
            kept = await asyncio.to_thread(downloads.survey, self._folders.downloads)
            used = sum(entry.disk_bytes for entry in self._catalog.entries.values()) + sum(d.disk_bytes for d in kept)
            # No await may come between choosing an entry and dropping it, or a job could take hold of it.
            evicted = _to_evict([*self._catalog.idle(), *kept], excess_bytes=used - budget_bytes)
            for entry in (item for item in evicted if isinstance(item, Entry)):
                self._catalog.drop(entry)
                self.changed.set()
            await self._folders.sweep(self._keepers, keep={*self._catalog.entries, *(f.id for f in self._fetches)})
            for download in (item for item in evicted if isinstance(item, Download)):
                await asyncio.to_thread(downloads.remove_unless_in_use, download.folder)
            return any(item.disk_bytes for item in evicted)


def _to_evict(idle: list[Entry | Download], excess_bytes: float) -> list[Entry | Download]:
    """Whatever no name stands for any more, and then what was used longest ago."""

    def is_superseded(item: Entry | Download) -> bool:
        return isinstance(item, Entry) and not item.names

    chosen = []
    for item in sorted(idle, key=lambda item: (not is_superseded(item), item.used_at)):
        if excess_bytes > 0 or is_superseded(item):
            chosen.append(item)
            excess_bytes -= item.disk_bytes
    return chosen


def _is_alike(one: Order, other: Order) -> bool:
    def essence(order: Order) -> tuple[object, ...]:
        return order.account, order.version, [order.environment.get(name) for name in credentials.VARIABLES]

    return essence(one) == essence(other)


def _reporter(image: bytes, on_progress: Callable[[Pull], None]) -> Callable[[News], None]:
    """Passes on only what has changed."""
    last = None

    def report(news: News) -> None:
        nonlocal last
        pull = Pull(image=image, stage=news.stage, done_bytes=news.done_bytes, total_bytes=news.total_bytes)
        if pull != last and not news.failure and not news.version:
            last = pull
            on_progress(pull)

    return report
