"""The job that runs a sweep. It holds nothing and has no time limit, or it could starve or outlive its own trials.

Anybody may submit such a job, so what it can be and do is narrow.
"""

from stoker.errors import StokerError
from stoker_protos.job_pb2 import Job
from stoker_scheduler.core.cluster import Cluster

MAX_SWEEPS_PER_USER = 32
# How often one that is killed is started again.
MAX_RESTARTS = 100

_FIELDS = frozenset(
    {"sweep", "name", "comment", "partitions", "account", "qos", "wckey", "experiment", "flags", "snapshot"}
    | {"nodelist", "exclude", "dependency", "kill_on_invalid_dependency", "begin_at", "hold", "nice", "requeue"}
    | {"directory", "output", "error", "append", "on_hang"}
    | {"mail_types", "mail_user", "notify", "notify_only_on_failure"}
)


def is_sweep(job: Job) -> bool:
    return job.request.HasField("sweep")


def check(cluster: Cluster, job: Job) -> None:
    if not is_sweep(job):
        return
    if job.kind != Job.BATCH:
        raise StokerError("only a batch job can run a sweep")
    if refused := {field.name for field, _ in job.request.ListFields()} - _FIELDS:
        raise StokerError(f"a sweep's own job cannot have {min(refused).replace('_', ' ')}: that is for its trials")
    others = (cluster.jobs[job_id] for job_id in cluster.by_user[job.user.name] if job_id != job.id)
    if sum(map(is_sweep, others)) >= MAX_SWEEPS_PER_USER:
        raise StokerError(f"you have {MAX_SWEEPS_PER_USER} sweeps, which is the limit; wait for one, or cancel it")
