"""sacct: the record of jobs and steps, past and present."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from stoker import constraints
from stoker.errors import StokerError
from stoker.jobs import LIVE_STATES, node_names
from stoker.options import comma_list
from stoker.options.sacct import SACCT, Settings
from stoker.selectors import selector_of
from stoker.times import parse_moment
from stoker_cli import listing
from stoker_cli.format import documents
from stoker_cli.format.account_fields import ACCOUNT_FIELDS, Entry
from stoker_cli.format.display import Display
from stoker_cli.format.jobs import JobView, StepView, is_uploading, steps_of
from stoker_cli.invocation import STDOUT, Invocation
from stoker_cli.selection import JobFilter, Selectors, job_query, user_names
from stoker_protos.controller_pb2 import ClusterView, JobQuery
from stoker_protos.job_pb2 import PENDING, Job, State, Step

_DEFAULT_FIELDS = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode"
_ENDED_STATES = frozenset(name for name, state in State.items() if state not in LIVE_STATES)


@dataclass(frozen=True)
class _Window:
    since: float
    until: float

    def overlaps(self, start: float, end: float) -> bool:
        """A `start` of 0 never came, and an `end` of 0 is yet to come."""
        return 0 < start <= self.until and (end or math.inf) >= self.since

    def saw(self, job: Job, state: str) -> bool:
        """Whether the job was in that state at some time in the window."""
        if state == "PENDING":
            return self.overlaps(job.eligible_at, job.started_at or job.ended_at)
        if state == "RUNNING":
            return self.overlaps(job.started_at, job.ended_at)
        if is_uploading(job):
            return state == "COMPLETING"
        return State.Name(job.state) == state and self.overlaps(job.ended_at or job.suspended_at, job.ended_at)

    def truncate(self, record: Job | Step, now: float) -> None:
        if record.started_at:
            if self.until < (record.ended_at or now):
                record.ended_at = self.until
            record.started_at = min(max(record.started_at, self.since), record.ended_at or now)


async def run(call: Invocation) -> int:
    settings, operands = SACCT.parse(call.caller.arguments, call.caller.environ)
    listing.refuse_operands(operands, "job ids go after -j")
    if settings.list_fields:
        await call.out(ACCOUNT_FIELDS.listing())
        return 0
    if settings.scripts and not settings.jobs:
        raise StokerError("--batch-script needs the jobs to be named with -j")
    fields = settings.fields or comma_list(call.caller.environ.get("SACCT_FORMAT", "")) or comma_list(_DEFAULT_FIELDS)
    table = ACCOUNT_FIELDS.table(fields, settings)
    cluster = await listing.describe_cluster(call, settings.clusters, brief=True)
    display = Display.of(
        call.caller.environ,
        cluster.name,
        unit=settings.unit,
        convert=settings.convert,
        expand_patterns=settings.expand_patterns,
    )
    families = await _fetch(call, settings, cluster, display)
    if settings.scripts:
        await _print_scripts(call, [view for view, _ in families], settings.header)
    elif settings.json:
        await listing.print_pages(
            call, documents.pages(display, "jobs", (documents.accounted_job(*each) for each in families))
        )
    else:
        await listing.print_pages(call, table.pages(_entries(families, settings), header=settings.header))
    return 0


async def _fetch(
    call: Invocation, settings: Settings, cluster: ClusterView, display: Display
) -> list[tuple[JobView, list[StepView]]]:
    window = _window(settings, display)
    page = await call.cluster.list_jobs(_query(call, settings, cluster, window))
    jobs = JobFilter(nodes=settings.nodes, qos=settings.qos, wckeys=settings.wckeys).apply(page.jobs)
    views = [JobView(job, display) for job in jobs if _in_window(job, settings, window) and _matches(job, settings)]
    views.sort(key=lambda view: (view.order, view.job.attempt))
    steps = [step for step in page.steps if window.overlaps(step.started_at, step.ended_at) or not settings.truncate]
    if settings.truncate:
        records: list[Job | Step] = [*jobs, *steps]
        for record in records:
            window.truncate(record, display.now)
    return list(steps_of(views, steps))


def _window(settings: Settings, display: Display) -> _Window:
    since = _typed_moment(settings.since, display) if settings.since else _usual_start(settings, display)
    # A state and a start ask about that one moment.
    end = settings.until or (settings.since if settings.states else "")
    until = _typed_moment(end or "now", display)
    if until < int(since):
        raise StokerError(
            f"Start time ({display.moment(since)}) requested is after end time ({display.moment(until)}); "
            "give an earlier --starttime"
        )
    # Times are typed and shown in whole seconds, so the window takes in all of its last one. Where no end
    # was given there is none, since our own "now" may be behind the controller's.
    return _Window(since, until + 0.999 if end else math.inf)


def _typed_moment(text: str, display: Display) -> int:
    return int(parse_moment(text, display.now, display.zone, past=True))


def _usual_start(settings: Settings, display: Display) -> float:
    if settings.jobs:
        return 0
    return display.now if settings.states else _typed_moment("today", display)


def _query(call: Invocation, settings: Settings, cluster: ClusterView, window: _Window) -> JobQuery:
    everyone = settings.all_users or settings.jobs or cluster.caller_is_admin
    users = user_names(settings.users, from_afar=bool(call.caller.remote_home)) or (
        [] if everyone else [cluster.caller.name]
    )
    query = job_query(
        settings.jobs, users=users, names=settings.names, partitions=settings.partitions, accounts=settings.accounts
    )
    query.include_ended = True
    query.include_steps = settings.steps
    query.include_earlier_attempts = settings.earlier_attempts or not {"REQUEUED", "PREEMPTED"}.isdisjoint(
        settings.states
    )
    query.since = window.since
    query.until = window.until if window.until < math.inf else 0
    if settings.states <= _ENDED_STATES:
        query.states.extend(State.Value(name) for name in settings.states)
    return query


def _in_window(job: Job, settings: Settings, window: _Window) -> bool:
    if settings.states:
        return any(window.saw(job, state) for state in settings.states)
    # As in Slurm, a job that is held or has dependencies is shown only if it is named.
    return bool(settings.jobs) or job.state != PENDING or window.saw(job, "PENDING")


def _matches(job: Job, settings: Settings) -> bool:
    if settings.groups and job.user.group not in settings.groups and str(job.user.gid) not in settings.groups:
        return False
    if settings.reasons and (job.reason or "None").lower() not in map(str.lower, settings.reasons):
        return False
    if settings.features and not _features(job).issuperset(settings.features):
        return False
    if settings.node_counts and len(node_names(job)) not in settings.node_counts:
        return False
    if settings.cpu_counts and sum(len(share.cpus) for share in job.allocation) not in settings.cpu_counts:
        return False
    if (least := settings.least_minutes) is None:
        return True
    most = least if settings.most_minutes is None else settings.most_minutes
    return (least or math.inf) <= (job.time_limit_minutes or math.inf) <= (most or math.inf)


def _features(job: Job) -> frozenset[str]:
    return constraints.parse(job.request.constraint).features if job.request.constraint else frozenset()


def _entries(families: Iterable[tuple[JobView, list[StepView]]], settings: Settings) -> Iterator[Entry]:
    admit = Selectors(settings.jobs).admit
    whole_jobs = not any(selector.HasField("step_id") for selector in settings.jobs)
    for view, steps in families:
        if whole_jobs or not settings.steps or admit(view.job):
            yield from view.each_task() if settings.each_task else [view]
        yield from (step for step in steps if whole_jobs or admit(view.job, step.step.id))


async def _print_scripts(call: Invocation, views: list[JobView], header: bool) -> None:
    for view in views:
        script = (await call.cluster.get_script(selector_of(view.job))).content if view.is_batch else b"NONE\n"
        heading = f"Batch Script for {view.label}\n{'-' * 80}\n" if header else ""
        await call.write([(STDOUT, heading.encode() + script + b"\n")])
