"""How much of the cluster has been held, and how much of that was busy."""

import math
from itertools import pairwise
from typing import NamedTuple

from stoker import clock
from stoker.reports.axes import Axis
from stoker.reports.charts import Series, chart
from stoker.reports.markup import Html
from stoker_protos.sharing_pb2 import UsageQuery
from stoker_web.view import View


class Span(NamedTuple):
    label: str
    seconds: int
    # Each point is the mean over this long.
    period: int


SPANS = {
    "hour": Span("Hour", 3600, 60),
    "day": Span("Day", 86400, 900),
    "week": Span("Week", 7 * 86400, 2 * 3600),
    "month": Span("Month", 30 * 86400, 6 * 3600),
}


async def use_over_time(view: View, span: Span, cpus: int) -> Html:
    now = clock.now()
    last_break = (math.ceil(now / span.period) - 1) * span.period
    edges = [*range(last_break - span.seconds, last_break + 1, span.period), now]
    report = await view.cluster.report_usage(UsageQuery(since=edges[0], until=now, breaks=edges[1:-1]))

    def mean(figure: str) -> list[tuple[float, float]]:
        seconds = [0.0] * (len(edges) - 1)
        for row in report.rows:
            seconds[row.period] += getattr(row, figure)
        periods = zip(pairwise(edges), seconds, strict=True)
        return [(end, round(used / (end - start), 2)) for (start, end), used in periods]

    time = Axis(kind="time", zone=view.zone)
    noun, count, held = (
        ("GPUs", report.gpus, mean("gpu_seconds")) if report.gpus else ("CPUs", cpus, mean("cpu_seconds"))
    )
    series = [Series("held", held, style="area")]
    if any(row.measured_gpu_seconds for row in report.rows):
        # The controller learns a job's load when it ends.
        series.append(Series("busy, in jobs that have ended", mean("busy_gpu_seconds"), colour=2, style="area"))
    return chart(noun, series, time, Axis(f"of {count:,}", including=(0, count)))
