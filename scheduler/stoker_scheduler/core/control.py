"""What owners and admins do to jobs: cancel, signal, hold, requeue, suspend."""

from collections.abc import Callable
from signal import SIGKILL
from typing import Any

from stoker.errors import NotFound, NotPermitted, StokerError
from stoker.indices import IndexSet
from stoker.jobs import BATCH_STEP, has_ended, state_name, step_name
from stoker.runs import STOPPED_EARLY
from stoker.text import legible
from stoker.why.words import signal_name
from stoker_protos.controller_pb2 import JobControl, JobControlOutcome, JobSelector
from stoker_protos.job_pb2 import CANCELLED, PENDING, REQUEUED, RUNNING, SUSPENDED, Job, Step, User
from stoker_scheduler.core import arrays, job_update, lifecycle, orders, retention, vetting
from stoker_scheduler.core.cluster import Cluster, is_over
from stoker_scheduler.core.events import Caller, JobsControlled
from stoker_scheduler.core.selection import not_theirs, select

Failure = JobControlOutcome.Failure


class _AlreadyEnded(StokerError):
    def __init__(self, job: Job) -> None:
        super().__init__(f"Job/step already completing or completed: job {job.id} is {state_name(job)}")


_CAUSES: dict[type[StokerError], Failure.Cause.ValueType] = {
    NotFound: Failure.UNKNOWN_JOB,
    NotPermitted: Failure.NOT_PERMITTED,
    _AlreadyEnded: Failure.ALREADY_ENDED,
}


def on_jobs_controlled(cluster: Cluster, event: JobsControlled) -> JobControlOutcome:
    name = event.control.WhichOneof("action")
    if name is None:
        raise StokerError("the request names no action that this controller knows")
    outcome = JobControlOutcome()
    for selector in event.control.jobs:
        try:
            _control(cluster, event.caller, selector, name, getattr(event.control, name))
        except StokerError as error:
            cause = _CAUSES.get(type(error), Failure.REFUSED)
            outcome.failures.add(job=selector, cause=cause, message=legible(str(error)))
    return outcome


def _control(cluster: Cluster, caller: Caller, selector: JobSelector, name: str, action: object) -> None:
    """On an array it fails only if it applies to none of the tasks."""
    records = select(cluster, selector, with_ended=name in ("requeue", "end_retention", "retain"))
    if not caller.may_steer(records[0]):
        raise not_theirs(records[0])
    tasks = IndexSet.parse(selector.tasks)
    errors = []
    for record in records:
        try:
            if selector.HasField("step_id"):
                _control_step(cluster, caller, record, selector.step_id, action)
            else:
                job = (
                    arrays.split(cluster, record, arrays.tasks_of(record) & tasks)
                    if _is_part(record, tasks)
                    else record
                )
                _ACTIONS[name](cluster, caller, job, action)
        except StokerError as error:
            errors.append(error)
    if len(errors) == len(records):
        raise errors[0]


def _is_part(record: Job, tasks: IndexSet) -> bool:
    return bool(tasks) and record.state == PENDING


def _control_step(cluster: Cluster, caller: Caller, job: Job, step_id: int, action: object) -> None:
    _require_live(job)
    step = cluster.steps.get(job.id, {}).get(step_id)
    if step is None:
        raise NotFound(f"Invalid job id specified: step {job.id}.{step_name(step_id)} is not running")
    match action:
        case JobControl.Signal(number=number) if number != SIGKILL:
            cluster.send(step.running_nodes, orders.signal_step(step, number))
        case JobControl.Cancel() | JobControl.Signal():
            _kill_step(cluster, caller, step)
        case _:
            raise StokerError("a step can only be cancelled or signalled")


def _kill_step(cluster: Cluster, caller: Caller, step: Step) -> None:
    step.cancelled_by.CopyFrom(caller.user)
    cluster.save_step(step)
    cluster.send(step.running_nodes, orders.stop_step(step))


def can_be_cancelled(job: Job) -> bool:
    return not has_ended(job) or (job.will_requeue and not is_over(job))


def cancel(cluster: Cluster, caller: Caller, job: Job, action: object) -> None:
    if isinstance(action, JobControl.Cancel) and action.stopped_early:
        cancel_for(cluster, caller.user, job, STOPPED_EARLY, "Its sweep stopped it early, for it lagged behind others.")
    else:
        cancel_for(cluster, caller.user, job, "", f"It was cancelled by {caller.user.name}.")


def cancel_for(cluster: Cluster, user: User, job: Job, reason: str, explanation: str) -> None:
    if job.will_requeue and not is_over(job):
        job.will_requeue, job.state, job.reason = False, CANCELLED, reason or job.reason
        job.cancelled_by.CopyFrom(user)
        cluster.log(job, "ended", f"CANCELLED by {user.name} before its next attempt.")
        cluster.save(job)
        cluster.to_review.add(job.id)
        return
    _require_live(job)
    job.cancelled_by.CopyFrom(user)
    lifecycle.end(cluster, job, CANCELLED, reason, explanation)


