"""Answering a query for runs. It runs in a thread."""

from collections.abc import Iterator
from contextlib import closing

from stoker.errors import StokerError
from stoker.jobs import gpus_in, run_seconds
from stoker.runs.columns import meets, rank_of
from stoker_protos.runs_pb2 import Run, RunPage, RunQuery
from stoker_scheduler.runs.viewers import Viewer
from stoker_scheduler.store.run_search import RunSearch

MAX_TERMS = 32
MAX_NAMED = 10_000
# A page ends with the run that takes it past this.
_PAGE_BYTES = 1 << 20


def check(query: RunQuery) -> None:
    if max(len(query.conditions), len(query.order), len(query.states)) > MAX_TERMS:
        raise StokerError(f"a query has at most {MAX_TERMS} conditions, and as many columns to sort by")
    if max(len(query.job_ids), len(query.users), len(query.curve_names)) > MAX_NAMED:
        raise StokerError(f"a query names at most {MAX_NAMED} jobs, users or curves")


def pages(search: RunSearch, query: RunQuery, viewer: Viewer, now: float) -> Iterator[RunPage]:
    with closing(search):
        ids = search.ids(query)
        if query.states or query.conditions or query.order:
            ids = _chosen(search, ids, query, now)
        page, size = RunPage(total=len(ids)), 0
        for job_id in ids[query.offset :][: query.limit or None]:
            if size > _PAGE_BYTES:
                yield page
                page, size = RunPage(total=len(ids)), 0
            run = _run(search, job_id, now)
            run.packages.extend(search.packages(job_id) if query.with_packages else ())
            run.curves.extend(search.curves(job_id, query.curve_names) if query.with_curves else ())
            viewer.withhold_from(run)
            page.runs.append(run)
            size += run.ByteSize()
        yield page


def _chosen(search: RunSearch, ids: list[int], query: RunQuery, now: float) -> list[int]:
    """Only what they are sorted by is kept of the runs meanwhile."""
    ranks = {}
    for job_id in ids:
        run = _run(search, job_id, now)
        if (not query.states or run.job.state in query.states) and all(meets(run, each) for each in query.conditions):
            ranks[job_id] = [rank_of(run, order) for order in query.order]
    columns = zip(*ranks.values(), strict=True)
    chosen = list(ranks)
    for order, column in reversed(list(zip(query.order, columns, strict=False))):
        chosen.sort(key=dict(zip(ranks, column, strict=True)).__getitem__, reverse=order.descending)
    return chosen


def _run(search: RunSearch, job_id: int, now: float) -> Run:
    run, attempts = search.run(job_id)
    run.job.CopyFrom(attempts[-1])
    for job in attempts:
        run.run_seconds += run_seconds(job, now)
        # As `stoker usage` counts them.
        if job.started_at and not job.uncharged:
            run.gpu_seconds += sum(map(gpus_in, job.allocation)) * max(0, (job.ended_at or now) - job.started_at)
    return run
