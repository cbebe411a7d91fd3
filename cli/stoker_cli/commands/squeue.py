"""squeue: the jobs and steps that wait or run."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, repeat

from stoker import selectors
from stoker.errors import NotFound
from stoker.jobs import LIVE_STATES
from stoker.options.squeue import SQUEUE, Settings
from stoker_cli import listing
from stoker_cli.format import documents
from stoker_cli.format.display import Display
from stoker_cli.format.documents.values import Document
from stoker_cli.format.jobs import JobView
from stoker_cli.format.queue_fields import JOB_FIELDS, STEP_FIELDS
from stoker_cli.format.specs import Catalogue
from stoker_cli.format.table import Row
from stoker_cli.invocation import Invocation
from stoker_cli.selection import RECENT_SECONDS, JobFilter, job_query, known_nodes, running_steps, user_names
from stoker_protos.controller_pb2 import ClusterView, JobPage, JobSelector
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
    ids = [*(settings.jobs or ()), *(settings.steps or ()), *selectors.parse(",".join(operands))]
    cluster = await listing.describe_cluster(call, settings.clusters, brief=not settings.nodes)
    settings.users = (
        [cluster.caller.name] if settings.mine else user_names(settings.users, from_afar=bool(call.caller.remote_home))
    )
    settings.nodes = known_nodes(settings.nodes, cluster.nodes)
    if settings.start and not settings.states:
        settings.states = frozenset({"PENDING"})
    if not (settings.letters or settings.fields):
        settings.letters, settings.fields = _implied_format(settings, call.caller.environ)
    queue = _Queue(call, settings, cluster, ids, names_none=bool(operands) and not ids)
    await listing.repeat(call, settings.interval, queue.report)
    return 0


def _implied_format(settings: Settings, environ: Mapping[str, str]) -> tuple[str, str]:
    """As letters or as fields. An option that implies a format beats the variables."""
    if settings.steps is not None:
        return _STEPS, ""
    if settings.only_state:
        return _ONLY_STATE, ""
    if settings.start or settings.long:
        return _START if settings.start else _LONG, ""
    if letters := environ.get("SQUEUE_FORMAT"):
        return letters, ""
    return _DEFAULT, environ.get("SQUEUE_FORMAT2", "")


def _each_task(views: Iterable[JobView]) -> Iterator[JobView]:
    return (task for view in views for task in view.each_task())


@dataclass(frozen=True)
class _Queue:
    call: Invocation
    settings: Settings
    cluster: ClusterView
    ids: list[JobSelector]
    # After `-j ""`. A loop that waits for a list of jobs ends when that list is empty.
    names_none: bool

    async def report(self) -> None:
        settings = self.settings
        display = Display.of(
            self.call.caller.environ, self.cluster.name, unit=settings.unit, expand_patterns=settings.expand_patterns
        )
        pages = [] if self.names_none else await self._fetch(display.now)
        views = list(self._views(self._filtered(pages), display))
        if settings.steps is None:
            await self._print(self._in_order(views), JOB_FIELDS, "jobs", documents.queued_job, display)
        else:
            steps = running_steps(views, [step for page in pages for step in page.steps], self.ids)
            STEP_FIELDS.sort(steps, f"{settings.sort or 'P'},i")
            await self._print(steps, STEP_FIELDS, "steps", documents.running_step, display)

    async def _fetch(self, now: float) -> list[JobPage]:
        settings, cluster = self.settings, self.call.cluster
        query = job_query(
            self.ids,
            users=settings.users,
            names=settings.names,
            partitions=settings.partitions,
            accounts=settings.accounts,
        )
        query.include_steps = settings.steps is not None
        query.foretell_starts = settings.start
        query.include_ended = not settings.states <= _QUEUED_STATES
        if query.include_ended and not self.ids:
            query.since = now - RECENT_SECONDS
        pages = await cluster.list_job_pages(query)
        # Slurm complains of an unknown id only when it is the only one.
        if len(self.ids) == 1 and not any(page.jobs for page in pages):
            query = job_query([JobSelector(job_id=self.ids[0].job_id)])
            query.include_ended, query.latest = True, 1
            if not (await cluster.list_jobs(query)).jobs:
                raise NotFound(f"Invalid job id specified: there is no job {self.ids[0].job_id}")
        return pages

    def _filtered(self, pages: list[JobPage]) -> list[Job]:
        settings = self.settings
        jobs = JobFilter(
            states=settings.states,
            nodes=settings.nodes,
            qos=settings.qos,
            reservations=settings.reservations,
            licenses=settings.licenses,
        ).apply(chain.from_iterable(page.jobs[:] for page in pages))
        return [job for job in jobs if job.user.name != self.cluster.caller.name] if settings.mine is False else jobs

    def _views(self, jobs: list[Job], display: Display) -> Iterator[JobView]:
        views: Iterator[JobView] = map(JobView, jobs, repeat(display))
        if self.settings.each_partition:
            views = (narrowed for view in views for narrowed in self._each_partition(view))
        if any(selector.tasks for selector in self.ids):
            # One waiting task that was asked for by its index is shown as a task, not as a list of one.
            views = (next(view.each_task()) if view.job.array.tasks.isdigit() else view for view in views)
        return views

    def _in_order(self, views: list[JobView]) -> Iterable[JobView]:
        """An array may have a million tasks: they are spelt out before sorting only for the user's own keys."""
        settings = self.settings
        if settings.each_task and settings.sort:
            views = list(_each_task(views))
        JOB_FIELDS.sort(views, f"{settings.sort or ('S' if settings.start else 'P,t,-p')},i")
        return _each_task(views) if settings.each_task else views

    def _each_partition(self, view: JobView) -> list[JobView]:
        if view.job.state != PENDING:
            return [view]
        wanted = self.settings.partitions
        names = [name for name in view.job.request.partitions if name in wanted or not wanted]
        return [JobView(view.job, view.display, only_partition=name) for name in names]

    async def _print(
        self,
        rows: Iterable[Row],
        catalogue: Catalogue[Row],
        plural: str,
        document: Callable[[Row], Document],
        display: Display,
    ) -> None:
        call, settings = self.call, self.settings
        if settings.json:
            await listing.print_pages(call, documents.pages(display, plural, map(document, rows)))
            return
        table = await listing.choose_table(call, catalogue, settings.letters, settings.fields)
        if settings.header:
            await listing.print_banner(
                call, display, dated=bool(settings.long or settings.interval), named=bool(settings.clusters)
            )
        await listing.print_pages(call, table.pages(rows, header=settings.header))
