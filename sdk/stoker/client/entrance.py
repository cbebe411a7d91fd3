"""The way into a running or retained job."""

from contextlib import suppress
from dataclasses import dataclass

import grpc

from stoker import hostlist
from stoker.channels import error_of
from stoker.client.cluster import Cluster
from stoker.errors import NotFound, StokerError, Unavailable
from stoker.jobs import has_ended, node_names, state_name, step_name
from stoker.selectors import selector_of
from stoker.spelling import quoted
from stoker.volumes import writes_to_store
from stoker_protos.controller_pb2 import Access, AccessRequest, JobQuery, JobSelector, JobWait, Route
from stoker_protos.job_pb2 import PENDING, Job
from stoker_protos.tasks_pb2 import CloseShellRequest


@dataclass(frozen=True)
class Entrance:
    job: Job
    route: Route
    step_id: int | None = None

    async def renewed(self, cluster: Cluster) -> "Entrance":
        """A permit lasts only minutes, and the job may have ended meanwhile."""
        access = await _access(cluster, selector_of(self.job))
        return Entrance(access.job, _route(access, self.route.node), self.step_id)

    @property
    def may_leave_uploads(self) -> bool:
        """In a job that has ended, nothing but the shell itself sees to what it writes to volumes."""
        return has_ended(self.job) and writes_to_store(self.job)

    async def await_uploads(self, cluster: Cluster, shell_step_id: int) -> None:
        # A job that has been released is past asking.
        with suppress(NotFound):
            route = (await self.renewed(cluster)).route
            try:
                await cluster.tasks(route).CloseShell(CloseShellRequest(permit=route.permit, step_id=shell_step_id))
            except grpc.aio.AioRpcError as failure:
                raise StokerError(f"on {route.node}: {error_of(failure)}") from None

    def explain(self, refusal: StokerError) -> str:
        """A job may have failed because its store is down, and its credentials may have expired since."""
        is_avoidable = has_ended(self.job) and str(refusal).startswith("cannot mount ")
        return f"{refusal}; --no-mounts does without it" if is_avoidable else str(refusal)


async def entrance_to(cluster: Cluster, selector: JobSelector, node: str | None, step: str | None = None) -> Entrance:
    access = await _access(cluster, selector)
    if step is None:
        return Entrance(access.job, _route(access, node))
    step_id, nodes = await _find_step(cluster, access.job, step)
    if node is not None and node not in nodes:
        raise StokerError(f"step {access.job.id}.{step} is not on {node}, but on {hostlist.fold(nodes)}")
    return Entrance(access.job, _route(access, node or nodes[0]), step_id)


async def _access(cluster: Cluster, selector: JobSelector) -> Access:
    access = await cluster.access_job(AccessRequest(job=selector))
    job = access.job
    if job.state == PENDING:
        raise NotFound(f"job {job.id} has not started ({job.reason or 'None'})")
    if has_ended(job) and not job.retained_until:
        raise NotFound(f"job {job.id} is {state_name(job)}, and {_why_not_retained(job)}")
    if job.preparing_nodes or job.completing_nodes:
        # A process started now would come before the prolog, or die with the job's own.
        await cluster.await_job(job.id, JobWait.CLEANED_UP if job.completing_nodes else JobWait.STARTED)
        return await cluster.access_job(AccessRequest(job=selector))
    return access


def _why_not_retained(job: Job) -> str:
    if not job.retained_until and not job.HasField("retention_closed"):
        return "was not retained; next time give --retain=1h"
    return f"its retention has ended{f': {job.retention_closed}' if job.retention_closed else ''}"


async def _find_step(cluster: Cluster, job: Job, name: str) -> tuple[int, list[str]]:
    """Its id and its nodes."""
    page = await cluster.list_jobs(JobQuery(jobs=[selector_of(job)], include_ended=True, include_steps=True))
    steps = {step_name(step.id): step for step in page.steps if step.attempt.number == job.attempt}
    if name not in steps:
        raise NotFound(f"job {job.id} has no step {quoted(name)}; `sacct -j {job.id}` lists its steps")
    return steps[name].id, [share.node for share in steps[name].layout]


def _route(access: Access, node: str | None) -> Route:
    route = next((route for route in access.routes if node in (None, route.node)), None)
    if route is None:
        raise StokerError(f"job {access.job.id} is not on {node}, but on {hostlist.fold(node_names(access.job))}")
    if not route.reachable:
        raise Unavailable(f"{route.node} is down or not responding; sinfo -R says why")
    return route
