"""Why a job waits."""

from stoker_protos.job_pb2 import Job
from stoker_protos.why_pb2 import Explanation
from stoker_scheduler.core import listing
from stoker_scheduler.core.cluster import Cluster


def judge(cluster: Cluster, answer: Explanation, job: Job) -> None:
    job = listing.explained(cluster, job)
    answer.verdict, answer.reason, answer.headline = Explanation.WAITING, job.reason, job.explanation
