"""Charts as inline SVG. A page that shows any needs `chart_head()` once.

Marks and labels are placed in percentages, so a chart fills any width while its text keeps its size.
"""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby, pairwise
from typing import Literal

from stoker.reports.axes import Axis, Scale, scale_of
from stoker.reports.markup import Html, asset, markup, tag
from stoker.text import legible

Point = tuple[float, float]

_COLOURS, _DASHES = 7, 3
# The points that one chart draws at most, and the bounds on each curve's part of them.
_CHART_POINTS, _LEAST_POINTS, _MOST_POINTS = 6000, 60, 600
_MARKED_POINTS = 24
_LONGEST_CATEGORY = 14
_PLAIN = Axis()


@dataclass(frozen=True)
class Series:
    name: str
    # Those of a line come in the order of x. A value that the axis cannot show, such as NaN, leaves a gap.
    points: Sequence[Point]
    # A place in the palette, so that a run looks the same in every chart. By default, its place in this one.
    colour: int | None = None
    style: Literal["line", "steps", "area", "dots"] = "line"
    # Grey, and behind the others. Such lines are left out of the legend.
    muted: bool = False
    # What some of the points are called under the pointer, in place of the name.
    labels: Mapping[Point, str] = field(default_factory=dict)


def chart_head() -> Html:
    """Colours follow the page's `color-scheme`. The script shows values under the pointer, or the arrow keys."""
    return markup(tag("style", asset("charts.css")), tag("script", asset("charts.js")))


