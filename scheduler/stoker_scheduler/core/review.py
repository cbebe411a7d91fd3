"""Looking at one job afresh, after a change or an alarm: what is due now, and when to look again.

It reads nothing but the state, so a restarted controller simply reviews every job.
"""

from collections.abc import Iterator
from math import inf
from typing import NamedTuple

from stoker import dependencies as syntax
from stoker.jobs import BATCH_STEP, has_ended, time_limit_at
from stoker.times import format_clock
from stoker.why.words import signal_name
from stoker_protos.job_pb2 import CANCELLED, DEADLINE, FAILED, PENDING, RUNNING, TIMEOUT, Job, Step
from stoker_scheduler.core import (
    arrays,
    dependencies,
    eviction,
    lifecycle,
    mail,
    orders,
    pulls,
    retention,
    retries,
    runs,
    watchdog,
)
from stoker_scheduler.core.cluster import Cluster
from stoker_scheduler.core.queue import Rank, Wait
from stoker_scheduler.core.shape import Shape, shape_of
from stoker_scheduler.core.sharing.priority import merits_of

# A lone srun starts its step within moments of the allocation. After this long it is not coming.
_STEP_AWAITED_SECONDS = 600
_WARNING = "signal"
_CHECKPOINT = "checkpoint"
_TIME_MAILS = {"TIME_LIMIT_50": 0.5, "TIME_LIMIT_80": 0.8, "TIME_LIMIT_90": 0.9}
_HOLDS = {
    Job.BY_USER: Wait("JobHeldUser", "It is held; `scontrol release` lets it go."),
    Job.BY_ADMIN: Wait("JobHeldAdmin", "An admin has held it."),
}


class _Notice(NamedTuple):
    at: float
    name: str


def review(cluster: Cluster, job_id: int) -> None:
    runs.end_trials_with_sweep(cluster, job_id)
    job = cluster.jobs.get(job_id) or cluster.retained.get(job_id)
    again = inf
    if job and job.state == PENDING:
        again = _review_pending(cluster, job)
    elif job and not has_ended(job) and 0 < job.eviction.deadline <= cluster.now:
        lifecycle.end_evicted(cluster, job)
    elif job and not has_ended(job):
        again = min(_review_running(cluster, job) if job.state == RUNNING else inf, job.eviction.deadline or inf)
    elif job:
        if job.retained_until <= cluster.now:
            retention.close_window(cluster, job)
        again = job.retained_until or inf
    cluster.job_alarms.set(job_id, None if again == inf else again)


def _review_pending(cluster: Cluster, job: Job) -> float:
    request, last_start = job.request, _last_start(job)
    if last_start <= cluster.now:
        lifecycle.end(cluster, job, DEADLINE, "DeadLine", "It could no longer end by its --deadline.")
        return inf
    delay_ends = dependencies.settle(cluster, job) if job.dependencies else None
    if dependencies.can_never_be_met(job):
        _give_up_on_dependencies(cluster, job)
        if has_ended(job):
            return inf

    begins_at = max(request.begin_at, job.retry_at)
    job.expected_start = begins_at if begins_at > cluster.now else 0
    if wait := _obstacle(cluster, job):
        job.reason, job.explanation = wait
        cluster.queue.discard(job.id)
    else:
        _enqueue(cluster, job)
    return min(last_start, delay_ends or inf, job.expected_start or inf)


def may_queue(cluster: Cluster, job: Job) -> bool:
    """Whether a review would hand it to the next pass."""
    return _last_start(job) > cluster.now and not _obstacle(cluster, job)


def _last_start(job: Job) -> float:
    request = job.request
    return request.deadline - 60 * (request.min_time_minutes or request.time_limit_minutes) if request.deadline else inf


def _obstacle(cluster: Cluster, job: Job) -> Wait | None:
    if job.hold and job.attempt and not job.eligible_at:
        return Wait("job requeued in held state", _HOLDS[job.hold].explanation)
    if job.hold:
        return _HOLDS[job.hold]
    if job.dependencies:
        conditions = syntax.describe(job.dependencies, job.any_dependency)
        if dependencies.can_never_be_met(job):
            return Wait("DependencyNeverSatisfied", f"It can never start: {conditions}.")
        return Wait("Dependency", f"It waits for {conditions}.")
    if job.request.begin_at > cluster.now:
        return Wait("BeginTime", "Its --begin time has not come.")
    if wait := retries.back_off(cluster, job):
        return wait
    if arrays.is_throttled(cluster, job):
        return Wait("JobArrayTaskLimit", f"Its array may run {job.array.throttle} at a time.")
    return None


def _enqueue(cluster: Cluster, job: Job) -> None:
    if not job.eligible_at:
        job.eligible_at = cluster.now
        cluster.save(job)
    was_first = cluster.queue.is_first(job.id)
    cluster.queue.add(*place_of(cluster, job))
    # Behind a job like it that waits, it can only wait too.
    cluster.pass_due |= was_first or cluster.queue.is_first(job.id)


