"""What a job has used over time, as its nodes have noted it, and the metrics that it has logged."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Iterator, Sequence

from nicegui import ui

from stoker.artifacts.results import is_over
from stoker.errors import StokerError
from stoker.reports.axes import Axis
from stoker.reports.charts import Series, chart, chart_grid
from stoker.reports.curves import metric_charts
from stoker.reports.markup import Html
from stoker.runs import is_run
from stoker_protos.controller_pb2 import Route
from stoker_protos.job_pb2 import Job, Share
from stoker_protos.loads_pb2 import Load
from stoker_protos.runs_pb2 import RunQuery
from stoker_protos.tasks_pb2 import MeasureRequest
from stoker_web import widgets
from stoker_web.jobs.subject import Subject
from stoker_web.view import View

_MOST_NODES = 8
_NODE_PATIENCE_SECONDS = 3
_REFRESH_SECONDS = 5
_CLEANUP_SECONDS = 5
_PERCENT = Axis(kind="percent", including=(0, 100))

# The charts, and a remark below them.
Drawing = tuple[str, str]


async def draw(view: View, subject: Subject) -> None:
    if is_run(subject.job.request):
        await _live_card(view, subject, "Metrics", _metrics)
    await _live_card(view, subject, "GPU, CPU and memory", _loads)


async def _live_card(view: View, subject: Subject, title: str, load: Callable[[Subject], Awaitable[Drawing]]) -> None:
    with widgets.card(title):
        # The charts escape all text themselves.
        charts, remark = ui.html(sanitize=False), ui.label().classes("muted")
    final_stage: object = None

    async def refresh() -> None:
        nonlocal final_stage
        if subject.stage != final_stage:
            stage = subject.stage if is_over(subject.job) else None
            charts.content, remark.text = await load(subject)
            charts.visible, remark.visible, final_stage = bool(charts.content), bool(remark.text), stage

    await view.every(_REFRESH_SECONDS, refresh)


async def _metrics(subject: Subject) -> Drawing:
    runs = (await subject.cluster.list_runs(RunQuery(job_ids=[subject.job.id], with_curves=True))).runs
    if not runs or not runs[0].curves:
        return "", "None yet. A run logs them with stoker.log(step, loss=...), or as TensorBoard events in its output."
    return metric_charts(runs), ""


async def _loads(subject: Subject) -> Drawing:
    job = subject.job
    if not job.allocation:
        return "", "Charts appear once the job has started."
    routes = (await subject.routes())[:_MOST_NODES]
    histories = await asyncio.gather(*(_history(subject, route) for route in routes))
    nodes = [(share, history) for share, history in zip(job.allocation, histories, strict=False) if history]
    silent = [route.node for route, history in zip(routes, histories, strict=True) if history is None]
    remarks = [f"No answer from {', '.join(silent)}."] if silent else []
    if len(job.allocation) > _MOST_NODES:
        remarks.append(f"These are the first {_MOST_NODES} of its {len(job.allocation)} nodes.")
    if not nodes and not silent:
        remarks.append("Nothing was measured." if is_over(job) else "The first measurement comes within seconds.")
    return chart_grid(_charts(job, nodes)) if nodes else "", " ".join(remarks)


async def _history(subject: Subject, route: Route) -> Sequence[Load] | None:
    request = MeasureRequest(permit=route.permit, with_history=True)
    try:
        with subject.calling(route):
            answer = await subject.cluster.tasks(route).MeasureSteps(request, timeout=_NODE_PATIENCE_SECONDS)
    except StokerError:
        return None
    # What comes later is the load of terminals in a retained job.
    last = subject.job.ended_at + _CLEANUP_SECONDS if is_over(subject.job) else math.inf
    return [load for load in answer.history if load.ended_at <= last]


def _charts(job: Job, nodes: Sequence[tuple[Share, Sequence[Load]]]) -> Iterator[Html]:
    def drawn(title: str, y: Axis, value: Callable[[Share, Load], float]) -> Html:
        series = [
            Series(
                share.node,
                [(load.ended_at - job.started_at, value(share, load)) for load in loads if load.seconds],
                style="area" if len(nodes) == 1 else "line",
            )
            for share, loads in nodes
        ]
        return chart(title, series, Axis(kind="duration", including=(0, 0)), y, legend=len(nodes) > 1)

    if any(load.gpus for _, loads in nodes for load in loads):
        yield drawn("GPU", _PERCENT, lambda _, load: 100 * load.gpu_busy_seconds / load.seconds / max(load.gpus, 1))
        yield drawn("GPU memory", Axis(kind="bytes", including=(0, 0)), lambda _, load: load.gpu_memory_bytes)
    yield drawn("CPU", _PERCENT, lambda share, load: 100 * load.cpu_seconds / load.seconds / max(len(share.cpus), 1))
    yield drawn("Memory", Axis(kind="bytes", including=(0, 0)), lambda _, load: load.memory_bytes)
