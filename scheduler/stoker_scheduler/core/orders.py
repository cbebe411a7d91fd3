"""The orders that a job's state calls for. Each is derived from that state, so it can be sent again."""

from stoker.jobs import BATCH_STEP, GPU_FAULT, HUNG, attempt_of
from stoker_protos.job_pb2 import (
    CANCELLED,
    NODE_FAIL,
    PREEMPTED,
    REQUEUED,
    SUSPENDED,
    TIMEOUT,
    Attempt,
    Job,
    Step,
)
from stoker_protos.node_pb2 import Order
from stoker_scheduler.core import volumes
from stoker_scheduler.core.cluster import Cluster

# The states in which a job is cut short, and what its log is told.
NOTICES = {
    CANCELLED: "DUE to SIGNAL Terminated",
    TIMEOUT: "DUE TO TIME LIMIT",
    NODE_FAIL: "DUE TO NODE FAILURE",
    REQUEUED: "DUE TO JOB REQUEUE",
    PREEMPTED: "DUE TO PREEMPTION",
}
_NOTICES_BY_REASON = {GPU_FAULT: "DUE TO GPU FAULT", HUNG: "DUE TO A HANG"}


def start_job(cluster: Cluster, job: Job) -> Order:
    # Filled in place, because each constructor would copy all that is inside it once more.
    order = Order()
    order.start_job.job.CopyFrom(job)
    order.start_job.inheritance.MergeFromString(cluster.blob(job.inheritance_digest))
    for flag in job.request.flags:
        order.start_job.inheritance.arguments.append(f"--{flag.name}={flag.value}".encode())
    order.start_job.volumes.extend(volumes.named_by(cluster, job))
    return order


def start_step(cluster: Cluster, job: Job, step: Step) -> Order:
    order = Order()
    order.start_step.step.CopyFrom(step)
    if step.id == BATCH_STEP:
        order.start_step.script = cluster.blob(job.script_digest)
    else:
        order.start_step.inheritance.MergeFromString(cluster.blob(step.inheritance_digest))
    return order


def signal_step(step: Step, signal: int) -> Order:
    return Order(signal_step=Order.SignalStep(attempt=step.attempt, step_id=step.id, signal=signal))


def checkpoint_step(job: Job, step: Step) -> Order:
    order = signal_step(step, job.request.checkpoint.signal)
    order.signal_step.checkpoint = True
    return order


def stop_step(step: Step) -> Order:
    """For one that has been cancelled, or has run out of time."""
    timed_out = step.state == TIMEOUT
    notice = NOTICES[TIMEOUT if timed_out else CANCELLED]
    return Order(stop_step=Order.StopStep(attempt=step.attempt, step_id=step.id, at_once=not timed_out, notice=notice))


def suspend_or_resume(job: Job) -> Order:
    return Order(suspend_job=Order.SuspendJob(attempt=attempt_of(job), suspended=job.state == SUSPENDED))


def end_job(job: Job) -> Order:
    end = Order.EndJob(
        attempt=attempt_of(job),
        notice=_NOTICES_BY_REASON.get(job.reason) or NOTICES.get(job.state, ""),
        exit=job.exit,
        retain_until=job.retained_until,
        retained_by_default=job.retained_by_default,
        keeps_gpus=bool(job.retained_until and job.gpus_kept_until),
    )
    return Order(end_job=end)


def disown(attempt: Attempt) -> Order:
    """For an attempt that a node has and the controller has given up on."""
    return Order(end_job=Order.EndJob(attempt=attempt, notice=NOTICES[NODE_FAIL]))
