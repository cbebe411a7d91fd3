"""What a running job has used so far. The controller hears that only when the job ends, so its nodes are asked."""

import asyncio

from grpc.aio import AioRpcError

from stoker.client.cluster import Cluster
from stoker.jobs import has_ended
from stoker.why.usage import uses
from stoker_protos.controller_pb2 import Access, AccessRequest, JobQuery, JobSelector, Route
from stoker_protos.job_pb2 import RUNNING, SUSPENDED, Usage
from stoker_protos.tasks_pb2 import MeasureRequest
from stoker_protos.why_pb2 import Explanation

_NODE_PATIENCE_SECONDS = 5


async def usage_so_far(cluster: Cluster, access: Access) -> Usage | None:
    """None if some node does not answer."""
    job = access.job
    page = await cluster.list_jobs(JobQuery(jobs=[JobSelector(job_id=job.id)], include_steps=True))
    ended = [step for step in page.steps if step.attempt.job_id == job.id and not step.running_nodes]
    nodes = await asyncio.gather(*(_measure(cluster, route) for route in access.routes))
    if None in nodes:
        return None
    # Steps that run side by side on a node share its memory.
    groups = [*([step.usage] for step in ended), *filter(None, nodes), []]
    parts = [part for group in groups for part in group]
    return Usage(
        user_seconds=sum(part.user_seconds for part in parts),
        system_seconds=sum(part.system_seconds for part in parts),
        gpu_busy_seconds=sum(part.gpu_busy_seconds for part in parts),
        peak_memory_bytes=max(sum(part.peak_memory_bytes for part in group) for group in groups),
        peak_gpu_memory_bytes=max((part.peak_gpu_memory_bytes for part in parts), default=0),
    )


async def _measure(cluster: Cluster, route: Route) -> list[Usage] | None:
    try:
        request = MeasureRequest(permit=route.permit)
        return list((await cluster.tasks(route).MeasureSteps(request, timeout=_NODE_PATIENCE_SECONDS)).steps.values())
    except AioRpcError:
        return None


async def complete(cluster: Cluster, selector: JobSelector, answer: Explanation) -> None:
    """Put the present figures in the explanation of a running job, or else take out those that are not known."""
    if answer.state not in (RUNNING, SUSPENDED) or not answer.usage:
        return
    access = await cluster.access_job(AccessRequest(job=selector))
    measured = await usage_so_far(cluster, access) if not has_ended(access.job) else None
    gpu_memory_bytes = sum(use.asked for use in answer.usage if use.resource == "gpu_memory")
    del answer.usage[1:]
    if measured:
        access.job.usage.CopyFrom(measured)
        answer.usage.extend(uses(access.job, answer.at, gpu_memory_bytes)[1:])
