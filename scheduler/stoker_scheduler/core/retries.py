"""--retries: starting a failed job again, after a wait that doubles each time."""

from stoker.times import format_clock
from stoker_protos.job_pb2 import FAILED, OUT_OF_MEMORY, Job
from stoker_scheduler.core.cluster import Cluster
from stoker_scheduler.core.queue import Wait

_MOST_DOUBLINGS = 6


def consider(cluster: Cluster, job: Job) -> None:
    """For a job that has just been given its end state. Requeues for any other cause use up no retry."""
    has_failed = job.state in (FAILED, OUT_OF_MEMORY) and not job.will_requeue
    if not has_failed or job.kind != Job.BATCH or job.retries_used >= job.request.retries:
        return
    wait = cluster.config.jobs.retry_delay_seconds * 2 ** min(job.retries_used, _MOST_DOUBLINGS)
    job.retries_used += 1
    job.will_requeue, job.retry_at = True, cluster.now + wait
    cluster.log(job, "retrying", f"in {format_clock(wait)}: retry {job.retries_used} of {job.request.retries}")


def back_off(cluster: Cluster, job: Job) -> Wait | None:
    if job.retry_at <= cluster.now:
        return None
    return Wait("BeginTime", f"It has failed, and backs off before retry {job.retries_used} of {job.request.retries}.")
