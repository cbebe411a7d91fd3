"""Keeping the store to the history that [limits] asks for, in the gaps between batches."""

import asyncio
import logging
import time
from collections.abc import Iterator

from stoker_scheduler.engine import Engine
from stoker_scheduler.store.database import Store
from stoker_scheduler.store.pruning import last_id_beyond, prune_audit, prune_jobs
from stoker_scheduler.store.sql import FAILURES

_SWEEP_SECONDS = 60
# After each slice, a rest of so many times its length.
_REST_FACTOR = 9

log = logging.getLogger(__name__)


async def keep_history_short(engine: Engine, store: Store) -> None:
    started_at, began = time.time(), time.monotonic()
    while True:
        # A clock that is set years ahead by mistake must not wipe out the history.
        now = min(time.time(), started_at + time.monotonic() - began)
        try:
            most = engine.cluster.config.limits.history_jobs
            up_to_id = await asyncio.to_thread(last_id_beyond, store, most) if most else 0
            slice_began = time.monotonic()
            for _ in _sweep(engine, store, now, up_to_id):
                await asyncio.sleep(_REST_FACTOR * (time.monotonic() - slice_began))
                slice_began = time.monotonic()
        except FAILURES as error:
            log.warning("old history could not be dropped: %s", error)
        await asyncio.sleep(min(_SWEEP_SECONDS, engine.cluster.config.limits.history_seconds or _SWEEP_SECONDS))


def _sweep(engine: Engine, store: Store, now: float, up_to_id: int) -> Iterator[None]:
    limits = engine.cluster.config.limits
    ended_before = now - limits.history_seconds if limits.history_seconds else 0
    # Looked up each time, since a reload between two slices makes a new Cluster.
    yield from prune_jobs(store.connection, ended_before, up_to_id, lambda job: engine.cluster.needs_history_of(job))
    if limits.audit_history_seconds:
        yield from prune_audit(store.connection, now - limits.audit_history_seconds)
