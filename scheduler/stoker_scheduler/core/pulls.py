"""Images on their way to a job's nodes. The wait for them does not count against its time limit."""

from collections.abc import Iterable

from stoker.text import legible
from stoker_protos.job_pb2 import Job, Pull
from stoker_scheduler.core.cluster import Cluster

_MOST_PER_NODE = 16


def set_pulls(cluster: Cluster, job: Job, node: str, pulls: Iterable[Pull]) -> None:
    """Progress alone is not saved: the node tells it again whenever it connects."""
    others = [pull for pull in job.pulls if pull.node != node]
    del job.pulls[:]
    job.pulls.extend(others)
    for pull in list(pulls)[:_MOST_PER_NODE]:
        job.pulls.append(pull)
        job.pulls[-1].node = node
    if job.pulls and not job.pulling_since:
        job.pulling_since = cluster.now
        cluster.log(job, "pulling", f"{legible(job.pulls[0].image)} on {node}")
    elif job.pulling_since and not job.pulls:
        job.pulled_seconds += min(cluster.now - job.pulling_since, grace_seconds(cluster, job))
        job.pulling_since = 0
    else:
        return
    cluster.save(job)
    cluster.to_review.add(job.id)


def grace_seconds(cluster: Cluster, job: Job) -> float:
    """How far the present pull may yet put the limit off. Unbounded, a slow registry of one's own would buy time."""
    return max(0, cluster.config.containers.pull_timeout_seconds - job.pulled_seconds) if job.pulling_since else 0
