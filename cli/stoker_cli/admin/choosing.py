"""Which job a command means: the one named, or else the caller's latest that suits it."""

import os
import pwd

from stoker.client import Cluster
from stoker.errors import NotFound, StokerError
from stoker_cli.steps.lookup import one_selector
from stoker_protos.controller_pb2 import JobQuery, JobSelector


async def chosen_job(cluster: Cluster, named: str | None, kind: str, *suitable: JobQuery) -> JobSelector:
    """Without a name, the latest job that any of the queries finds. `kind` says what they look for."""
    if named is not None:
        selector = one_selector(named)
        if selector.HasField("step_id"):
            raise StokerError(f"{named} is a step; name its job, {named.partition('.')[0]}")
        return selector
    ids = []
    for query in suitable:
        own = JobQuery(users=[pwd.getpwuid(os.getuid()).pw_name], latest=1)
        own.MergeFrom(query)
        ids += [job.id for job in (await cluster.list_jobs(own)).jobs]
    if not ids:
        raise NotFound(f"you have no {kind}")
    return JobSelector(job_id=max(ids))
