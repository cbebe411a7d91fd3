"""Looking at the GPUs' health: often while jobs have them, and once more before each job lets go of them."""

import asyncio
import logging
from contextlib import suppress

from google.protobuf.message import DecodeError

from stoker import clock
from stoker.files import write_durably
from stoker_agent.core.gpu_health import GpuHealth, holders_on
from stoker_agent.core.state import JobKey, Node
from stoker_agent.outbox import Outbox
from stoker_agent.site import Site
from stoker_protos.node_pb2 import GpuLedger, Report

_LOOK_SECONDS = 2
# Longer than the time between two inventories, whose surveys will then do.
_IDLE_SURVEY_SECONDS = 15

log = logging.getLogger(__name__)


class GpuWatch:
    def __init__(self, site: Site, node: Node, outbox: Outbox) -> None:
        self._site, self._node, self._outbox = site, node, outbox
        self._path = site.layout.node(site.name) / "gpu-health"
        self._looking = asyncio.Lock()
        ledger = GpuLedger()
        with suppress(OSError, DecodeError):
            ledger = GpuLedger.FromString(self._path.read_bytes())
        self._health = GpuHealth(ledger)
        self._saved = ledger.SerializeToString(deterministic=True)
        for report in ledger.unacknowledged:
            outbox.add(report)

    async def keep_watching(self) -> None:
        driver = self._site.machine.driver
        while True:
            if driver.latest.driver_version or driver.latest.faults:
                has_strays = any(strays.pids for strays in self._health.ledger.strays.values())
                await self._look(_LOOK_SECONDS if has_strays or holders_on(self._node) else _IDLE_SURVEY_SECONDS)
            await asyncio.sleep(_LOOK_SECONDS)

    async def see_off(self, job: JobKey) -> None:
        """The controller hears of a fault that killed the job, or of what it left behind, before it hears it gone."""
        if any(gpu.uuid for gpu in self._node.jobs[job].record.share(self._site.name).gpus):
            await self._look(0, leaving=job)

    async def _look(self, max_age_seconds: float, leaving: JobKey | None = None) -> None:
        driver, node = self._site.machine.driver, self._node
        async with self._looking:
            # Those of before the survey too: its processes may be of a job that has gone since.
            before = holders_on(node)
            survey, xids = await asyncio.to_thread(lambda: (driver.survey(max_age_seconds), driver.take_xids()))
            troubles = self._health.faults(survey, xids, holders_on(node))
            if node.settings.HasField("strays"):
                staying = holders_on(node, but=leaving) if leaving else {**before, **holders_on(node)}
                troubles += self._health.strays(survey, staying, node.settings.strays, before.keys() - staying.keys())
            if troubles or bool(survey.faults) != bool(self._site.inventory.gpu_fault):
                self._site.machine.set_gpus(self._site.inventory, survey)
                self._outbox.add(Report(inventory=self._site.inventory))
            for trouble in troubles:
                self._tell(trouble)
            await self._save()

    def _tell(self, trouble: Report.GpuTrouble) -> None:
        fault = trouble.fault
        fault.at = clock.now()
        log.warning("GPU %s: %s", fault.gpu.uuid or fault.gpu.index, "clear" if trouble.cleared else fault.description)
        report = Report(gpu_trouble=trouble)
        self._health.ledger.unacknowledged.append(report)
        self._outbox.add(report)

    async def _save(self) -> None:
        ledger = self._health.ledger
        while ledger.unacknowledged and not self._outbox.holds(ledger.unacknowledged[0]):
            del ledger.unacknowledged[0]
        if (content := ledger.SerializeToString(deterministic=True)) != self._saved:
            # On a full disk the outbox is all that there is, until a later look succeeds.
            with suppress(OSError):
                await asyncio.to_thread(write_durably, self._path, content)
                self._saved = content