def place_of(cluster: Cluster, job: Job) -> tuple[Shape, Rank]:
    """Its line, and its rank in that."""
    partitions = (cluster.partitions.get(name) for name in job.request.partitions)
    tier = max((partition.priority_tier for partition in partitions if partition), default=0)
    first_task = arrays.tasks_of(job).min if job.HasField("array") else 0
    standing = cluster.priorities.standing(job)
    return shape_of(job), Rank(-tier, -standing, arrays.submission_id(job), first_task, job.id, merits_of(job))


def _give_up_on_dependencies(cluster: Cluster, job: Job) -> None:
    if _first_time(cluster, job, "INVALID_DEPEND"):
        mail.notify(cluster, job, "INVALID_DEPEND", "Invalid dependency")
    if job.request.kill_on_invalid_dependency:
        conditions = syntax.describe(job.dependencies, job.any_dependency)
        lifecycle.end(cluster, job, CANCELLED, "DependencyNeverSatisfied", f"It could never start: {conditions}.")


def _review_running(cluster: Cluster, job: Job) -> float:
    grace = pulls.grace_seconds(cluster, job)
    limit = (time_limit_at(job) or inf) + grace
    if limit <= cluster.now:
        length = format_clock(60 * job.time_limit_minutes)
        mail.notify(cluster, job, "TIME_LIMIT", f"Reached time limit, Run time {length}")
        if job.request.HasField("checkpoint"):
            eviction.warn_of_time_limit(cluster, job, limit)
        if job.HasField("eviction"):
            lifecycle.end_evicted(cluster, job)
        else:
            lifecycle.end(cluster, job, TIMEOUT, "TimeLimit", f"It reached its time limit of {length}.")
        return inf
    awaits_step = job.kind == Job.SINGLE_STEP and not job.next_step_id
    step_due = job.started_at + job.pulled_seconds + grace + _STEP_AWAITED_SECONDS if awaits_step else inf
    if step_due <= cluster.now:
        lifecycle.end(cluster, job, FAILED, "InactiveLimit", "The srun that asked for it never started a step.")
        return inf

    watch_due = watchdog.review(cluster, job)
    if has_ended(job):
        return inf

    again = min(limit, step_due, watch_due, *(_review_step(cluster, job, step) for step in cluster.steps_of(job)))
    for notice in _notices(job, limit):
        if notice.at > cluster.now:
            again = min(again, notice.at)
        elif _first_time(cluster, job, notice.name):
            _give_notice(cluster, job, notice.name, limit)
    return again


def _review_step(cluster: Cluster, job: Job, step: Step) -> float:
    # A lone srun's --time is its job's, which an admin may have changed since.
    is_whole_job = job.kind == Job.SINGLE_STEP and step.id == 0
    if is_whole_job or not step.request.time_limit_minutes or step.state != RUNNING:
        return inf
    limit = (
        step.started_at + 60 * step.request.time_limit_minutes + job.pulled_seconds + pulls.grace_seconds(cluster, job)
    )
    if limit > cluster.now:
        return limit
    step.state = TIMEOUT
    cluster.save_step(step)
    cluster.send(step.running_nodes, orders.stop_step(step))
    return inf


def _notices(job: Job, limit: float) -> Iterator[_Notice]:
    if limit == inf:
        return
    # Never at the very start, when the program has had no time to set its handler.
    earliest = job.started_at + job.pulled_seconds + min(10, 60 * job.time_limit_minutes)
    if job.request.HasField("warning"):
        yield _Notice(max(earliest, limit - job.request.warning.seconds), _WARNING)
    if job.request.HasField("checkpoint"):
        yield _Notice(max(earliest, limit - job.request.checkpoint.seconds), _CHECKPOINT)
    for kind in job.request.mail_types:
        if part := _TIME_MAILS.get(kind):
            yield _Notice(limit - (1 - part) * 60 * job.time_limit_minutes, kind)


def _give_notice(cluster: Cluster, job: Job, name: str, limit: float) -> None:
    if name == _CHECKPOINT:
        eviction.warn_of_time_limit(cluster, job, limit)
        return
    if name != _WARNING:
        mail.notify(cluster, job, name, f"Reached {_TIME_MAILS[name]:.0%} of time limit")
        return
    warning = job.request.warning
    cluster.log(job, "signalled", f"with {signal_name(warning.signal)}, ahead of its time limit")
    for step in cluster.steps_of(job):
        if (step.id == BATCH_STEP) == warning.batch_only:
            cluster.send(step.running_nodes, orders.signal_step(step, warning.signal))


def _first_time(cluster: Cluster, job: Job, notice: str) -> bool:
    if notice in job.notices_sent:
        return False
    job.notices_sent.append(notice)
    cluster.save(job)
    return True
