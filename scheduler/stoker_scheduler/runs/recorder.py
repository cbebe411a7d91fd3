"""Committing runs' reports without holding up the scheduler.

Reports that wait together are merged in a thread and share one commit, which alone runs on the event loop. A rest
after it keeps their share of the loop small, however many runs report.
"""

import asyncio
import logging
import time
from contextlib import closing
from functools import partial

from stoker.errors import NotFound, StokerError, Unavailable
from stoker_protos.runs_pb2 import RunReport
from stoker_scheduler.runs import reports
from stoker_scheduler.runs.reports import Draft
from stoker_scheduler.store import runs
from stoker_scheduler.store.database import Store
from stoker_scheduler.store.sql import FAILURES

# After each commit, a rest of so many times its length, up to a bound.
_REST_FACTOR = 4
_LONGEST_REST_SECONDS = 0.5
# A commit takes no further report once it has so many curves to write.
_CURVES_IN_COMMIT = 200

# What was left out of a report, or why all of it was.
_Outcome = list[str] | StokerError

log = logging.getLogger(__name__)


class Recorder:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._waiting: list[tuple[RunReport, asyncio.Future[_Outcome]]] = []
        self._worker: asyncio.Task[None] | None = None

    async def record(self, report: RunReport) -> list[str]:
        """Returns warnings, once the report is on disk."""
        reports.check(report)
        reply: asyncio.Future[_Outcome] = asyncio.get_running_loop().create_future()
        self._waiting.append((report, reply))
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        if isinstance(outcome := await reply, StokerError):
            raise outcome
        return outcome

    async def _work(self) -> None:
        while self._waiting:
            batch, rest = self._take_batch(), 0.0
            try:
                drafts, outcomes = await asyncio.to_thread(self._merge, [report for report, _ in batch])
                began_at = time.monotonic()
                with self._store.connection as sql:
                    for job_id, draft in drafts.items():
                        runs.save(sql, job_id, draft.run, draft.curves.values(), draft.packages)
                rest = min(_REST_FACTOR * (time.monotonic() - began_at), _LONGEST_REST_SECONDS)
            except FAILURES as error:
                outcomes = [Unavailable(f"the controller cannot write to its store ({error})")] * len(batch)
            except Exception:
                log.exception("reports of runs were not recorded")
                outcomes = [StokerError("the controller failed on this report; its log has the details")] * len(batch)
            for (_, reply), outcome in zip(batch, outcomes, strict=True):
                if not reply.cancelled():
                    reply.set_result(outcome)
            await asyncio.sleep(rest)

    def _take_batch(self) -> list[tuple[RunReport, asyncio.Future[_Outcome]]]:
        count = curves = 0
        while count < len(self._waiting) and curves < _CURVES_IN_COMMIT:
            curves += len(self._waiting[count][0].curves) or 1
            count += 1
        batch, self._waiting = self._waiting[:count], self._waiting[count:]
        return batch

    def _merge(self, batch: list[RunReport]) -> tuple[dict[int, Draft], list[_Outcome]]:
        drafts: dict[int, Draft] = {}
        outcomes: list[_Outcome] = []
        with closing(self._store.snapshot()) as sql:
            for report in batch:
                job_id = report.attempt.job_id
                if job_id not in drafts and (run := runs.record_of(sql, job_id)) is not None:
                    drafts[job_id] = Draft(run)
                if job_id in drafts:
                    outcomes.append(reports.apply(drafts[job_id], report, partial(runs.curve_of, sql, job_id)))
                else:
                    outcomes.append(NotFound(f"job {job_id} is not a run, and has no record to report to"))
        return drafts, outcomes
