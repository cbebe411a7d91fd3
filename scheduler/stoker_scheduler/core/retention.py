"""How long an ended job's files, and perhaps its GPUs, are kept on its nodes."""

from stoker.errors import StokerError
from stoker.jobs import LAUNCH_FAILURE, has_ended, node_names
from stoker.times import format_clock
from stoker_protos.job_pb2 import CANCELLED, COMPLETED, Job, Share
from stoker_scheduler.core import orders
from stoker_scheduler.core.cluster import Cluster

# For --retain-on and --retain-allocation, where no length is given.
_UNSTATED_SECONDS = 3600


def most_seconds(cluster: Cluster, job: Job) -> int:
    """The cap of its partition or, until it starts, the highest among those that it may start in."""
    default = cluster.config.jobs.max_retain_seconds
    partitions = (
        cluster.partitions.get(name) for name in ([job.partition] if job.partition else job.request.partitions)
    )
    return max(p.max_retain_seconds if p and p.HasField("max_retain_seconds") else default for p in partitions)


def check_length(cluster: Cluster, job: Job, seconds: float) -> None:
    if seconds > (most := most_seconds(cluster, job)):
        where = job.partition or ",".join(job.request.partitions)
        raise StokerError(f"a job in partition {where} may be retained for at most {format_clock(most)} after it ends")


def open_window(cluster: Cluster, job: Job) -> None:
    """For a job that has just been given its end state. Its nodes learn of the window from EndJob."""
    request = job.request
    if not job.allocation or job.will_requeue or job.retained_until:
        return
    failed = job.state not in (COMPLETED, CANCELLED)
    stated = request.HasField("retain_seconds")
    asked = stated or request.HasField("retain_only_on_failure") or request.retain_allocation
    if not asked:
        # One that never ran has left nothing to look at, and would push others out of its node's budget.
        seconds = cluster.config.jobs.retain_failed_seconds if failed and job.reason != LAUNCH_FAILURE else 0
    elif failed or not request.retain_only_on_failure:
        seconds = request.retain_seconds if stated else _UNSTATED_SECONDS
    else:
        return
    if seconds := min(seconds, most_seconds(cluster, job)):
        keeps_gpus = request.retain_allocation and any(share.gpus for share in job.allocation)
        _set_window(cluster, job, cluster.now + seconds, by_default=not asked, keeps_gpus=keeps_gpus)


def retain(cluster: Cluster, job: Job, seconds: int) -> None:
    """`stoker retain`. It never shortens a window, and extends one only as far as the cap allows."""
    check_length(cluster, job, seconds)
    if not has_ended(job) or job.will_requeue:
        job.request.retain_seconds, job.request.retain_only_on_failure = seconds, False
        cluster.log(job, "retained", f"for {format_clock(seconds)} once it ends")
        cluster.save(job)
        return
    if not job.retained_until:
        raise StokerError(f"job {job.id} has ended and was not retained, so its files are gone")
    latest = job.ended_at + most_seconds(cluster, job)
    if job.retained_until >= latest:
        check_length(cluster, job, cluster.now + seconds - job.ended_at)
    until = max(job.retained_until, min(cluster.now + seconds, latest))
    _set_window(cluster, job, until, by_default=False, keeps_gpus=bool(job.gpus_kept_until))
    cluster.send(node_names(job), orders.end_job(job))


def close_window(cluster: Cluster, job: Job, why: str = "") -> None:
    """`why` is for a window that is closed before its time, and not by its owner."""
    if not job.retained_until:
        return
    job.retained_until, job.retained_by_default, job.retention_closed = 0, False, why
    cluster.retained.pop(job.id, None)
    if job.gpus_kept_until:
        job.gpus_kept_until = min(job.gpus_kept_until, cluster.now)
        for name in node_names(job):
            cluster.nodes[name].stop_keeping(job.id)
        cluster.pass_due = True
    cluster.send(node_names(job), orders.end_job(job))
    cluster.log(job, "retained", f"no longer: {why}" if why else "no longer")
    cluster.save(job)


def keep_gpus(cluster: Cluster, job: Job) -> None:
    """Under --retain-allocation, hold the GPUs of each node that the job has left."""
    if job.retained_until and job.gpus_kept_until:
        for share in job.allocation:
            if share.gpus and share.node not in job.completing_nodes:
                cluster.nodes[share.node].keep(job.id, Share(gpus=share.gpus))


def _set_window(cluster: Cluster, job: Job, until: float, *, by_default: bool, keeps_gpus: bool) -> None:
    job.retained_until, job.retained_by_default = until, by_default
    job.gpus_kept_until = until if keeps_gpus else 0
    cluster.log(job, "retained", f"for {format_clock(until - cluster.now)}{', with its GPUs' if keeps_gpus else ''}")
    cluster.save(job)
    cluster.to_review.add(job.id)
