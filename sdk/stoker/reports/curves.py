"""Runs' metrics as charts, and as one line of a terminal."""

import math
from collections.abc import Iterable, Sequence

from stoker.reports.axes import Axis
from stoker.reports.charts import Point, Series, chart, chart_grid
from stoker.reports.markup import Html, markup
from stoker.reports.parts import code, remark
from stoker.text import counted, legible
from stoker_protos.runs_pb2 import Curve, Run

STEP = Axis("step")

_MOST_CHARTS = 60
_VALIDATION = "val_"
# On a plain axis, values that differ by more than this would flatten each other.
_LOG_RATIO = 500
_BARS = "▁▂▃▄▅▆▇█"


def run_name(run: Run) -> str:
    return f"{run.job.id} {legible(run.job.request.name)}"


def points_of(curve: Curve) -> list[Point]:
    return list(zip(curve.steps, curve.values, strict=True))


def in_order(metrics: Iterable[str]) -> list[str]:
    """By name, but each beside its twin from validation."""
    return sorted(set(metrics), key=lambda name: (name.removeprefix(_VALIDATION), name.startswith(_VALIDATION)))


def axis_for(values: Iterable[float], label: str = "", ratio: float = _LOG_RATIO) -> Axis:
    finite = list(filter(math.isfinite, values))
    is_wide = bool(finite) and 0 < min(finite) * ratio <= max(finite)
    return Axis(label, "log" if is_wide else "number")


def curve_chart(title: str, series: Sequence[Series]) -> Html:
    return chart(title, series, STEP, axis_for(value for one in series for _, value in one.points))


def metric_charts(runs: Sequence[Run]) -> Html:
    """A chart for each metric, with a line for each run. A lone run has loss and val_loss in one chart."""
    charts: dict[str, list[Series]] = {}
    for colour, run in enumerate(runs):
        curves = {curve.name: curve for curve in run.curves}
        for name in in_order(curves):
            points = points_of(curves[name])
            if len(runs) > 1:
                charts.setdefault(name, []).append(Series(run_name(run), points, colour))
            else:
                twin = name.removeprefix(_VALIDATION)
                charts.setdefault(twin if twin in curves else name, []).append(Series(name, points))
    if not charts:
        return remark("No metrics. A program logs them for TensorBoard, or with ", code("stoker.log(step=3, loss=0.1)"))
    names = in_order(charts)
    left_out = counted(len(names) - _MOST_CHARTS, "more metric")
    return markup(
        chart_grid(curve_chart(name, charts[name]) for name in names[:_MOST_CHARTS]),
        remark(code("stoker tensorboard"), f" shows {left_out}.") if len(names) > _MOST_CHARTS else None,
    )


def sparklines(curves: Sequence[Curve], width: int) -> list[str]:
    """All to the same scales, so that they can be read against each other."""
    plain = Axis()
    drawn = [[point for point in points_of(curve) if plain.shows(point[1])] for curve in curves]
    if not (every := [point for points in drawn for point in points]):
        return [""] * len(curves)
    height = math.log if axis_for(value for _, value in every).kind == "log" else float
    steps, heights = sorted({step for step, _ in every}), [height(value) for _, value in every]
    low, span = min(heights), max(heights) - min(heights)
    width = min(width, len(steps))

    def line(points: list[Point]) -> str:
        columns = {
            round((step - steps[0]) / (steps[-1] - steps[0] or 1) * (width - 1)): (height(value) - low) / (span or 1)
            for step, value in points
        }
        return "".join(_BARS[round(columns[at] * (len(_BARS) - 1))] if at in columns else " " for at in range(width))

    return list(map(line, drawn))
