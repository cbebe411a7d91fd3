"""Measuring what retained jobs keep on this node, and holding them to its budget."""

import asyncio
import os
import time
from collections.abc import Iterator
from contextlib import suppress

from stoker.errors import Unavailable
from stoker_agent.agent import Agent
from stoker_agent.core.budget import Kept, over_budget
from stoker_agent.core.state import JobKey, JobRecord, Phase
from stoker_agent.keeper.protocol import Chunk, MeasureTree
from stoker_protos.cluster_pb2 import RetainedFiles
from stoker_protos.node_pb2 import Report

_ROUND_SECONDS = 0.5
# Walking a large tree is not free, so a job in which a shell may be writing waits this long between walks.
_REMEASURE_SECONDS = 30


class Retention:
    """It keeps nothing on disk: the next agent measures every job again."""

    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._bytes: dict[JobKey, int] = {}
        self._measured_at: dict[JobKey, float] = {}
        # Only a shell changes a retained job's files.
        self._entered: set[JobKey] = set()
        # The controller has been asked to close their windows.
        self._dropped: set[JobKey] = set()

    def note_shell(self, key: JobKey) -> None:
        self._entered.add(key)

    async def keep_measuring(self) -> None:
        while True:
            await asyncio.sleep(_ROUND_SECONDS)
            for record in [record for record in self._retained() if self._is_due(record.key)]:
                if not self._has_shell(record.key):
                    self._entered.discard(record.key)
                self._bytes[record.key] = await self._measure(record)
                self._measured_at[record.key] = time.monotonic()

    async def keep_to_budget(self) -> None:
        """Apart from measuring, so that one large tree holds up neither the count nor the others' figures."""
        while True:
            await asyncio.sleep(_ROUND_SECONDS)
            self._forget_the_gone()
            self._publish()
            # The budget comes from the controller.
            if self._agent.connected_at is not None:
                self._drop_the_excess()

    def _retained(self) -> Iterator[JobRecord]:
        return (job.record for job in self._agent.node.jobs.values() if job.phase is Phase.RETAINED)

    def _has_shell(self, key: JobKey) -> bool:
        return any(not step.ended for step in self._agent.node.steps_of(key))

    def _is_due(self, key: JobKey) -> bool:
        if key not in self._measured_at:
            return True
        if self._has_shell(key):
            self._entered.add(key)
            return time.monotonic() - self._measured_at[key] > _REMEASURE_SECONDS
        return key in self._entered

    async def _measure(self, record: JobRecord) -> int:
        if not record.account:
            return 0
        site, total = self._agent.site, 0
        for path in filter(os.path.lexists, site.records.disk_paths(record)):
            with suppress(Unavailable):
                async with site.keepers.converse(site.keepers.current, MeasureTree(record.account, path)) as link:
                    reply, _ = await link.receive()
                    total += reply.file_size if isinstance(reply, Chunk) else 0
        return total

    def _forget_the_gone(self) -> None:
        keys = {record.key for record in self._retained()}
        for key in self._bytes.keys() - keys:
            del self._bytes[key], self._measured_at[key]
        self._entered &= keys
        self._dropped &= {record.key for record in self._retained() if _is_by_default(record)}

    def _publish(self) -> None:
        inventory = self._agent.site.inventory
        if {JobKey.of(files.attempt): files.bytes for files in inventory.retained} != self._bytes:
            del inventory.retained[:]
            inventory.retained.extend(RetainedFiles(attempt=key.message(), bytes=n) for key, n in self._bytes.items())
            self._agent.outbox.add(Report(inventory=inventory))

    def _drop_the_excess(self) -> None:
        settings = self._agent.node.settings
        kept = (self._weigh(record) for record in self._retained() if record.key not in self._dropped)
        for key in over_budget(kept, settings.retained_jobs, settings.retained_disk_mb << 20):
            self._dropped.add(key)
            self._agent.outbox.add(Report(retention_dropped=Report.RetentionDropped(attempt=key.message())))

    def _weigh(self, record: JobRecord) -> Kept:
        may_drop = _is_by_default(record) and not self._has_shell(record.key)
        return Kept(record.key, record.retain_until, self._bytes.get(record.key, 0), may_drop)


def _is_by_default(record: JobRecord) -> bool:
    return record.end is not None and record.end.retained_by_default
