"""Dropping old history, a slice at a time. A script or an environment goes with its last job, by trigger."""

from collections.abc import Callable, Iterator
from contextlib import closing

from stoker_scheduler.store.database import Store
from stoker_scheduler.store.sql import Writer

# What one slice looks at, and what it may delete.
SLICE_JOBS = 200
SLICE_ROWS = 1000

_NEXT_JOBS = """
    SELECT id, max(array_id), min(submitted_at), max(ended_at), count(*) FILTER (WHERE is_live OR is_retained)
    FROM jobs WHERE id > ? AND id < (SELECT max(id) FROM jobs) GROUP BY id ORDER BY id LIMIT ?"""
_HAS_TASKS = "SELECT 1 FROM jobs WHERE array_id = :id AND id != :id LIMIT 1"
# A job's own rows go last, so that nothing of it is orphaned if the controller stops halfway.
_PARTS = (*((table, "job_id") for table in ("runs", "curves", "packages", "events", "steps")), ("jobs", "id"))


def last_id_beyond(store: Store, count: int) -> int:
    """That of the newest job that is not among the newest `count`, or 0. It may take seconds, so call it in a thread.

    Jobs are counted, since ids leap at a restore and when `first_id` is raised.
    """
    with closing(store.snapshot()) as sql:
        (span,) = sql.execute("SELECT (SELECT max(id) FROM jobs) - (SELECT min(id) FROM jobs)").fetchone()
        beyond = "SELECT DISTINCT id FROM jobs ORDER BY id DESC LIMIT 1 OFFSET ?"
        row = sql.execute(beyond, (count,)).fetchone() if (span or 0) >= count else None
    return int(row[0]) if row else 0


def prune_jobs(sql: Writer, ended_before: float, up_to_id: int, is_needed: Callable[[int], bool]) -> Iterator[None]:
    """Drop the jobs that are too old by either measure, and yield after each slice.

    The newest job always stays, for the next id is counted from it. So does the record that names an
    array, until its tasks have gone.
    """
    position, is_done = 0, False
    while not is_done:
        with sql:
            allowance = SLICE_ROWS
            rows = sql.execute(_NEXT_JOBS, (position, SLICE_JOBS)).fetchall()
            is_done = not rows
            for job_id, array_id, submitted_at, ended_at, is_in_use in rows:
                if job_id > up_to_id and submitted_at >= ended_before:
                    # Whatever has a higher id ended later still.
                    is_done = True
                    break
                is_due = not is_in_use and (job_id <= up_to_id or ended_at < ended_before)
                if is_due and not _is_kept(sql, job_id, array_id, is_needed):
                    allowance = _delete(sql, job_id, allowance)
                    if not allowance:
                        break
                position = job_id
        yield


def prune_audit(sql: Writer, before: float) -> Iterator[None]:
    oldest = "DELETE FROM audit WHERE id IN (SELECT id FROM audit ORDER BY id LIMIT ?) AND at < ?"
    while True:
        with sql:
            if not sql.execute(oldest, (SLICE_ROWS, before)).rowcount:
                return
        yield


def _is_kept(sql: Writer, job_id: int, array_id: int | None, is_needed: Callable[[int], bool]) -> bool:
    if is_needed(job_id) or (array_id and is_needed(array_id)):
        return True
    return job_id == array_id and bool(sql.execute(_HAS_TASKS, {"id": job_id}).fetchone())


def _delete(sql: Writer, job_id: int, allowance: int) -> int:
    """Returns what is left of the allowance. With none left, some of the job may remain."""
    for table, column in _PARTS:
        some = f"DELETE FROM {table} WHERE rowid IN (SELECT rowid FROM {table} WHERE {column} = ? LIMIT ?)"
        allowance -= sql.execute(some, (job_id, allowance)).rowcount
    return allowance
