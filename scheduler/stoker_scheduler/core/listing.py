"""Which jobs a query asks for, and how much of them the caller may see."""

from collections.abc import Iterable, Iterator
from itertools import chain

from stoker.indices import IndexSet
from stoker.jobs import has_ended
from stoker_protos.controller_pb2 import JobPage, JobQuery
from stoker_protos.job_pb2 import PENDING, Job, Step
from stoker_protos.sharing_pb2 import PriorityFactors
from stoker_scheduler.core import arrays, rehearsal, scheduling
from stoker_scheduler.core.cluster import Cluster
from stoker_scheduler.core.events import Caller

_MOST_FORETOLD = 100
_NOT_FILTERS = frozenset({"include_ended", "include_steps", "include_earlier_attempts", "latest", "foretell_starts"})


class JobFilter:
    def __init__(self, query: JobQuery) -> None:
        self.query = query
        self._whole = {selector.job_id for selector in query.jobs if not selector.tasks}
        tasks: dict[int, list[str]] = {}
        for selector in query.jobs:
            if selector.tasks:
                tasks.setdefault(selector.job_id, []).append(selector.tasks)
        self._tasks = {array_id: IndexSet.parse(",".join(parts)) for array_id, parts in tasks.items()}
        self.job_ids = self._whole | self._tasks.keys()
        self._narrows = any(field.name not in _NOT_FILTERS for field, _ in query.ListFields())

    def apply(self, jobs: Iterable[Job]) -> Iterator[Job]:
        """The jobs that match. A record of several tasks is cut down, in a copy, to those asked for."""
        if not self._narrows:
            return iter(jobs)
        return filter(None, (self._selected_part(job) for job in jobs if self._matches(job)))

    def _matches(self, job: Job) -> bool:
        query = self.query
        return (
            (not query.users or job.user.name in query.users)
            and (not query.states or job.state in query.states)
            and (not query.names or job.request.name in query.names)
            and (not query.accounts or job.request.account in query.accounts)
            and (not query.partitions or any(name in query.partitions for name in _partitions(job)))
            and (not query.since or not has_ended(job) or job.ended_at >= query.since)
            and (not query.until or job.submitted_at <= query.until)
            and (not query.only_retained or bool(job.retained_until))
        )

    def _selected_part(self, job: Job) -> Job | None:
        if not self.job_ids or job.id in self._whole or job.array.job_id in self._whole:
            return job
        if (wanted := self._tasks.get(job.array.job_id)) and (tasks := arrays.tasks_of(job) & wanted):
            return arrays.copy_for(job, tasks)
        return None


def live_jobs(cluster: Cluster, job_filter: JobFilter) -> Iterator[Job]:
    jobs: Iterable[Job] = cluster.jobs.values()
    if asked := job_filter.job_ids:
        ids = asked.union(*(cluster.array_records[job_id] for job_id in asked))
        jobs = (cluster.jobs[job_id] for job_id in ids if job_id in cluster.jobs)
    elif users := set(job_filter.query.users):
        jobs = (cluster.jobs[job_id] for job_id in sorted(chain.from_iterable(cluster.by_user[user] for user in users)))
    return (explained(cluster, job) for job in job_filter.apply(jobs))


def foretell_starts(cluster: Cluster, copies: Iterable[Job]) -> None:
    _, plans = rehearsal.foretell(cluster, _MOST_FORETOLD)
    for job in copies:
        if plan := plans.get(job.id):
            job.expected_start = plan.start
            job.expected_nodes[:] = [portion.node for portion in plan.portions]


def show_priorities(cluster: Cluster, copies: Iterable[Job], *, with_factors: bool) -> None:
    priorities = cluster.priorities
    for job in copies if priorities.is_multifactor else ():
        if job.state == PENDING:
            job.priority = priorities.of(job)
            if with_factors:
                job.priority_factors.CopyFrom(PriorityFactors(**priorities.factors_of(job)._asdict()))


def explained(cluster: Cluster, job: Job) -> Job:
    """A pass notes why each line waits, and does not visit its jobs; they learn of it when they are shown."""
    # Each assignment takes memory for as long as the job lives.
    if job.id in cluster.queue and (wait := scheduling.wait_of(cluster, job.id)) != (job.reason, job.explanation):
        job.reason, job.explanation = wait
    return job


def page_for(caller: Caller, jobs: Iterable[Job], steps: Iterable[Step] = ()) -> JobPage:
    page = JobPage(jobs=jobs, steps=steps)
    for step in page.steps:
        step.ClearField("evidence")
    if not caller.is_admin:
        foreign = [job for job in page.jobs if not caller.may_touch(job)]
        for job in foreign:
            job.submit_line = job.request_id = job.script_digest = job.inheritance_digest = b""
            if has_ended(job):
                # It may quote the job's command, or what its registry or its volume's store has answered.
                job.explanation = ""
        foreign_ids = {job.id for job in foreign}
        for step in page.steps:
            if step.attempt.job_id in foreign_ids:
                step.request_id = step.inheritance_digest = b""
                step.launch_error = step.launch_error and "it could not start"
                step.ClearField("spec")
    return page


def _partitions(job: Job) -> Iterable[str]:
    return [job.partition] if job.partition else job.request.partitions
