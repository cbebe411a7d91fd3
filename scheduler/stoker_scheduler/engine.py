"""Running the core: apply a batch of events, commit, and only then reply and act.

A batch runs from its first event to its commit without yielding to the event loop. So whatever
reads the cluster between batches sees only what is on disk, and events that arrive during a sync
share the next one.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from stoker.config.model import Config
from stoker.errors import StokerError, Unavailable
from stoker_protos.access_pb2 import AuditEntry
from stoker_scheduler.core import clock, machine, reconfiguration
from stoker_scheduler.core.cluster import Cluster
from stoker_scheduler.core.events import Audited, Event, Reply
from stoker_scheduler.core.outcome import Effect, Outcome
from stoker_scheduler.core.restore import restore
from stoker_scheduler.store.database import Store
from stoker_scheduler.store.sql import OUTAGES
from stoker_scheduler.timekeeping import read_clock
from stoker_scheduler.vitals import Vitals

_RETRY_SECONDS = 1
# Nothing wakes the loop when the clock is set, and until the nodes have heard of that their credentials may be refused.
_LONGEST_SLEEP_SECONDS = 1

# The audit entry of the call that this task serves, until an event takes it along.
UNRECORDED: ContextVar[list[AuditEntry] | None] = ContextVar("unrecorded", default=None)

log = logging.getLogger(__name__)


class Engine:
    def __init__(
        self, config: Config, store: Store, perform: Callable[[list[Effect]], None], on_reload: Callable[[], None]
    ) -> None:
        self.cluster = _restored(config, store)
        self._store, self._perform, self._on_reload = store, perform, on_reload
        self.vitals = Vitals()
        self._loop = asyncio.get_running_loop()
        self._batch: list[tuple[Event[Any], asyncio.Future[Any]]] = []
        self._watchers: dict[int, set[asyncio.Future[None]]] = {}
        self._wake: asyncio.Handle = self._loop.call_soon(self._run_batch)

    def send(self, event: Event[Reply]) -> asyncio.Future[Reply]:
        """The event happens even if the sender stops waiting for the reply."""
        if unrecorded := UNRECORDED.get():
            event = Audited(unrecorded.pop(), event)
        if not self._batch:
            self._wake.cancel()
            self._wake = self._loop.call_soon(self._run_batch)
        reply: asyncio.Future[Reply] = self._loop.create_future()
        self._batch.append((event, reply))
        return reply

    @contextmanager
    def watching(self, job_id: int) -> Iterator[asyncio.Future[None]]:
        """Done at the next commit that touches this job, its steps or, for an array, any of its tasks."""
        changed: asyncio.Future[None] = self._loop.create_future()
        self._watchers.setdefault(job_id, set()).add(changed)
        try:
            yield changed
        finally:
            self._watchers[job_id].discard(changed)
            if not self._watchers[job_id]:
                del self._watchers[job_id]

    def reconfigure(self, config: Config) -> None:
        """If this fails, the cluster is as it was."""
        cluster = _restored(config, self._store)
        reconfiguration.carry_over(self.cluster, cluster)
        self.cluster = cluster
        self._wake.cancel()
        self._wake = self._loop.call_soon(self._run_batch)

    def check_lead(self) -> None:
        """A controller that was frozen past its lease goes no further."""
        self._store.check_lead()

    def stop(self) -> None:
        self._wake.cancel()

    def _run_batch(self) -> None:
        self.check_lead()
        batch, self._batch, began_at = self._batch, [], time.monotonic()
        now, setting = read_clock()
        try:
            if seconds := clock.follow(self.cluster, setting, now):
                log.warning("the clock has been set by %+.0f s; the times of live jobs move with it", seconds)
            replies = [self._apply(event, now) for event, _ in batch]
            outcome = machine.settle(self.cluster, now)
            if outcome.changes:
                self._store.commit(outcome.changes)
                self.vitals.on_committed(outcome.changes, time.monotonic() - began_at)
        except Exception as error:
            replies = [self._roll_back(error)] * len(batch)
            delay: float = _RETRY_SECONDS
        else:
            self.check_lead()
            self._perform(outcome.effects)
            self._wake_watchers(outcome)
            delay = (machine.next_alarm(self.cluster) or now + _LONGEST_SLEEP_SECONDS) - now
        for (_, future), reply in zip(batch, replies, strict=True):
            if not future.cancelled():
                (future.set_exception if isinstance(reply, StokerError) else future.set_result)(reply)
        self._wake = self._loop.call_later(min(delay, _LONGEST_SLEEP_SECONDS), self._run_batch)

    def _apply(self, event: Event[Reply], now: float) -> Reply | StokerError:
        try:
            return machine.apply(self.cluster, event, now)
        except StokerError as refusal:
            return refusal

    def _roll_back(self, error: Exception) -> StokerError:
        """Memory is ahead of the disk, by a failed commit or a handler that broke off: start again from the disk."""
        is_disk = isinstance(error, OUTAGES)
        self.vitals.on_failed(f"the store cannot be written: {error}" if is_disk else "")
        log.error("a batch was not committed: %s", error, exc_info=not is_disk)
        try:
            self.cluster = _restored(self.cluster.config, self._store)
        except Exception:
            log.exception("the store cannot be read")
            raise SystemExit(1) from None
        self._on_reload()
        if is_disk:
            return Unavailable(f"the controller cannot write to its store ({error}); nothing was changed")
        return StokerError("the controller failed on this request and changed nothing; its log has the details")

    def _wake_watchers(self, outcome: Outcome) -> None:
        if not self._watchers:
            return
        touched = {job_id for job_id, _, _ in outcome.changes.steps}
        for job in outcome.changes.jobs.values():
            touched.update((job.id, job.array.job_id))
        for job_id in touched & self._watchers.keys():
            for changed in self._watchers[job_id]:
                if not changed.done():
                    changed.set_result(None)


def _restored(config: Config, store: Store) -> Cluster:
    """At the time that it is by the stored records' clock. The first batch deals with any jump since."""
    live, (now, setting) = store.load(), read_clock()
    return restore(config, store, live, now - clock.jump(live.clock, setting))
