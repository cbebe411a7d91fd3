"""Fetching what an explanation needs from the store. It never yields, so it sees the cluster between two batches."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice

from stoker.errors import StokerError
from stoker.indices import IndexSet
from stoker.selectors import describe
from stoker_protos.controller_pb2 import JobSelector
from stoker_protos.job_pb2 import PENDING, Job
from stoker_protos.why_pb2 import Explanation
from stoker_scheduler.core import arrays
from stoker_scheduler.core.cluster import Cluster
from stoker_scheduler.core.events import Caller
from stoker_scheduler.core.outcome import Verdict
from stoker_scheduler.core.selection import not_theirs, select
from stoker_scheduler.core.why import tasks
from stoker_scheduler.core.why.answer import Dossier, explain
from stoker_scheduler.store.database import Store

# Further failed tasks of an array are told apart by their state and exit alone.
_MOST_TASKS_LOOKED_INTO = 2000
# Besides the script.
_LAST_STEPS, _LAST_STEPS_OF_A_TASK = 2000, 10


def answer(cluster: Cluster, store: Store, selector: JobSelector, caller: Caller) -> Explanation:
    if selector.HasField("step_id"):
        raise StokerError(f"{describe(selector)} is a step; name its job")
    records = select(cluster, selector, with_ended=True)
    if not caller.may_touch(records[0]):
        raise not_theirs(records[0])
    if (asked := IndexSet.parse(selector.tasks)) and len(records) > 1:
        records = [arrays.copy_for(job, arrays.tasks_of(job) & asked) for job in records]
    return _explain(cluster, store, records)


def verdict(cluster: Cluster, store: Store, wanted: Verdict) -> Explanation | None:
    """None for a job that history no longer has."""
    if wanted.whole_array:
        records = cluster.family(wanted.job_id)
    else:
        job = cluster.jobs.get(wanted.job_id)
        job = job if job and job.attempt == wanted.attempt else store.attempt(wanted.job_id, wanted.attempt)
        records = [job] if job else []
    return _explain(cluster, store, records) if records else None


@contextmanager
def at_present(cluster: Cluster) -> Iterator[Cluster]:
    """Its time is that of the last batch, which may be seconds ago."""
    then, cluster.now = cluster.now, time.time()
    try:
        yield cluster
    finally:
        cluster.now = then


def _explain(cluster: Cluster, store: Store, records: Sequence[Job]) -> Explanation:
    if len(records) == 1:
        return explain(cluster, _dossier(store, records[0]))
    failed = islice(filter(tasks.has_failed, records), _MOST_TASKS_LOOKED_INTO)
    steps = {job.id: store.last_steps(job, _LAST_STEPS_OF_A_TASK) for job in failed}
    summary, example = tasks.summarize(cluster, [Dossier(job, steps.get(job.id, ())) for job in records])
    if summary.verdict not in (Explanation.COMPLETED, Explanation.RUNNING):
        # Tasks that wait in one record wait alike, and are explained together.
        summary.example.CopyFrom(explain(cluster, _dossier(store, cluster.jobs.get(example.id, example))))
    return summary


def _dossier(store: Store, job: Job) -> Dossier:
    last = store.attempt(job.id, job.attempt - 1) if job.attempt else None
    previous = Dossier(last, store.last_steps(last, _LAST_STEPS)) if last else None
    steps = () if job.state == PENDING else store.last_steps(job, _LAST_STEPS)
    return Dossier(job, steps, store.story(job), previous)
