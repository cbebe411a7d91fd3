"""From what a user calls a job ("7", "7_3", "7_[1-9]") to its records."""

from stoker import selectors
from stoker.errors import NotFound, NotPermitted, StokerError
from stoker.indices import IndexSet
from stoker_protos.controller_pb2 import JobSelector
from stoker_protos.job_pb2 import Job
from stoker_scheduler.core import arrays
from stoker_scheduler.core.cluster import Cluster
from stoker_scheduler.core.events import Caller


def select(cluster: Cluster, selector: JobSelector, *, with_ended: bool = False) -> list[Job]:
    """The records that hold what is selected; some may hold other tasks too.

    While any of an array's selected tasks is not over, those that are over are left out, unless `with_ended`.
    """
    job = cluster.find(selector.job_id)
    if job and job.array.job_id == job.id:
        tasks = IndexSet.parse(selector.tasks)

        def selected(records: list[Job]) -> list[Job]:
            return [record for record in records if not tasks or arrays.tasks_of(record) & tasks]

        live = [] if with_ended else [cluster.jobs[job_id] for job_id in sorted(cluster.array_records[job.id])]
        if records := selected(live) or selected(cluster.family(job.id, tasks.min if len(tasks) == 1 else None)):
            return records
    elif job and not selector.tasks:
        return [job]
    raise NotFound(f"Invalid job id specified: there is no job {selectors.describe(selector)}")


def select_one(cluster: Cluster, selector: JobSelector, caller: Caller) -> Job:
    """One job, which must be the caller's. An array's own id means the task that has that id."""
    job = None if selector.tasks else cluster.find(selector.job_id)
    if job is None:
        job, *others = select(cluster, selector, with_ended=True)
        if others:
            raise StokerError(f"{selectors.describe(selector)} is several jobs: name one")
    if not caller.may_touch(job):
        raise not_theirs(job)
    return job


def not_theirs(job: Job) -> NotPermitted:
    return NotPermitted(f"Access/permission denied: job {job.id} belongs to {job.user.name}")
