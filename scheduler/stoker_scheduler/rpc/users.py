"""The Controller service. `access.Guarded` has said who the caller is before any of this runs."""

import asyncio
import heapq
import socket
import time
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import closing
from itertools import chain, islice
from weakref import WeakValueDictionary

import stoker
from stoker.errors import NotFound, StokerError
from stoker.exits import shell_status
from stoker.jobs import attempt_of, has_ended, node_names
from stoker.trust.authority import Authority
from stoker_protos import controller_pb2 as api
from stoker_protos.cluster_pb2 import Node, Reservation
from stoker_protos.job_pb2 import COMPLETED, PENDING, Attempt, Job
from stoker_protos.sharing_pb2 import PriorityFactors
from stoker_protos.why_pb2 import Explanation
from stoker_scheduler import explainer
from stoker_scheduler.artifacts.custody import Custody
from stoker_scheduler.core import events, lifecycle, listing, members, overview, steps, volumes
from stoker_scheduler.core.cluster import is_over
from stoker_scheduler.core.events import Caller, StepPlaced
from stoker_scheduler.core.listing import JobFilter
from stoker_scheduler.core.selection import select_one
from stoker_scheduler.engine import Engine
from stoker_scheduler.store.database import Store
from stoker_scheduler.store.search import Search

_PAGE_JOBS = 1000
MAX_SUBMISSIONS = 10_000
# Others' events come between these slices of one call.
_SUBMISSIONS_AT_ONCE = 250
# srun hears of a step's end from its nodes, and may ask for the next before the controller has heard too.
_BUSY_GRACE_SECONDS = 1