def chart(title: str, series: Sequence[Series], x: Axis = _PLAIN, y: Axis = _PLAIN, *, legend: bool = True) -> Html:
    budget = max(_LEAST_POINTS, min(_MOST_POINTS, _CHART_POINTS // max(len(series), 1)))
    curves = [
        _Curve(one, "muted" if one.muted else _look(place if one.colour is None else one.colour), x, y, budget)
        for place, one in enumerate(series)
    ]
    lost = sum(curve.lost for curve in curves)
    notes = [y.label, "log scale" * (y.kind == "log"), f"{lost:,} NaN or out of range" * bool(lost)]
    caption = tag("figcaption", tag("b", title), tag("span", " · ".join(filter(None, notes))))
    curves = sorted((curve for curve in curves if curve.points), key=lambda curve: not curve.series.muted)
    if not curves:
        reason = "No finite values" if lost else "No values yet"
        return tag("figure", caption, tag("div", reason, class_="chart-empty"), class_="chart")
    named = [curve for curve in curves if not curve.series.muted or curve.series.style == "dots"]
    keys = (tag("li", _swatch(curve.look), curve.series.name) for curve in named)
    return tag(
        "figure",
        caption,
        _plot(title, curves, x, y),
        tag("div", x.label + ", log scale" * (x.kind == "log"), class_="chart-label") if x.label else None,
        tag("ul", keys, class_="chart-legend") if legend and len(series) > 1 else None,
        class_="chart",
    )


def chart_grid(charts: Iterable[Html]) -> Html:
    return tag("div", charts, class_="charts")


def swatch(colour: int) -> Html:
    """A sample of the line that has this place in the palette."""
    return _swatch(_look(colour))


def thinned(points: Sequence[Point], most: int) -> Sequence[Point]:
    """Both ends, and the lowest and highest of each stretch between, so that no spike is lost."""
    if len(points) <= most:
        return points
    width = math.ceil(len(points) / max(most // 2 - 1, 1))
    kept = {0, len(points) - 1}
    for start in range(0, len(points), width):
        values = [value for _, value in points[start : start + width]]
        kept |= {start + values.index(min(values)), start + values.index(max(values))}
    return [points[place] for place in sorted(kept)]


class _Curve:
    """What is drawn of a series: its stretches without a gap."""

    def __init__(self, series: Series, look: str, x: Axis, y: Axis, budget: int) -> None:
        self.series, self.look = series, look + " dots" * (series.style == "dots")
        grouped = groupby(series.points, lambda point: x.shows(point[0]) and y.shows(point[1]))
        stretches = [list(points) for is_shown, points in grouped if is_shown]
        shown = sum(map(len, stretches))
        self.lost = len(series.points) - shown
        if len(stretches) > budget // 4:
            # More gaps than could be seen.
            stretches = [[point for stretch in stretches for point in stretch]]
        self.stretches = [thinned(stretch, max(budget * len(stretch) // shown, 4)) for stretch in stretches]
        self.points = [point for stretch in self.stretches for point in stretch]

    def shapes(self, across: Scale, up: Scale) -> Html:
        def path(stretch: Sequence[Point]) -> str:
            return " ".join(f"{100 * across.share(x):.2f},{100 - 100 * up.share(y):.2f}" for x, y in stretch)

        style = self.series.style
        lines = [stretch for stretch in self.stretches if len(stretch) > 1 and style != "dots"]
        if style == "steps":
            lines = [[*(p for a, b in pairwise(line) for p in (a, (b[0], a[1]))), line[-1]] for line in lines]
        lone = [stretch[0] for stretch in self.stretches if len(stretch) == 1]
        is_sparse = len(self.points) <= _MARKED_POINTS and style == "line" and not self.series.muted
        dots = self.points if style == "dots" or is_sparse else lone
        areas = [[(line[0][0], up.low), *line, (line[-1][0], up.low)] for line in lines if style == "area"]
        stretched = tag(
            "svg",
            (tag("polygon", points=path(area)) for area in areas),
            (tag("polyline", points=path(line)) for line in lines),
            viewBox="0 0 100 100",
            preserveAspectRatio="none",
        )
        radius = 2.5 if lines else 4
        marks = (tag("circle", cx=_percent(across.share(x)), cy=_percent(1 - up.share(y)), r=radius) for x, y in dots)
        return tag("g", stretched, marks, class_=f"chart-series {self.look}")


def _plot(title: str, curves: list[_Curve], x: Axis, y: Axis) -> Html:
    xs, ys = zip(*(point for curve in curves for point in curve.points), strict=True)
    is_scatter = any(curve.series.style == "dots" for curve in curves)
    across = scale_of(x, min(xs), max(xs), whole=_are_whole(xs), rounded=is_scatter)
    up = scale_of(y, min(ys), max(ys), whole=_are_whole(ys), rounded=True)
    rules = [(_percent(1 - up.share(value)), label) for value, label in up.ticks]
    marks = across.ticks[:: math.ceil(len(across.ticks) / 8) or 1]
    drawing = tag(
        "svg",
        (tag("line", x2="100%", y1=at, y2=at) for at, _ in rules),
        (tag("text", label, x=-8, y=at, class_="chart-y") for at, label in rules),
        (tag("text", _short(label), x=_percent(across.share(value)), y="100%", dy=18) for value, label in marks),
        (curve.shapes(across, up) for curve in curves),
        aria_hidden="true",
    )
    values = [
        {
            "name": legible(curve.series.name),
            "look": curve.look,
            "points": [
                (round(across.share(at), 4), round(up.share(value), 4), x.written(at), y.written(value))
                + ((label,) if (label := curve.series.labels.get((at, value))) else ())
                for at, value in curve.points
            ],
        }
        for curve in curves
        if curve.series.style == "dots" or not is_scatter
    ]
    return tag(
        "div",
        drawing,
        class_="chart-plot",
        style=f"--gutter:{max((len(label) for _, label in rules), default=0)}ch",
        tabindex=0,
        role="group",
        aria_label=f"{title}: a chart from {y.written(min(ys))} to {y.written(max(ys))}. Arrow keys read its values.",
        data_across=x.label,
        data_scatter=is_scatter,
        data_series=json.dumps(values, separators=(",", ":")),
    )


def _look(colour: int) -> str:
    return f"colour-{colour % _COLOURS} dash-{colour // _COLOURS % _DASHES}"


def _swatch(look: str) -> Html:
    return tag("i", class_=f"chart-swatch {look}")


def _percent(share: float) -> str:
    return f"{100 * share:.2f}%"


def _short(label: str) -> str:
    return label if len(label) <= _LONGEST_CATEGORY else label[: _LONGEST_CATEGORY - 1] + "…"


def _are_whole(values: Iterable[float]) -> bool:
    return all(value == round(value) for value in values)
