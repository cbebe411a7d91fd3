"""The answer about an array: its tasks by how they fare, and the one that most wants a look."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

from stoker.exits import shell_status
from stoker.indices import IndexSet
from stoker.jobs import has_ended
from stoker.why import words
from stoker_protos.job_pb2 import CANCELLED, COMPLETED, PENDING, Job, State
from stoker_protos.why_pb2 import Explanation
from stoker_scheduler.core import arrays, listing
from stoker_scheduler.core.cluster import Cluster
from stoker_scheduler.core.why import ended
from stoker_scheduler.core.why.answer import Dossier, heading

_MOST_GROUPS = 12
_SUMMARIES = {
    Explanation.OUT_OF_MEMORY: "ran out of memory",
    Explanation.OUT_OF_GPU_MEMORY: "ran out of GPU memory",
    Explanation.TIME_LIMIT: "reached the time limit",
    Explanation.NODE_LOST: "lost a node",
    Explanation.GPU_FAULT: "met a GPU fault",
    Explanation.LAUNCH_FAILURE: "could not start",
    Explanation.UPLOAD_FAILURE: "could not upload",
    Explanation.DEADLINE: "missed the deadline",
    Explanation.BROKEN_DEPENDENCY: "had a broken dependency",
}


class _Fate(NamedTuple):
    # Lower wants a look sooner.
    urgency: int
    verdict: Explanation.Verdict.ValueType
    summary: str


def has_failed(job: Job) -> bool:
    return has_ended(job) and job.state not in (COMPLETED, CANCELLED)


def summarize(cluster: Cluster, dossiers: Sequence[Dossier]) -> tuple[Explanation, Job]:
    """Also returns the task to take as the example: the first of the commonest failure, or else one that waits."""
    alike: dict[_Fate, list[Job]] = {}
    for dossier in dossiers:
        alike.setdefault(_fate(cluster, dossier), []).append(dossier.job)
    tasks = {fate: _tasks_of(jobs) for fate, jobs in alike.items()}
    fates = sorted(alike, key=lambda fate: (fate.urgency, -len(tasks[fate]), fate.summary))
    example = min(alike[fates[0]], key=lambda job: arrays.tasks_of(job).min)

    answer = heading(cluster, example)
    answer.job, answer.verdict, answer.attempt = str(example.array.job_id), fates[0].verdict, 0
    total, first = sum(map(len, tasks.values())), len(tasks[fates[0]])
    failed = sum(len(tasks[fate]) for fate in fates if not fate.urgency)
    if failed > first:
        answer.headline = f"{failed} of {total} tasks have failed."
    else:
        answer.headline = f"{f'All {total}' if first == total else f'{first} of {total}'} tasks: {fates[0].summary}."
    for fate in fates[:_MOST_GROUPS]:
        answer.tasks.add(tasks=str(tasks[fate]), count=len(tasks[fate]), verdict=fate.verdict, summary=fate.summary)
    if rest := sum(len(tasks[fate]) for fate in fates[_MOST_GROUPS:]):
        answer.evidence.append(f"{rest} more fared in other ways; `sacct -j {answer.job}` lists them all.")
    return answer, example


def _tasks_of(jobs: list[Job]) -> IndexSet:
    """A million waiting tasks are mostly one record, and need not be counted one by one."""
    if len(jobs) == 1:
        return arrays.tasks_of(jobs[0])
    each = (arrays.tasks_of(job) if job.array.tasks else [job.array.task_id] for job in jobs)
    return IndexSet.of(chain.from_iterable(each))


def _fate(cluster: Cluster, dossier: Dossier) -> _Fate:
    job = dossier.job
    if job.state == PENDING:
        return _Fate(1, Explanation.WAITING, f"waiting ({listing.explained(cluster, job).reason or 'None'})")
    if not has_ended(job):
        return _Fate(2, Explanation.RUNNING, State.Name(job.state).lower())
    if job.state == COMPLETED:
        return _Fate(4, Explanation.COMPLETED, "completed")
    ended.judge(answer := Explanation(), job, dossier.steps)
    summary = _SUMMARIES.get(answer.verdict) or Explanation.Verdict.Name(answer.verdict).lower()
    if answer.verdict == Explanation.FAILED and shell_status(job.exit):
        summary = words.ending(job.exit).removeprefix("was ")
    return _Fate(0 if has_failed(job) else 3, answer.verdict, summary)