class UserService:
    def __init__(self, engine: Engine, store: Store, authority: Authority, custody: Custody) -> None:
        self._engine, self._store, self._authority, self._custody = engine, store, authority, custody
        self._started_at = time.time()
        self._step_lines: WeakValueDictionary[tuple[int, bytes], asyncio.Lock] = WeakValueDictionary()

    async def Submit(self, request: api.Submission, caller: Caller) -> api.Submitted:
        async with self._custody.holding(caller.user.name, [request]):
            accepted = await self._engine.send(events.JobSubmitted(caller, request))
        job = listing.explained(self._engine.cluster, accepted.job)
        first_step = self._started(caller, accepted.first_step) if accepted.first_step else None
        return api.Submitted(job=job, hints=accepted.hints, first_step=first_step)

    async def SubmitMany(self, request: api.Submissions, caller: Caller) -> api.Receipts:
        submissions, reply = request.submissions, api.Receipts()
        if len(submissions) > MAX_SUBMISSIONS:
            raise StokerError(f"one call may submit at most {MAX_SUBMISSIONS} jobs; make several")
        if not all(submission.request_id and not submission.test_only for submission in submissions):
            raise StokerError("each of several submissions needs a request id, and none may be only a test")
        async with self._custody.holding(caller.user.name, submissions):
            for start in range(0, len(submissions), _SUBMISSIONS_AT_ONCE):
                part = submissions[start : start + _SUBMISSIONS_AT_ONCE]
                reply.receipts.extend(await self._engine.send(events.JobsSubmitted(caller, part)))
        return reply

    async def ListJobs(self, request: api.JobQuery, caller: Caller) -> AsyncIterator[api.JobPage]:
        job_filter = JobFilter(request)
        for _ in listing.sift(self._engine.cluster, job_filter):
            await asyncio.sleep(0)
        # Copied at once, with the search's snapshot, so that no batch can come between the two.
        jobs = _latest(listing.live_jobs(self._engine.cluster, job_filter), request.latest)
        live_pages = [listing.page_for(caller, part) for part in _in_pages(jobs)]
        self._engine.cluster.now = time.time()
        listing.show_priorities(self._engine.cluster, _jobs_in(live_pages), with_factors=request.with_priority_factors)
        if request.foretell_starts:
            listing.foretell_starts(self._engine.cluster, _jobs_in(live_pages))
        if not request.include_ended and not request.include_steps:
            for live_page in live_pages:
                yield live_page
            return
        pages = _search(Search(self._store), job_filter, _jobs_in(live_pages), caller)
        while page := await asyncio.to_thread(next, pages, None):
            yield page

    async def AwaitJob(self, request: api.JobWait, caller: Caller) -> Job:
        selector = api.JobSelector(job_id=request.job_id)
        while True:
            cluster = self._engine.cluster
            job = select_one(cluster, selector, caller)
            if request.until == api.JobWait.CLEANED_UP and job.array.job_id == job.id:
                if not cluster.array_records[job.id]:
                    return max(
                        cluster.family(job.id), key=lambda task: (shell_status(task.exit), task.state != COMPLETED)
                    )
            elif _has_reached(job, request.until):
                return job
            with self._engine.watching(job.id) as changed:
                await changed

    async def ControlJobs(self, request: api.JobControl, caller: Caller) -> api.JobControlOutcome:
        return await self._engine.send(events.JobsControlled(caller, request))

    async def GetScript(self, request: api.JobSelector, caller: Caller) -> api.Script:
        job = select_one(self._engine.cluster, request, caller)
        if not job.script_digest:
            raise StokerError(f"job {job.id} was not made by sbatch, and has no script")
        script = api.Script(content=self._store.blob(job.script_digest))
        if job.user.name == caller.user.name:
            script.inheritance.MergeFromString(self._store.blob(job.inheritance_digest))
        return script

    async def GetEvents(self, request: api.JobSelector, caller: Caller) -> api.EventLog:
        job = select_one(self._engine.cluster, request, caller)
        return api.EventLog(events=self._store.story(job))

    async def Explain(self, request: api.JobSelector, caller: Caller) -> Explanation:
        with explainer.at_present(self._engine.cluster) as cluster:
            return explainer.answer(cluster, self._store, request, caller)

    async def StartStep(self, request: api.StepSubmission, caller: Caller) -> api.StepStarted:
        job_id = select_one(self._engine.cluster, request.job, caller).id
        if not request.wait:
            return await self._start_step(job_id, request, caller)
        # Of the steps that want the same, only the first asks again at each change: a script may queue thousands.
        line = self._step_lines.setdefault((job_id, steps.wants_of(request)), asyncio.Lock())
        async with line:
            return await self._start_step(job_id, request, caller)

    async def _start_step(self, job_id: int, request: api.StepSubmission, caller: Caller) -> api.StepStarted:
        grace_ends = time.monotonic() + _BUSY_GRACE_SECONDS
        while True:
            # From before the question, because the change may come in the very batch that answers it.
            with self._engine.watching(job_id) as changed:
                answer = await self._engine.send(events.StepSubmitted(caller, request))
                if isinstance(answer, StepPlaced):
                    return self._started(caller, answer)
                if answer.explanation and not request.wait and time.monotonic() >= grace_ends:
                    return api.StepStarted(busy=answer.explanation)
                await asyncio.wait([changed], timeout=None if request.wait else _BUSY_GRACE_SECONDS)

    async def AccessJob(self, request: api.AccessRequest, caller: Caller) -> api.Access:
        job = select_one(self._engine.cluster, request.job, caller)
        if request.HasField("attempt") and request.attempt != job.attempt:
            earlier = self._store.attempt(job.id, request.attempt)
            if earlier is None:
                raise NotFound(f"job {job.id} has no attempt {request.attempt}")
            job = earlier
        return self._access(caller, listing.explained(self._engine.cluster, job), attempt_of(job), node_names(job))

    async def DescribeCluster(self, request: api.ClusterQuery, caller: Caller) -> api.ClusterView:
        cluster = self._engine.cluster
        if request.brief:
            view = api.ClusterView(name=cluster.config.name)
        else:
            view = overview.describe(cluster, with_retained=request.with_retained)
        view.version, view.controller_host, view.started_at = stoker.__version__, socket.gethostname(), self._started_at
        view.volumes.extend(volumes.shown_to(cluster, caller.user.name, caller.is_admin))
        if cluster.priorities.is_multifactor:
            view.priority_weights.CopyFrom(PriorityFactors(**cluster.priorities.weights._asdict()))
        view.caller.CopyFrom(caller.user)
        view.caller_is_admin, view.caller_role = caller.is_admin, caller.role
        return view

    async def UpdateNodes(self, request: api.NodeUpdate, caller: Caller) -> api.Done:
        await self._engine.send(events.NodesUpdated(caller, request))
        return api.Done()

    async def UpdatePartition(self, request: api.PartitionUpdate, caller: Caller) -> api.Done:
        await self._engine.send(events.PartitionUpdated(request))
        return api.Done()

    async def SaveReservation(self, request: api.ReservationUpdate, caller: Caller) -> Reservation:
        return await self._engine.send(events.ReservationSaved(request))

    async def DeleteReservation(self, request: api.ReservationName, caller: Caller) -> api.Done:
        await self._engine.send(events.ReservationDeleted(request.name))
        return api.Done()

    def _started(self, caller: Caller, placed: StepPlaced) -> api.StepStarted:
        access = self._access(caller, placed.job, placed.step.attempt, (share.node for share in placed.step.layout))
        return api.StepStarted(step=placed.step, access=access, warnings=placed.warnings)

    def _access(self, caller: Caller, job: Job, attempt: Attempt, nodes: Iterable[str]) -> api.Access:
        # A permit that is given after a revocation is not covered by it.
        members.check_still_welcome(self._engine.cluster, caller)
        access = api.Access(job=job)
        for name in nodes:
            # An ended job's node may have been deleted.
            nodes_now = self._engine.cluster.nodes
            node = nodes_now[name].record if name in nodes_now else Node(down=True)
            permit = self._authority.permit(attempt, name, job.user.name, caller.user.name, caller.token)
            access.routes.add(
                node=name, address=node.address, permit=permit, reachable=node.responding or not node.down
            )
        return access


def _has_reached(job: Job, until: api.JobWait.Until.ValueType) -> bool:
    if job.will_requeue:
        return False
    if until == api.JobWait.STARTED:
        return job.state != PENDING and lifecycle.may_launch(job)
    return has_ended(job) if until == api.JobWait.ENDED else is_over(job)


def _search(search: Search, job_filter: JobFilter, live: Iterable[Job], caller: Caller) -> Iterator[api.JobPage]:
    query = job_filter.query
    with closing(search):
        over = search.jobs_that_are_over(job_filter) if query.include_ended else iter(())
        for jobs in _in_pages(_latest(chain(live, islice(over, query.latest or None)), query.latest)):
            yield listing.page_for(caller, jobs, search.steps_of(jobs) if query.include_steps else ())


def _latest(jobs: Iterable[Job], count: int) -> Iterable[Job]:
    return heapq.nlargest(count, jobs, key=lambda job: job.id) if count else jobs


def _jobs_in(pages: list[api.JobPage]) -> Iterator[Job]:
    return chain.from_iterable(page.jobs for page in pages)


def _in_pages(jobs: Iterable[Job]) -> Iterator[list[Job]]:
    rest = iter(jobs)
    while page := list(islice(rest, _PAGE_JOBS)):
        yield page
