"""Job arrays. An array is one record, and a task gets its own only when it must be told apart.

The first record keeps the array's id, and with it whichever task is left last.
"""

from stoker.indices import IndexSet
from stoker_protos.job_pb2 import Job
from stoker_scheduler.core.cluster import Cluster


def submission_id(job: Job) -> int:
    """The id that sbatch printed."""
    return job.array.job_id or job.id


def tasks_of(job: Job) -> IndexSet:
    return IndexSet.of([job.array.task_id]) if job.array.HasField("task_id") else IndexSet.parse(job.array.tasks)


def set_tasks(job: Job, tasks: IndexSet) -> None:
    if len(tasks) == 1:
        job.array.task_id, job.array.tasks = tasks.min, ""
    else:
        job.array.tasks = str(tasks)


def copy_for(job: Job, tasks: IndexSet) -> Job:
    copy = Job()
    copy.CopyFrom(job)
    set_tasks(copy, tasks)
    return copy


def split(cluster: Cluster, record: Job, tasks: IndexSet) -> Job:
    """The record of just these of a pending record's tasks."""
    rest = tasks_of(record) - tasks
    if not rest:
        return record
    part = copy_for(record, tasks)
    part.id, part.request_id = cluster.new_job_id(), b""
    cluster.books.discount(record)
    set_tasks(record, rest)
    cluster.books.count(record)
    cluster.remember(part)
    cluster.save(record)
    cluster.save(part)
    cluster.to_review.add(part.id)
    return part


def first_task(cluster: Cluster, record: Job) -> Job:
    return split(cluster, record, IndexSet.of([tasks_of(record).min])) if record.array.tasks else record


def waiting_records(cluster: Cluster, array_id: int) -> set[int]:
    return cluster.array_records[array_id] - cluster.array_started[array_id]


def is_throttled(cluster: Cluster, job: Job) -> bool:
    return 0 < job.array.throttle <= len(cluster.array_started[job.array.job_id])


def apply_throttle(cluster: Cluster, started: Job) -> None:
    if is_throttled(cluster, started):
        for job_id in waiting_records(cluster, started.array.job_id):
            cluster.queue.discard(job_id)
            cluster.to_review.add(job_id)