def _signal(cluster: Cluster, caller: Caller, job: Job, action: JobControl.Signal) -> None:
    _require_live(job)
    if action.number == SIGKILL and action.to_steps:
        steps = cluster.steps_of(job)
        cancel(cluster, caller, job, action)
        for step in steps:
            cluster.send(step.running_nodes, orders.signal_step(step, SIGKILL))
        return
    _require_started(job)
    cluster.log(job, "signalled", f"with {signal_name(action.number)} by {caller.user.name}")
    for step in cluster.steps_of(job):
        if action.to_script if step.id == BATCH_STEP else action.to_steps:
            cluster.send(step.running_nodes, orders.signal_step(step, action.number))


def _hold(cluster: Cluster, caller: Caller, job: Job, action: JobControl.Hold) -> None:
    if not job.will_requeue:
        _require_live(job)
    by_admin = caller.is_operator and not action.as_user
    stays_admins = job.hold == Job.BY_ADMIN and not caller.is_operator
    _set_hold(cluster, caller, job, Job.BY_ADMIN if by_admin or stays_admins else Job.BY_USER)


def _release(cluster: Cluster, caller: Caller, job: Job, _: object) -> None:
    if not job.will_requeue:
        _require_live(job)
    if job.hold == Job.BY_ADMIN and not caller.is_operator:
        raise NotPermitted(f"Access/permission denied: job {job.id} was held by an operator or an admin")
    _set_hold(cluster, caller, job, Job.NOT_HELD)


def _set_hold(cluster: Cluster, caller: Caller, job: Job, hold: Job.Hold.ValueType) -> None:
    if job.hold != hold:
        job.hold = hold
        job.priority, job.fixed_priority = vetting.priority_of(job), 0
        cluster.log(job, "held" if hold else "released", f"by {caller.user.name}")
        cluster.save(job)
        cluster.to_review.add(job.id)
        cluster.pass_due = True


def _requeue(cluster: Cluster, caller: Caller, job: Job, action: JobControl.Requeue) -> None:
    if job.kind != Job.BATCH:
        raise StokerError(f"Only batch jobs are accepted or processed: job {job.id} was not made by sbatch")
    if (owner := cluster.members.get(job.user.name)) and owner.removed:
        raise StokerError(f"Requested operation is presently disabled: {owner.name} was removed from this cluster")
    if not job.request.requeue:
        raise StokerError(f"Requested operation is presently disabled: job {job.id} has --no-requeue")
    if not action.hold:
        _require_started(job)
    if is_over(job):
        job = lifecycle.begin_next_attempt(cluster, job)
    elif job.state != PENDING:
        job.will_requeue = True
        cluster.save(job)
        if not has_ended(job):
            lifecycle.end(cluster, job, REQUEUED, explanation=f"It was requeued by {caller.user.name}.")
    if action.hold:
        _hold(cluster, caller, job, JobControl.Hold(as_user=job.user.name == caller.user.name))


def _suspend(cluster: Cluster, caller: Caller, job: Job, action: JobControl.Suspend | JobControl.Resume) -> None:
    if not caller.is_operator:
        raise NotPermitted("Access/permission denied: only an operator or an admin may suspend and resume jobs")
    _require_live(job)
    _require_started(job)
    suspend = isinstance(action, JobControl.Suspend)
    if job.state != (RUNNING if suspend else SUSPENDED):
        raise StokerError(f"Job is {'not running' if suspend else 'not suspended'}: job {job.id} is {state_name(job)}")
    lifecycle.set_suspended(cluster, job, suspend)


def _update(cluster: Cluster, caller: Caller, job: Job, action: JobControl.Update) -> None:
    if not job.will_requeue:
        _require_live(job)
    job_update.update(cluster, caller, job, action)


def _finish(cluster: Cluster, _: Caller, job: Job, action: JobControl.Finish) -> None:
    _require_live(job)
    _require_started(job)
    if job.kind == Job.BATCH:
        raise StokerError(f"job {job.id} ends with its script")
    lifecycle.finish(cluster, job, action.exit)


def _end_retention(cluster: Cluster, _: Caller, job: Job, __: object) -> None:
    if not job.retained_until:
        why = "is not retained" if has_ended(job) else "has not ended; scancel ends it"
        raise StokerError(f"job {job.id} {why}")
    retention.close_window(cluster, job)


def _retain(cluster: Cluster, _: Caller, job: Job, action: JobControl.Retain) -> None:
    retention.retain(cluster, job, action.seconds)


def _require_live(job: Job) -> None:
    if has_ended(job):
        raise _AlreadyEnded(job)


def _require_started(job: Job) -> None:
    if job.state == PENDING:
        raise StokerError(f"Job is pending execution: job {job.id} has not started")


_ACTIONS: dict[str, Callable[[Cluster, Caller, Job, Any], None]] = {
    "cancel": cancel,
    "signal": _signal,
    "hold": _hold,
    "release": _release,
    "requeue": _requeue,
    "suspend": _suspend,
    "resume": _suspend,
    "update": _update,
    "finish": _finish,
    "end_retention": _end_retention,
    "retain": _retain,
}
