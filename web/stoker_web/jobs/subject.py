"""The job that a page is about, and the way to its nodes."""

import time
from collections.abc import AsyncGenerator, Iterator
from contextlib import contextmanager

import grpc

from stoker import selectors
from stoker.artifacts.results import Results, is_over, open_results
from stoker.channels import error_of
from stoker.client import Cluster
from stoker.errors import NotFound, NotPermitted, StokerError, Unavailable
from stoker.jobs import has_ended
from stoker.spelling import quoted
from stoker_protos.access_pb2 import ADMIN
from stoker_protos.controller_pb2 import Access, AccessRequest, JobQuery, JobSelector, Route
from stoker_protos.job_pb2 import PENDING, Job
from stoker_protos.tasks_pb2 import FileChunk, FileRequest
from stoker_web.sessions import Session

# Well within a permit's life. An admin's every request for one is audited, so they are not asked for at each refresh.
_PERMIT_SECONDS = 120
_LISTING_SECONDS = 5


class Subject:
    def __init__(self, cluster: Cluster, selector: JobSelector) -> None:
        self.cluster, self.selector = cluster, selector
        self.name = selectors.describe(selector)
        self.job = Job()
        self._access: Access | None = None
        self._results: Results | None = None
        self._access_at = self._results_at = 0.0

    @classmethod
    async def named(cls, session: Session, name: str) -> "Subject":
        """As in 7, 7_3 or 7_[4-9]."""
        found = selectors.parse(name)
        if len(found) != 1 or found[0].HasField("step_id"):
            raise NotFound(f"{quoted(name)} is no job")
        subject = cls(session.cluster, found[0])
        await subject.refresh()
        # The controller would refuse all but the job's listing, and half a page is of no use.
        if subject.job.user.name != session.brief.caller.name and session.brief.caller_role != ADMIN:
            raise NotPermitted(f"job {subject.name} is {subject.job.user.name}'s")
        return subject

    @property
    def url(self) -> str:
        return f"/jobs/{self.name}"

    @property
    def is_array(self) -> bool:
        """It stands for several tasks, and so has no log or node of its own."""
        is_own_id = self.job.array.job_id != self.selector.job_id
        return self.job.HasField("array") and not self.selector.tasks.isdigit() and not is_own_id

    @property
    def can_be_entered(self) -> bool:
        return self.job.state != PENDING and (not has_ended(self.job) or bool(self.job.retained_until))

    @property
    def stage(self) -> object:
        """Changes whenever the job moves on."""
        job = self.job
        return job.attempt, job.state, job.reason, is_over(job), job.retained_until, len(job.preparing_nodes)

    async def refresh(self) -> None:
        jobs = (await self.cluster.list_jobs(JobQuery(jobs=[self.selector], include_ended=True, latest=1))).jobs
        if not jobs:
            raise NotFound(f"there is no job {self.name}")
        before, self.job = self.stage, jobs[0]
        if self.stage != before:
            self._access = self._results = None

    async def routes(self) -> list[Route]:
        if self._access is None or time.monotonic() > self._access_at + _PERMIT_SECONDS:
            self._access = await self.cluster.access_job(AccessRequest(job=self.selector))
            self._access_at = time.monotonic()
        return list(self._access.routes)

    async def route(self, node: str | None = None) -> Route:
        """By default, to its first node."""
        route = next((route for route in await self.routes() if node in (None, route.node)), None)
        if route is None:
            raise NotFound(f"job {self.name} {'was not on that node' if self.job.allocation else 'has not started'}")
        if not route.reachable:
            self._access = None
            raise StokerError(f"{route.node} is down or not responding")
        return route

    async def results(self) -> Results:
        """A run's output folder."""
        results = self._results
        if results is None or (not results.is_final and time.monotonic() > self._results_at + _LISTING_SECONDS):
            results = self._results = await open_results(self.cluster, self.job.id)
            self._results_at = time.monotonic()
        return results

    @contextmanager
    def calling(self, route: Route) -> Iterator[None]:
        """Around a call to a node."""
        try:
            yield
        except grpc.aio.AioRpcError as failure:
            if isinstance(error := error_of(failure), NotFound):
                raise error from None
            # An agent that has restarted has a new port.
            self._access = self._results = None
            if isinstance(error, Unavailable):
                raise Unavailable(f"{route.node} is not answering") from None
            raise error from None

    async def read(
        self, path: bytes, offset: int, *, node: str | None = None, in_volume: bool = False
    ) -> AsyncGenerator[FileChunk, None]:
        route = await self.route(node)
        request = FileRequest(permit=route.permit, path=path, offset=offset, in_volume=in_volume)
        call = self.cluster.tasks(route).ReadFile(request)
        try:
            with self.calling(route):
                async for chunk in call:
                    yield chunk
        finally:
            call.cancel()
