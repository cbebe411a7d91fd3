"""The table of runs, whose columns are their flags and metrics."""

from collections.abc import Awaitable, Callable, Collection, Sequence

from stoker.jobs import state_name
from stoker.reports.axes import duration, number
from stoker.reports.curves import in_order
from stoker.reports.differences import differing
from stoker.runs import STOPPED_EARLY, flags_of
from stoker.runs.columns import value_of
from stoker.text import legible
from stoker_protos.runs_pb2 import Run
from stoker_web import widgets
from stoker_web.pages.experiments.reports import job_url
from stoker_web.table import Cell, Column, Row, Table
from stoker_web.view import View

_MOST_FLAGS, _MOST_METRICS = 12, 12


class RunTable:
    def __init__(self, view: View, on_tick: Callable[[int], Awaitable[None]]) -> None:
        self._view = view
        self._table = Table("Runs", (), on_action=lambda _, key: on_tick(int(key)))

    def show(self, runs: Sequence[Run], ticked: Collection[int]) -> None:
        each = [flags_of(run.job.request) for run in runs]
        # Those that tell the runs apart come first.
        flags = list(dict.fromkeys((*differing(each), *(name for own in each for name in own))))[:_MOST_FLAGS]
        metrics = in_order(metric.name for run in runs for metric in run.metrics)[:_MOST_METRICS]
        varying = {f"metrics.{name}": name for name in metrics} | {f"flags.{name}": f"--{name}" for name in flags}
        columns = (
            self._column("Run", "id", is_number=False),
            self._column("State", "state", is_number=False),
            *(self._column(label, name) for name, label in varying.items()),
            self._column("Ran for", "run_seconds"),
            self._column("GPU-hours", "gpu_hours"),
            self._column("User", "user", is_number=False),
        )
        self._table.show((_row(run, varying, run.job.id in ticked) for run in runs), columns)
        self._table.set_visibility(bool(runs))

    def _column(self, label: str, name: str, is_number: bool = True) -> Column:
        now = self._view.query.get("sort") or "-id"
        url = self._view.url(sort=name if now == f"-{name}" else f"-{name}", page="")
        if now.removeprefix("-") != name:
            return Column(label, is_number, url=url)
        return Column(label, is_number, url=url, sort="ascending" if now == name else "descending")


def _row(run: Run, varying: Collection[str], is_ticked: bool) -> Row:
    job, request = run.job, run.job.request
    title = f"{job.id} {legible(request.name)}"
    if request.HasField("sweep"):
        first = Cell(title, f"/experiments/sweeps/{job.id}", remark="sweep")
    else:
        first = Cell(title, job_url(job.id), remark=f"trial {request.trial.number}" * request.HasField("trial"))
    state, tone = widgets.state_look(state_name(job))
    values = (value_of(run, column) for column in varying)
    cells: tuple[str | Cell, ...] = (
        first,
        Cell("Stopped early" if job.reason == STOPPED_EARLY else state, tone=tone),
        *(number(value, 4) if isinstance(value, float) else str(value or "") for value in values),
        duration(run.run_seconds) if job.started_at else "",
        f"{run.gpu_seconds / 3600:,.2f}" if run.gpu_seconds else "",
        job.user.name,
    )
    return Row(str(job.id), cells, is_checked=is_ticked)
