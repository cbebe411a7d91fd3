"""Jobs that expect to be restarted: --retries with its back-off, and the folder that their attempts share."""

import posixpath

from stoker.times import format_clock
from stoker_protos.job_pb2 import FAILED, HANG_REQUEUE, OUT_OF_MEMORY, Job, JobRequest
from stoker_scheduler.core.cluster import Cluster
from stoker_scheduler.core.queue import Wait
from stoker_scheduler.core.sweep_jobs import MAX_RESTARTS, is_sweep

_MOST_DOUBLINGS = 6


def expects_restarts(request: JobRequest) -> bool:
    return request.HasField("checkpoint") or request.retries > 0 or request.on_hang == HANG_REQUEUE


def allowance(job: Job) -> int:
    return MAX_RESTARTS if is_sweep(job) else job.request.retries


def name_checkpoint_directory(cluster: Cluster, job: Job) -> None:
    """With the time, since another cluster's job of the same id may have left its checkpoint in the same place."""
    if expects_restarts(job.request) and not job.checkpoint_directory:
        job.checkpoint_directory = posixpath.join(job.request.directory, b"checkpoints/%d-%d" % (job.id, cluster.now))


def hints(job: Job) -> list[str]:
    if 0 < 60 * job.time_limit_minutes <= job.request.checkpoint.seconds:
        return ["The grace of --checkpoint-signal is its whole time limit, so it is signalled as soon as it has begun."]
    return []


def consider(cluster: Cluster, job: Job) -> None:
    """For a job that has just been given its end state. Requeues for any other cause use up no retry."""
    has_failed = job.state in (FAILED, OUT_OF_MEMORY) and not job.will_requeue
    if not has_failed or job.kind != Job.BATCH or job.retries_used >= allowance(job):
        return
    # A sweep that ends of its own accord has said why. One that was killed has trials waiting for it.
    if is_sweep(job) and not job.exit.signal and job.state != OUT_OF_MEMORY:
        return
    first_wait = 1 if is_sweep(job) else cluster.config.jobs.retry_delay_seconds
    wait = first_wait * 2 ** min(job.retries_used, _MOST_DOUBLINGS)
    job.retries_used += 1
    job.will_requeue, job.retry_at = True, cluster.now + wait
    cluster.log(job, "retrying", f"in {format_clock(wait)}: retry {job.retries_used} of {allowance(job)}")


def refund(job: Job) -> None:
    """The failure that took a retry has turned out not to be the job's."""
    if job.state == FAILED and job.will_requeue and job.retry_at >= job.ended_at:
        job.retries_used, job.retry_at = job.retries_used - 1, 0


def back_off(cluster: Cluster, job: Job) -> Wait | None:
    if job.retry_at <= cluster.now:
        return None
    return Wait("BeginTime", f"It has failed, and backs off before retry {job.retries_used} of {allowance(job)}.")
