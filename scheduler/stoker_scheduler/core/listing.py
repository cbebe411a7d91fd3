"""Which jobs a query asks for, and how much of them the caller may see."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain, filterfalse, islice

from stoker.errors import StokerError
from stoker.indices import IndexSet
from stoker.jobs import has_ended, job_label
from stoker.runs import RUN_FIELDS, is_run
from stoker_protos.controller_pb2 import JobPage, JobQuery
from stoker_protos.job_pb2 import PENDING, Job, Step
from stoker_protos.sharing_pb2 import PriorityFactors
from stoker_scheduler.core import arrays, rehearsal, scheduling
from stoker_scheduler.core.cluster import Cluster
from stoker_scheduler.core.events import Caller

_MOST_FORETOLD = 100
_MOST_WORDS = 20
_SIFTED_AT_ONCE = 1000
_LENGTH_DELIMITED = 2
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
        self.words = sorted(set(query.search.lower().split()))
        if len(self.words) > _MOST_WORDS:
            raise StokerError(f"a search may have at most {_MOST_WORDS} words")
        self._narrows = any(field.name not in _NOT_FILTERS for field, _ in query.ListFields())
        # The live jobs that `sift` has found not to match.
        self.ruled_out: set[int] = set()

    def apply(self, jobs: Iterable[Job]) -> Iterator[Job]:
        """The jobs that match. A record of several tasks is cut down, in a copy, to those asked for."""
        if not self._narrows:
            return iter(jobs)
        for word in self.words:
            jobs = _that_may_hold(word, jobs)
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
            and (not query.before_id or job.id < query.before_id)
            and (not self.words or self._has_words(job))
        )

    def _has_words(self, job: Job) -> bool:
        request = job.request
        own_words = (request.name + b" " + request.comment).decode(errors="replace")
        text = f"{job_label(job)} {job.id} {job.user.name} {' '.join(_partitions(job))} {own_words}".lower()
        return all(word in text for word in self.words)

    def _selected_part(self, job: Job) -> Job | None:
        if not self.job_ids or job.id in self._whole or job.array.job_id in self._whole:
            return job
        if (wanted := self._tasks.get(job.array.job_id)) and (tasks := arrays.tasks_of(job) & wanted):
            return arrays.copy_for(job, tasks)
        return None


def _that_may_hold(word: str, jobs: Iterable[Job]) -> Iterable[Job]:
    """A search may go through the whole queue, and one look at a job's bytes costs far less than reading its fields."""
    if not word.isascii():
        return jobs
    data, may_be_id = word.encode(), not any(map(str.isalpha, word))
    return (
        job
        for job in jobs
        if data in job.SerializeToString().lower() or (may_be_id and (word in str(job.id) or job.HasField("array")))
    )


def sift(cluster: Cluster, job_filter: JobFilter) -> Iterator[None]:
    """Do most of a search's work ahead of `live_jobs`. The cluster may change wherever this pauses."""
    if not job_filter.words or job_filter.job_ids:
        return
    ids, found = list(_live_ids(cluster, job_filter)), 0
    for start in range(0, len(ids), _SIFTED_AT_ONCE):
        part = ids[start : start + _SIFTED_AT_ONCE]
        matching = {job.id for job in job_filter.apply(filter(None, map(cluster.jobs.get, part)))}
        job_filter.ruled_out.update(filterfalse(matching.__contains__, part))
        found += len(matching)
        if 0 < job_filter.query.latest <= found:
            return
        yield


def live_jobs(cluster: Cluster, job_filter: JobFilter) -> Iterator[Job]:
    ids = filterfalse(job_filter.ruled_out.__contains__, _live_ids(cluster, job_filter))
    jobs = islice(job_filter.apply(map(cluster.jobs.__getitem__, ids)), job_filter.query.latest or None)
    return (explained(cluster, job) for job in jobs)


def _live_ids(cluster: Cluster, job_filter: JobFilter) -> Iterable[int]:
    query = job_filter.query
    ids: Iterable[int] = cluster.jobs
    if asked := job_filter.job_ids:
        ids = filter(cluster.jobs.__contains__, asked.union(*(cluster.array_records[job_id] for job_id in asked)))
    elif users := set(query.users):
        ids = sorted(chain.from_iterable(cluster.by_user[user] for user in users))
    if query.latest:
        # A page of a long queue looks at no more jobs than it needs.
        ids = sorted(filter(query.before_id.__gt__, ids) if query.before_id else ids, reverse=True)
    return ids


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
    # Nearly twice as fast as JobPage(jobs=jobs), and copying is most of what a long listing costs.
    page = JobPage.FromString(b"".join([_heading(len(data)) + data for data in map(Job.SerializeToString, jobs)]))
    page.steps.extend(steps)
    for step in page.steps:
        step.ClearField("evidence")
    if not caller.is_admin:
        foreign = [job for job in page.jobs if not caller.may_touch(job)]
        for job in foreign:
            job.submit_line = job.request_id = job.script_digest = job.inheritance_digest = b""
            for name in RUN_FIELDS if is_run(job.request) else ():
                job.request.ClearField(name)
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


@lru_cache(maxsize=4096)
def _heading(size: int) -> bytes:
    """What precedes a job of `size` bytes in a serialised page: its field's tag, and the size as a varint."""
    heading = [JobPage.JOBS_FIELD_NUMBER << 3 | _LENGTH_DELIMITED]
    while size >= 0x80:
        heading.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([*heading, size])


def _partitions(job: Job) -> Iterable[str]:
    return [job.partition] if job.partition else job.request.partitions
