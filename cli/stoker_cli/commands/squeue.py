"""squeue: the jobs and steps that wait or run."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from stoker import selectors
from stoker.errors import NotFound
from stoker.jobs import LIVE_STATES
from stoker.options.squeue import SQUEUE, Settings
from stoker_cli import listing
from stoker_cli.format import documents
from stoker_cli.format.display import Display
from stoker_cli.format.jobs import JobView, steps_of
from stoker_cli.format.queue_fields import JOB_FIELDS, STEP_FIELDS
from stoker_cli.format.specs import Catalogue
from stoker_cli.format.table import Row
from stoker_cli.invocation import Invocation
from stoker_cli.selection import RECENT_SECONDS, JobFilter, Selectors, job_query, user_names
from stoker_protos.controller_pb2 import JobPage, JobSelector
from stoker_protos.job_pb2 import PENDING, Job, State

_QUEUED_STATES = frozenset({"COMPLETING", *map(State.Name, LIVE_STATES)})
_DEFAULT = "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R"
_LONG = "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R"
_START = "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %20Y %R"
_ONLY_STATE = "%.18i %.2t"
_STEPS = "%.15i %.8j %.9P %.8u %.9M %N"


async def run(call: Invocation) -> int:
    settings, operands = SQUEUE.parse(call.caller.arguments, call.caller.environ)
    if settings.list_format:
        await call.out((JOB_FIELDS if settings.steps is None else STEP_FIELDS).listing(settings.list_format))
        return 0
    if settings.jobs is None and settings.steps is None:
        listing.refuse_operands(operands, "job ids go after -j")
    if settings.start and not settings.states:
        settings.states = frozenset({"PENDING"})
    _choose_format(settings, call)
    cluster = await listing.describe_cluster(call, settings.clusters, brief=True)
    ids = [*(settings.jobs or ()), *(settings.steps or ()), *selectors.parse(",".join(operands))]
    users = [cluster.caller.name] if settings.mine else user_names(settings.users)
    queue = _Queue(call, settings, ids, users, cluster.name, cluster.caller.name if settings.mine is False else "")
    await listing.repeat(call, settings.interval, queue.report)
    return 0


def _choose_format(settings: Settings, call: Invocation) -> None:
    """An option beats the variables, even one that only implies a format."""
    if settings.letters or settings.fields:
        return
    if settings.steps is not None:
        settings.letters = _STEPS
    elif settings.only_state or settings.start or settings.long:
        settings.letters = _ONLY_STATE if settings.only_state else _START if settings.start else _LONG
    elif not (letters := call.caller.environ.get("SQUEUE_FORMAT", "")):
        settings.letters, settings.fields = _DEFAULT, call.caller.environ.get("SQUEUE_FORMAT2", "")
    else:
        settings.letters = letters


@dataclass(frozen=True)
class _Queue:
    call: Invocation
    settings: Settings
    ids: list[JobSelector]
    users: list[str]
    cluster_name: str
    excluded_user: str

    async def report(self) -> None:
        settings = self.settings
        display = Display.of(
            self.call.caller.environ, self.cluster_name, unit=settings.unit, expand_patterns=settings.expand_patterns
        )
        page = await self._fetch(display.now)
        views = list(self._views(self._filtered(page), display))
        if settings.steps is None:
            JOB_FIELDS.sort(views, f"{settings.sort or ('S' if settings.start else 'P,t,-p')},i")
            if settings.json:
                return await self.call.out(await documents.render(display, "jobs", map(documents.queued_job, views)))
            return await self._print(JOB_FIELDS, views, display)
        admit = Selectors(self.ids).admit
        steps = [step for _, own in steps_of(views, page.steps) for step in own]
        steps = [step for step in steps if step.is_live and admit(step.job, step.step.id)]
        STEP_FIELDS.sort(steps, f"{settings.sort or 'P'},i")
        if settings.json:
            return await self.call.out(await documents.render(display, "steps", map(documents.running_step, steps)))
        return await self._print(STEP_FIELDS, steps, display)

    async def _fetch(self, now: float) -> JobPage:
        settings, list_jobs = self.settings, self.call.cluster.list_jobs
        query = job_query(
            self.ids, users=self.users, names=settings.names, partitions=settings.partitions, accounts=settings.accounts
        )
        query.include_steps = settings.steps is not None
        query.include_ended = not settings.states <= _QUEUED_STATES
        if query.include_ended and not self.ids:
            query.since = now - RECENT_SECONDS
        page = await list_jobs(query)
        # Slurm complains of an unknown id only when it is the only one.
        if len(self.ids) == 1 and not page.jobs:
            query = job_query([JobSelector(job_id=self.ids[0].job_id)])
            query.include_ended, query.latest = True, 1
            if not (await list_jobs(query)).jobs:
                raise NotFound(f"Invalid job id specified: there is no job {self.ids[0].job_id}")
        return page

    def _filtered(self, page: JobPage) -> list[Job]:
        settings = self.settings
        jobs = JobFilter(
            states=settings.states,
            nodes=settings.nodes,
            qos=settings.qos,
            reservations=settings.reservations,
            licenses=settings.licenses,
        ).apply(page.jobs)
        return [job for job in jobs if job.user.name != self.excluded_user] if self.excluded_user else jobs

    def _views(self, jobs: list[Job], display: Display) -> Iterator[JobView]:
        views: Iterator[JobView] = map(partial(JobView, display=display), jobs)
        if self.settings.each_partition:
            views = (narrowed for view in views for narrowed in self._each_partition(view))
        if self.settings.each_task:
            views = (task for view in views for task in view.each_task())
        elif any(selector.tasks for selector in self.ids):
            # One waiting task that was asked for by its index is shown as a task, not as a list of one.
            views = (next(view.each_task()) if view.job.array.tasks.isdigit() else view for view in views)
        return views

    def _each_partition(self, view: JobView) -> list[JobView]:
        if view.job.state != PENDING:
            return [view]
        wanted = self.settings.partitions
        names = [name for name in view.job.request.partitions if name in wanted or not wanted]
        return [JobView(view.job, view.display, only_partition=name) for name in names]

    async def _print(self, catalogue: Catalogue[Row], rows: list[Row], display: Display) -> None:
        settings = self.settings
        table = await listing.choose_table(self.call, catalogue, settings.letters, settings.fields)
        if settings.header and (settings.long or settings.interval):
            await self.call.out(display.date_line())
        await listing.print_pages(self.call, table.pages(rows, header=settings.header))
