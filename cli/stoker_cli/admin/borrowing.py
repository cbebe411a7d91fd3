"""`stoker shell --gpus`: an allocation on a job's node, which lends what it holds to a shell in that job."""

import math
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from stoker import clock
from stoker.client.entrance import Entrance
from stoker.errors import NotPermitted
from stoker.jobs import has_ended
from stoker.options.job import JobOptions
from stoker_cli import allocation, submission
from stoker_cli.invocation import Invocation
from stoker_cli.progress import Progress
from stoker_protos.controller_pb2 import AccessRequest, ClusterView, JobControl, JobSelector, JobWait
from stoker_protos.job_pb2 import GpuCount, Inheritance, Job, JobRequest, State


@asynccontextmanager
async def borrowed_gpus(call: Invocation, entrance: Entrance, count: int, minutes: int | None) -> AsyncIterator[bytes]:
    """Queue like any other job, and yield the allocation's permit. It ends with the block."""
    view, job = await call.cluster.describe_cluster(), entrance.job
    if view.caller.name != job.user.name:
        raise NotPermitted(f"only {job.user.name} can queue for GPUs for a shell in job {job.id}")
    request = _request(job, entrance.route.node, count, view)
    if minutes := _default_minutes(job, view) if minutes is None else minutes:
        request.time_limit_minutes = minutes
    options = JobOptions(time.time(), request=request)
    message = submission.new_submission(call.caller, options, Job.ALLOCATION, Inheritance(), f"shell-{job.id}", "")
    async with allocation.own_job(call, message, f"cannot get GPUs on {entrance.route.node}") as submitted:
        lender = JobSelector(job_id=submitted.job.id)
        await allocation.await_start(call, Progress(call), options, submitted)
        yield (await call.cluster.access_job(AccessRequest(job=lender))).routes[0].permit
        await _give_back(call, lender)


def _request(job: Job, node: str, count: int, view: ClusterView) -> JobRequest:
    """With as many CPUs and as much memory for each GPU as the job had, so that its program runs as it did."""
    request = JobRequest(
        partitions=[job.partition],
        nodelist=node,
        gres_gpus=GpuCount(count=count),
        directory=b"/",
        account=job.request.account or None,
        qos=job.request.qos or None,
        retain_seconds=0,
    )
    if any(reservation.name == job.request.reservation for reservation in view.reservations):
        request.reservation = job.request.reservation
    share = next(share for share in job.allocation if share.node == node)
    if share.gpus:
        part = min(1, count / len(share.gpus))
        request.cpus_per_task = math.ceil(part * len(share.cpus))
        request.memory_per_node_mb = max(1, int(part * share.memory_mb))
    return request


def _default_minutes(job: Job, view: ClusterView) -> int:
    """A limit bounds what a client that is killed leaves held. 0 leaves it to the partition."""
    if not has_ended(job):
        return job.time_limit_minutes
    left = max(1, math.ceil((job.retained_until - clock.now()) / 60))
    most = next((each.max_time_minutes for each in view.partitions if each.name == job.partition), 0)
    return min(left, most or left)


async def _give_back(call: Invocation, lender: JobSelector) -> None:
    outcome = await call.cluster.control_jobs(JobControl(jobs=[lender], finish=JobControl.Finish()))
    if outcome.failures:
        job = await call.cluster.await_job(lender.job_id, JobWait.ENDED)
        await call.note(f"the shell has ended with job {job.id}, which held its GPUs and is {State.Name(job.state)}")
