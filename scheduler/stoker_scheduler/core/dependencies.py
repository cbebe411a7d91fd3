"""--dependency: which of a job's conditions are met, and which never can be."""

from enum import Enum, auto

from stoker import dependencies as syntax
from stoker.errors import StokerError
from stoker.indices import IndexSet
from stoker.jobs import has_ended
from stoker_protos.job_pb2 import COMPLETED, PENDING, Dependency, Job
from stoker_scheduler.core import arrays
from stoker_scheduler.core.cluster import Cluster, Namesakes, is_over, namesakes_of


class _Verdict(Enum):
    MET = auto()
    WAITING = auto()
    FAILED = auto()


def assign(cluster: Cluster, job: Job, text: str) -> None:
    """Give `job`, which may be a draft, the conditions of `text`."""
    conditions, job.any_dependency = syntax.parse(text)
    known = []
    for condition in conditions:
        if target := cluster.find(condition.job_id):
            condition.whole_array = target.array.job_id == target.id and not condition.HasField("task_id")
        elif condition.kind in ("afterok", "afternotok", "aftercorr"):
            raise StokerError(f"Job dependency problem: there is no job {condition.job_id}")
        if target or condition.kind == "singleton":
            known.append(condition)
    # A job that does not exist has nothing left to do, so a condition on its start or end is met.
    del job.dependencies[:]
    if len(known) == len(conditions) or not job.any_dependency:
        job.dependencies.extend(known)
    if job.id in cluster.jobs and _waits_for_itself(cluster, job):
        raise StokerError(f"Circular job dependency: job {job.id} would wait for itself")


def split_for_ended_pairs(cluster: Cluster, job: Job) -> None:
    """Under aftercorr, tasks whose counterparts have already ended go their own way."""
    for array_id in _paired_arrays(job):
        for record in cluster.family(array_id):
            _split_pair(cluster, job, record)


def wake_dependents(cluster: Cluster, moved: Job) -> None:
    keys: set[int | Namesakes] = {moved.id, moved.array.job_id, namesakes_of(moved)}
    for key in keys:
        for job_id in list(cluster.dependents[key]):
            job = cluster.jobs.get(job_id)
            if job is None or key not in _keys(job):
                cluster.dependents.discard(key, job_id)
                continue
            if moved.array.job_id in _paired_arrays(job):
                _split_pair(cluster, job, moved)
            cluster.to_review.add(job_id)


def settle(cluster: Cluster, job: Job) -> float | None:
    """Drop the conditions that are met and mark those that have failed. Returns when a delay runs out."""
    for key in _keys(job):
        cluster.dependents.discard(key, job.id)
    findings = [(condition, *_judge(cluster, job, condition)) for condition in job.dependencies]
    unmet = [finding for finding in findings if finding[1] is not _Verdict.MET]
    if len(unmet) < len(findings):
        unmet = [] if job.any_dependency else unmet
        del job.dependencies[:]
        job.dependencies.extend(condition for condition, _, _ in unmet)
        cluster.save(job)
    for condition, (_, verdict, _) in zip(job.dependencies, unmet, strict=True):
        condition.failed = verdict is _Verdict.FAILED
    for key in _keys(job):
        cluster.dependents.add(key, job.id)
    return min((due for _, _, due in unmet if due), default=None)


def can_never_be_met(job: Job) -> bool:
    failures = [condition.failed for condition in job.dependencies]
    return any(failures) and (all(failures) or not job.any_dependency)


def _keys(job: Job) -> set[int | Namesakes]:
    return {condition.job_id or namesakes_of(job) for condition in job.dependencies}


def _paired_arrays(job: Job) -> set[int]:
    return {each.job_id for each in job.dependencies if each.kind == "aftercorr" and each.whole_array}


def _split_pair(cluster: Cluster, job: Job, counterpart: Job) -> None:
    if job.array.tasks and is_over(counterpart) and (tasks := arrays.tasks_of(job) & arrays.tasks_of(counterpart)):
        arrays.split(cluster, job, tasks)


def _judge(cluster: Cluster, job: Job, condition: Dependency) -> tuple[_Verdict, float | None]:
    if condition.kind == "singleton":
        own = arrays.submission_id(job)
        rivals = (cluster.jobs[other] for other in cluster.namesakes[namesakes_of(job)])
        blocked = any((turn := arrays.submission_id(r)) < own or (turn > own and r.state != PENDING) for r in rivals)
        return _Verdict.WAITING if blocked else _Verdict.MET, None
    deciding = targets(cluster, job, condition)
    if condition.kind == "after":
        if any(target.state == PENDING for target in deciding):
            return _Verdict.WAITING, None
        began = max((target.started_at or target.ended_at for target in deciding), default=0)
        due = began + 60 * condition.delay_minutes
        return (_Verdict.MET, None) if due <= cluster.now else (_Verdict.WAITING, due)
    if not all(map(is_over, deciding)):
        return _Verdict.WAITING, None
    succeeded = all(target.state == COMPLETED for target in deciding)
    met = condition.kind == "afterany" or succeeded != (condition.kind == "afternotok")
    return _Verdict.MET if met else _Verdict.FAILED, None


def targets(cluster: Cluster, job: Job, condition: Dependency) -> list[Job]:
    """The records that decide a condition."""
    if condition.HasField("task_id"):
        return _holding(cluster, condition.job_id, IndexSet.of([condition.task_id]))
    if not condition.whole_array:
        return [target] if (target := cluster.find(condition.job_id)) else []
    is_paired = condition.kind == "aftercorr" and job.HasField("array")
    if is_paired and (counterparts := _holding(cluster, condition.job_id, arrays.tasks_of(job))):
        return counterparts
    # While any task is left, those that are over decide nothing, and history need not be read.
    live = [cluster.jobs[job_id] for job_id in cluster.array_records[condition.job_id]]
    if condition.kind == "after":
        live = [record for record in live if not has_ended(record)]
    return live or cluster.family(condition.job_id)


def _holding(cluster: Cluster, array_id: int, tasks: IndexSet) -> list[Job]:
    live = [job for job_id in cluster.array_records[array_id] if arrays.tasks_of(job := cluster.jobs[job_id]) & tasks]
    only = tasks.min if len(tasks) == 1 else None
    return live or [record for record in cluster.family(array_id, only) if arrays.tasks_of(record) & tasks]


def _waits_for_itself(cluster: Cluster, job: Job) -> bool:
    seen: set[int] = set()
    frontier = [job]
    while frontier:
        for condition in frontier.pop().dependencies:
            if condition.job_id == job.id:
                return True
            if condition.job_id not in seen and condition.job_id in cluster.jobs:
                seen.add(condition.job_id)
                frontier.append(cluster.jobs[condition.job_id])
    return False
