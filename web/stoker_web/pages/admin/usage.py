"""GPU-hours, how busy the GPUs were, and cost: the figures of `stoker usage`."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta
from itertools import accumulate

from nicegui import ui

from stoker import clock
from stoker.reports import parts
from stoker.reports.axes import Axis
from stoker.reports.charts import Series, chart
from stoker.reports.markup import Html, tag
from stoker.usage_records import FIGURES, Record, breaks_of, midnight, records_of
from stoker_protos.sharing_pb2 import UsageQuery, UsageReport
from stoker_web import widgets
from stoker_web.drawing import Drawing
from stoker_web.pager import Pager
from stoker_web.table import Column, Row, Table
from stoker_web.view import View

_SPANS = {"month": "This month", "last-month": "Last month", "week": "The last 7 days", "year": "This year"}
_GROUPS = {"user": "User", "account": "Account", "account,user": "Account and user"}
_COLUMNS = (
    Column("Jobs", is_number=True),
    Column("GPU-hours", is_number=True),
    Column("CPU-hours", is_number=True, is_minor=True),
    Column("GPU busy", is_number=True),
    Column("Of the cluster", is_number=True, is_minor=True),
    Column("Cost", is_number=True, is_minor=True),
)
_PAGE_ROWS = 50
_CHARTED = 5


async def usage(view: View) -> None:
    with widgets.row().classes("narrowing"):
        span = widgets.choice("Period", _SPANS, view.query.get("span", ""))
        group = widgets.choice("By", _GROUPS, view.query.get("by", ""))
    for choice in (span, group):
        choice.on_value_change(lambda: ui.navigate.to(view.url(span=span.value, by=group.value, page="")))
    edges, keys = _days(view, span.value), group.value.split(",")
    report = await view.cluster.report_usage(UsageQuery(since=edges[0], until=edges[-1], breaks=edges[1:-1]))
    if not report.rows:
        widgets.empty("No job ran in this period", "Choose another, or come back when one has.", icon="query_stats")
        return
    records = records_of(report, keys, edges, view.zone)
    records.sort(key=lambda record: (record["gpu_hours"], record["cpu_hours"]), reverse=True)
    jobs, gpu_hours, cpu_hours, busy, share, cost = _cells(records_of(report, [], edges, view.zone)[0], report.currency)
    totals = [
        ("GPU-hours", gpu_hours, f"{share} of the cluster" if share else ""),
        ("GPU busy", busy or parts.ABSENT, "of the time that they were held" if busy else ""),
        ("Jobs", jobs, f"{cpu_hours} CPU-hours"),
        *([("Cost", cost, "")] if any(row.cost for row in report.rows) else []),
    ]
    Drawing().classes("report").show(
        [parts.figures(totals), tag("section", _running_totals(view, report, keys, edges))]
    )
    table = Table("Usage", (*map(str.capitalize, keys), *_COLUMNS))
    table.show(
        Row(str(place), [*(str(record[key] or "none") for key in keys), *_cells(record, report.currency)])
        for place, record in enumerate(records[Pager(view, _PAGE_ROWS).show(len(records))])
    )


def _days(view: View, span: str) -> list[float]:
    """The start of the span, each midnight in it, and its end."""
    end = clock.now()
    today = datetime.fromtimestamp(end, view.zone).date()
    if span == "last-month":
        end, today = midnight(today.replace(day=1), view.zone), today.replace(day=1) - timedelta(days=1)
    first = {"week": today - timedelta(days=6), "year": today.replace(month=1, day=1)}.get(span, today.replace(day=1))
    start = midnight(first, view.zone)
    return [start, *breaks_of("day", start, end, view.zone), end]


def _running_totals(view: View, report: UsageReport, keys: Sequence[str], edges: Sequence[float]) -> Html:
    has_gpus = any(row.gpu_seconds for row in report.rows)
    hours: defaultdict[str, list[float]] = defaultdict(lambda: [0.0] * (len(edges) - 1))
    for row in report.rows:
        name = " / ".join(getattr(row, key) or "none" for key in keys)
        hours[name][row.period] += (row.gpu_seconds if has_gpus else row.cpu_seconds) / 3600
    ranked = sorted(hours.items(), key=lambda item: -sum(item[1]))
    if len(rest := [daily for _, daily in ranked[_CHARTED:]]) > 1:
        ranked[_CHARTED:] = [("all others", list(map(sum, zip(*rest, strict=True))))]
    series = [Series(name, list(zip(edges, accumulate(daily, initial=0.0), strict=True))) for name, daily in ranked]
    title = f"{'GPU' if has_gpus else 'CPU'}-hours so far"
    return chart(title, series, Axis(kind="time", zone=view.zone), Axis(including=(0,)))


def _cells(record: Record, currency: str) -> list[str]:
    forms = ("{:,}", "{:,.2f}", "{:,.2f}", "{:.0f}%", "{:.1f}%", "{:,.2f} {}")
    figures = zip((record[figure] for figure in FIGURES), forms, strict=True)
    return ["" if figure is None else form.format(figure, currency) for figure, form in figures]
