"""Taking a running job off its nodes, after the warning and the grace that it asked for.

The eviction is written on the job, so a restarted controller ends the grace on time and repeats the signal.
"""

from math import inf

from stoker.jobs import has_ended
from stoker.times import format_clock
from stoker.why.words import signal_name
from stoker_protos.job_pb2 import RUNNING, TIMEOUT, Eviction, Job, State
from stoker_scheduler.core import lifecycle, orders
from stoker_scheduler.core.cluster import Cluster


def evict(
    cluster: Cluster,
    job: Job,
    state: State.ValueType,
    reason: str,
    explanation: str,
    *,
    requeue: bool,
    grace_seconds: float = 0,
) -> None:
    """End a job that has started as `state`: at once, or when it leaves or its grace is over.

    The grace is the longer of `grace_seconds` and its --checkpoint-signal's. Only a batch job without --no-requeue is
    requeued. A second eviction changes nothing, except that it may bring the end forward.
    """
    if has_ended(job):
        return
    grace = max(grace_seconds, job.request.checkpoint.seconds) if _is_at_work(job) else 0
    if not job.HasField("eviction"):
        _begin(cluster, job, Eviction(state=state, reason=reason, explanation=explanation, requeue=requeue), grace)
    job.eviction.deadline = min(job.eviction.deadline or inf, cluster.now + grace)
    cluster.save(job)
    cluster.to_review.add(job.id)
    if not grace:
        lifecycle.end_evicted(cluster, job)


def warn_of_time_limit(cluster: Cluster, job: Job, limit: float) -> None:
    """For a job with --checkpoint-signal. Its grace ends with its time limit, which an admin may yet move."""
    if job.HasField("eviction"):
        return
    explanation = f"It reached its time limit of {format_clock(60 * job.time_limit_minutes)}."
    # A job that never gets anywhere must not come round for ever.
    requeue = job.attempt < cluster.config.jobs.max_restarts
    if not requeue:
        explanation += f" It has been restarted {job.attempt} times, which is the most that this cluster allows."
    eviction = Eviction(state=TIMEOUT, reason="TimeLimit", explanation=explanation, requeue=requeue)
    _begin(cluster, job, eviction, limit - cluster.now)


def _is_at_work(job: Job) -> bool:
    """Not one that is suspended or still being set up, which could save nothing."""
    return job.state == RUNNING and lifecycle.may_launch(job)


def _begin(cluster: Cluster, job: Job, eviction: Eviction, grace: float) -> None:
    job.eviction.CopyFrom(eviction)
    job.eviction.since = cluster.now
    cluster.save(job)
    if grace > 0 and job.request.HasField("checkpoint"):
        told = f"with {signal_name(job.request.checkpoint.signal)}, and given {format_clock(grace)} to save its state"
        cluster.log(job, "signalled", f"{told} ({eviction.reason})" if eviction.reason else told)
        for step in cluster.steps_of(job):
            cluster.send(step.running_nodes, orders.checkpoint_step(job, step))
