"""The cluster at a glance: its GPUs, its queue, and its use over time."""

from statistics import fmean

from stoker import clock, selectors
from stoker.gpus import ListedGpu, list_gpus
from stoker.jobs import job_label
from stoker.reports import parts
from stoker.reports.axes import duration
from stoker.reports.markup import Html
from stoker.text import counted, legible
from stoker_protos.controller_pb2 import ClusterView, JobQuery
from stoker_protos.job_pb2 import PENDING, Job
from stoker_web import widgets
from stoker_web.drawing import Drawing
from stoker_web.frame import page
from stoker_web.jobs.reasons import reason_of
from stoker_web.pages.overview.history import SPANS, use_over_time
from stoker_web.pages.overview.tiles import GpuTiles, is_in_trouble
from stoker_web.table import Cell, Column, Row, Table
from stoker_web.view import View

_QUEUE_ROWS = 8
# No more of a long queue is fetched.
_MOST_WAITING = 2000
_QUEUE_COLUMNS = (
    "Job",
    Column("Name", is_minor=True),
    "User",
    Column("GPUs", is_number=True),
    Column("Waited", is_number=True, is_minor=True),
    "Reason",
)
_HISTORY_SECONDS = 60


@page("/", "Overview")
async def overview(view: View) -> None:
    with widgets.heading("Overview"):
        widgets.link_button("Create a job", "/jobs/new", icon="add", kind="primary")
    figures = Drawing().classes("report")
    with widgets.card("GPUs"):
        tiles = GpuTiles(view)
    with widgets.grid():
        with widgets.card("The queue"):
            queue = _Queue(view)
        with widgets.card("Use over time"):
            span = view.query["span"] if view.query.get("span") in SPANS else "day"
            widgets.tabs({SPANS[each].label: view.url(span=each) for each in SPANS}, SPANS[span].label)
            history = Drawing().classes("history")
    cluster = ClusterView()

    async def refresh() -> None:
        nonlocal cluster
        cluster = await view.cluster.describe_cluster()
        gpus = await list_gpus(view.cluster, cluster.nodes)
        waiting = list((await view.cluster.list_jobs(JobQuery(states=[PENDING], latest=_MOST_WAITING + 1))).jobs)
        figures.show([_figures(cluster, gpus, waiting)])
        queue.show(waiting)
        tiles.show(gpus)

    async def refresh_history() -> None:
        history.show([await use_over_time(view, SPANS[span], sum(node.cpus for node in cluster.nodes))])

    await view.every(3, refresh)
    await view.every(_HISTORY_SECONDS, refresh_history)


class _Queue:
    def __init__(self, view: View) -> None:
        self._view = view
        self._table = Table("Waiting jobs", _QUEUE_COLUMNS)
        self._more = widgets.text("a", "").props('href="/jobs?state=pending&user=*"')
        self._empty = widgets.empty("No job is waiting", "A job that fits starts at once.", icon="done_all")

    def show(self, waiting: list[Job]) -> None:
        front = sorted(waiting, key=lambda job: (-job.priority, job.id))[:_QUEUE_ROWS]
        self._table.show(_queue_row(self._view, job) for job in front)
        self._table.set_visibility(bool(waiting))
        self._empty.set_visibility(not waiting)
        self._more.set_visibility(len(waiting) > _QUEUE_ROWS)
        among = f"These are the first of the latest {_MOST_WAITING:,}. " * (len(waiting) > _MOST_WAITING)
        self._more.set_text(f"{among}See all that wait")


def _queue_row(view: View, job: Job) -> Row:
    waited = max(clock.now() - job.submitted_at, 0)
    cells = (
        Cell(job_label(job), view.job_url(selectors.describe(selectors.selector_of(job)), job.user.name)),
        legible(job.request.name),
        job.user.name,
        str(job.wanted.gpus or ""),
        duration(waited // 60 * 60 or int(waited)),
        reason_of(job),
    )
    return Row(str(job.id), cells)


def _figures(cluster: ClusterView, gpus: list[ListedGpu], waiting: list[Job]) -> Html:
    held = [gpu for gpu in gpus if gpu.owners]
    loads = [gpu.utilization_percent for gpu in held if gpu.utilization_percent is not None]
    troubled = sum(map(is_in_trouble, gpus))
    nodes = cluster.nodes
    serving = sum(node.responding and not node.drain and not node.down for node in nodes)
    cpus = f"{sum(node.allocated_cpus for node in nodes):,} of {sum(node.cpus for node in nodes):,} CPUs in use"
    count = f"{min(len(waiting), _MOST_WAITING):,}" + "+" * (len(waiting) > _MOST_WAITING)
    users = len({job.user.name for job in waiting})
    of_gpus = (
        (
            "GPUs in use",
            f"{len(held):,} of {len(gpus):,}",
            f"{troubled:,} in trouble" if troubled else "none in trouble",
        ),
        ("Load of those GPUs", f"{fmean(loads):.0f}%" if loads else parts.ABSENT, "on average" if loads else ""),
    )
    return parts.figures(
        (
            *(of_gpus if gpus else ()),
            ("Jobs waiting", count, f"from {counted(users, 'user')}" if users else ""),
            ("Nodes in service", f"{serving:,} of {len(nodes):,}", cpus),
        )
    )
