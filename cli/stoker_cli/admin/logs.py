"""stoker logs: a batch job's output, read on its own node, so that no shared file system is needed."""

import asyncio
import os
import posixpath
from dataclasses import dataclass
from functools import partial
from typing import Annotated

import grpc
import typer

from stoker.artifacts.following import LOGS, stream_file, stream_files
from stoker.artifacts.results import is_over
from stoker.channels import error_of
from stoker.client import find_layout
from stoker.errors import StokerError, Unavailable
from stoker.jobs import has_ended, state_name
from stoker.patterns import NULL_DEVICE, batch_streams
from stoker.text import decode, defused, encode, legible
from stoker.volumes import volume_holding
from stoker_cli import volumes
from stoker_cli.admin.choosing import chosen_job, chosen_run
from stoker_cli.invocation import STDERR, STDOUT, Invocation
from stoker_cli.process import run_in_process
from stoker_protos.controller_pb2 import Access, AccessRequest, JobQuery, JobSelector, Route
from stoker_protos.job_pb2 import PENDING, Job, Volume
from stoker_protos.tasks_pb2 import FileRequest

POLL_SECONDS = 0.25


def logs(
    job: Annotated[str | None, typer.Argument(help="A batch job or array task. Default: your latest.")] = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on printing until the job ends.")] = False,
    file: Annotated[
        str | None, typer.Option(metavar="NAME", help="Print this file of a run, as `stoker files` names it.")
    ] = None,
) -> None:
    """Print a job's output, or why it could not start."""
    raise typer.Exit(run_in_process("stoker", partial(_show, job, follow, file=file), find_layout(os.environ)))


@dataclass
class _Log:
    path: bytes
    descriptor: int
    offset: int = 0

    async def print_news(self, call: Invocation, job: Job, route: Route) -> StokerError | None:
        """Returns why the file could not be read, if it could not."""
        volume, inside = volume_holding(job, self.path) or (None, b"")
        if volume and is_over(job) and not volume.uri.startswith("/") and not (job.retained_until and route.reachable):
            return await self._print_from_volume(call, volume, inside)
        if not route.reachable:
            return Unavailable(f"the log is on {route.node}, which is down or not responding")
        if volume and volume.uri.startswith("/"):
            return await self._print_from_node(call, route, os.path.join(encode(volume.uri), inside), in_volume=False)
        return await self._print_from_node(call, route, self.path, in_volume=bool(volume))

    async def _print_from_volume(self, call: Invocation, volume: Volume, inside: bytes) -> StokerError | None:
        named = (await call.cluster.describe_cluster()).volumes
        try:
            log = volumes.locate(decode(self.path), volume.source, decode(inside), named)
            await asyncio.to_thread(log.print, self.offset, self.descriptor)
        except StokerError as error:
            return error
        return None

    async def _print_from_node(
        self, call: Invocation, route: Route, path: bytes, in_volume: bool
    ) -> StokerError | None:
        request = FileRequest(permit=route.permit, path=path, offset=self.offset, in_volume=in_volume)
        size = self.offset
        try:
            async for chunk in call.cluster.tasks(route).ReadFile(request):
                await call.write([(self.descriptor, chunk.data)])
                self.offset, size = self.offset + len(chunk.data), chunk.size
        except grpc.aio.AioRpcError as failure:
            error = error_of(failure)
            # The node's own refusals name the file already.
            what = legible(f"cannot read {decode(self.path)} on {route.node}: ")
            return type(error)(what + str(error).removeprefix(what))
        if size < request.offset:  # It was truncated, as by a restart under --open-mode=truncate.
            self.offset = 0
            return await self._print_from_node(call, route, path, in_volume)
        return None


async def _show(named: str | None, follow: bool, call: Invocation, file: str | None = None) -> int:
    if file is None:
        selector = await chosen_job(call.cluster, named, "recent batch job", JobQuery(include_ended=True), batch=True)
        return await print_log(call, selector, follow)
    job_id, name = (await chosen_run(call.cluster, named)).job.id, encode(posixpath.normpath(file))
    async for data in stream_file(call.cluster, job_id, name, follow=follow):
        await call.write([(STDOUT, data)])
    return 0


async def print_log(call: Invocation, selector: JobSelector, follow: bool) -> int:
    access = await call.cluster.access_job(AccessRequest(job=selector))
    job = access.job
    if job.kind != Job.BATCH:
        raise StokerError(f"job {job.id} is not a batch job: its output went to the srun or salloc that made it")
    if job.array.HasField("task_id") and not selector.tasks:
        await call.hint(f"this is task {job.array.job_id}_{job.array.task_id} of an array; name another in that form")
    if job.state == PENDING and follow:
        await call.hint(f"job {job.id} is waiting to start ({job.reason or 'None'})")

    # The logs of a job that has a folder of its own are among its results, unless they were sent to a volume.
    if job.request.snapshot and not any(volume_holding(job, path) for path in batch_streams(job)[1:]):
        failures = await _print_from_results(call, job, follow)
    else:
        failures = await _print_from_paths(call, access, selector, follow)
    causes = await _launch_failures(call, job.id)
    for problem in causes or dict.fromkeys(map(str, failures)):
        await call.error(defused(problem))
    return 1 if causes or failures else 0


async def _print_from_results(call: Invocation, job: Job, follow: bool) -> list[StokerError]:
    descriptors = dict(zip(LOGS, (STDOUT, STDERR), strict=True))
    try:
        async for name, data in stream_files(call.cluster, job.id, LOGS, follow=follow):
            await call.write([(descriptors[name], data)])
    except StokerError as failure:
        return [failure]
    return []


async def _print_from_paths(call: Invocation, access: Access, selector: JobSelector, follow: bool) -> list[StokerError]:
    known: dict[bytes, _Log] = {}
    failures = await _print_news(call, access, known)
    while (follow and not is_over(access.job)) or (failures and await _is_leaving(call, access, selector)):
        await asyncio.sleep(POLL_SECONDS)
        # The state is read before the files, so the last round sees all that the job wrote.
        access = await call.cluster.patient().access_job(AccessRequest(job=selector))
        failures = await _print_news(call, access, known)
    return failures


async def _is_leaving(call: Invocation, access: Access, selector: JobSelector) -> bool:
    """While a job ends, a log in a volume is neither mounted nor sure to be in the store."""
    job, routes = access.job, access.routes
    if is_over(job) or not routes or not routes[0].reachable or not job.volumes:
        return False
    job = (await call.cluster.access_job(AccessRequest(job=selector))).job
    return has_ended(job) and not job.will_requeue


async def _print_news(call: Invocation, access: Access, known: dict[bytes, _Log]) -> list[StokerError]:
    job = access.job
    if not access.routes:
        return [StokerError(f"job {job.id} has no output: it is {state_name(job)} ({job.reason or 'never started'})")]
    _, output, error = batch_streams(job)
    streams = {output: STDOUT} if error == output else {output: STDOUT, error: STDERR}
    streams.pop(NULL_DEVICE, None)
    failures = []
    for path, descriptor in streams.items():
        if failure := await known.setdefault(path, _Log(path, descriptor)).print_news(call, job, access.routes[0]):
            failures.append(failure)
    return failures


async def _launch_failures(call: Invocation, job_id: int) -> list[str]:
    job = (await call.cluster.access_job(AccessRequest(job=JobSelector(job_id=job_id)))).job
    events = (await call.cluster.get_events(JobSelector(job_id=job.id))).events
    return [
        f"job {job.id} could not start: {event.text}"
        for event in events
        if event.kind == "launch_failed" and (event.job_id, event.attempt) == (job.id, job.attempt)
    ]
