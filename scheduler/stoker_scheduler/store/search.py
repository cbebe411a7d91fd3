"""Reading history on a connection of its own, so that a long search can run off the event loop."""

import json
from collections.abc import Iterable, Iterator

from stoker_protos.job_pb2 import Job, Step
from stoker_scheduler.core.listing import JobFilter
from stoker_scheduler.store.database import Store

_IS_LATEST = "NOT EXISTS (SELECT 1 FROM jobs AS later WHERE later.id = jobs.id AND later.attempt > jobs.attempt)"
_STEPS = """
    SELECT job_id, attempt, record FROM steps WHERE job_id IN (SELECT value FROM json_each(:ids))
    ORDER BY job_id, attempt, id"""


class Search:
    """The store as it is when this is made. Use it from one thread at a time."""

    def __init__(self, store: Store) -> None:
        self._sql = store.snapshot()

    def close(self) -> None:
        self._sql.close()

    def jobs_that_are_over(self, job_filter: JobFilter) -> Iterator[Job]:
        """The indexes narrow the search; the filter has the last word."""
        query = job_filter.query
        conditions = ["NOT is_live"]
        if job_filter.job_ids:
            ids = "(SELECT value FROM json_each(:ids))"
            # Said so that SQLite does not take an index of all that is over.
            conditions = ["is_live = FALSE", f"(id IN {ids} OR array_id IN {ids})"]
        elif query.users:
            conditions.append("user IN (SELECT value FROM json_each(:users))")
        if query.since:
            conditions.append("ended_at >= :since")
        if query.until:
            conditions.append("submitted_at <= :until")
        if query.only_retained:
            conditions.append("is_retained")
        if query.before_id:
            conditions.append("id < :before_id")
        if not query.include_earlier_attempts:
            conditions.append(_IS_LATEST)
        order = "ORDER BY id DESC" if query.latest else ""
        values = {
            "ids": json.dumps(list(job_filter.job_ids)),
            "users": json.dumps(list(query.users)),
            "since": query.since,
            "until": query.until,
            "before_id": query.before_id,
        }
        rows = self._sql.stream(f"SELECT record FROM jobs WHERE {' AND '.join(conditions)} {order}", values)
        records: Iterable[bytes] = (record for (record,) in rows)
        # Parsing is most of the cost, and a record holds its text as it is. Ids are not text there.
        if word := max((word for word in job_filter.words if _is_plain_text(word)), key=len, default="").encode():
            records = (record for record in records if word in record.lower())
        return job_filter.apply(map(Job.FromString, records))

    def steps_of(self, jobs: Iterable[Job]) -> list[Step]:
        found: dict[tuple[int, int], list[bytes]] = {(job.id, job.attempt): [] for job in jobs if job.started_at}
        for job_id, attempt, record in self._sql.execute(_STEPS, {"ids": json.dumps([key[0] for key in found])}):
            found.get((job_id, attempt), []).append(record)
        return [Step.FromString(record) for records in found.values() for record in records]


def _is_plain_text(word: str) -> bool:
    return word.isascii() and any(map(str.isalpha, word))
