"""Which job a command means: the one named, or else the caller's latest that suits it."""

from stoker.client import Cluster
from stoker.errors import NotFound, StokerError
from stoker.runs.queries import find_run
from stoker_cli.steps.lookup import one_selector
from stoker_protos.controller_pb2 import JobQuery, JobSelector
from stoker_protos.job_pb2 import Job
from stoker_protos.runs_pb2 import Run

# How many of the caller's jobs are looked through for one that srun or salloc did not make.
_BATCH_SEARCH_DEPTH = 200


async def chosen_job(
    cluster: Cluster, named: str | None, what: str, *suitable: JobQuery, batch: bool = False
) -> JobSelector:
    """Without a name, the latest job that any of the queries finds. `what` describes those, for a refusal."""
    if named is not None:
        selector = one_selector(named)
        if selector.HasField("step_id"):
            raise StokerError(f"{named} is a step; name its job, {named.partition('.')[0]}")
        return selector
    ids, caller = [], (await cluster.describe_cluster(brief=True)).caller
    for query in suitable:
        own = JobQuery(users=[caller.name], latest=_BATCH_SEARCH_DEPTH if batch else 1)
        own.MergeFrom(query)
        ids += [job.id for job in (await cluster.list_jobs(own)).jobs if not batch or job.kind == Job.BATCH]
    if not ids:
        raise NotFound(f"you have no {what}")
    return JobSelector(job_id=max(ids))


async def chosen_run(cluster: Cluster, named: str | None) -> Run:
    """Without its curves and packages."""
    if named is None:
        return await find_run(cluster)
    selector = await chosen_job(cluster, named, "run")
    if not selector.tasks:
        return await find_run(cluster, selector.job_id)
    tasks = (await cluster.list_jobs(JobQuery(jobs=[selector], include_ended=True))).jobs
    if len(tasks) != 1:
        raise NotFound(f"Invalid job id specified: {named} is not one task of an array")
    return await find_run(cluster, tasks[0].id)
