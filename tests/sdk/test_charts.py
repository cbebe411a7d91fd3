"""Axes and charts, with the values that training really produces."""

import json
import math
from datetime import timedelta, timezone

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stoker.reports.axes import Axis, duration, number, scale_of
from stoker.reports.charts import Series, chart, thinned
from stoker.reports.curves import sparklines
from stoker_protos.runs_pb2 import Curve
from tests.support.pages import HOSTILE, Page

KINDS = st.sampled_from(["number", "log", "percent", "bytes", "duration", "time"])


def hover_values(html):
    return json.loads(next(div["data-series"] for div in Page(html).all("div") if "data-series" in div))


@pytest.mark.parametrize(
    ("axis", "low", "high", "labels"),
    [
        (Axis(), 0.913, 0.987, ["0.9", "0.92", "0.94", "0.96", "0.98", "1"]),
        (Axis(), 0.99991, 0.99994, ["0.99991", "0.99992", "0.99993", "0.99994"]),
        (Axis(), 0, 95_000, ["0", "20k", "40k", "60k", "80k", "100k"]),
        (Axis(including=(0, 12)), 3, 9, ["0", "5", "10"]),
        (Axis(kind="log"), 1e-5, 0.1, ["1e-5", "0.0001", "0.001", "0.01", "0.1"]),
        (Axis(kind="bytes"), 0, 3.5 * 2**30, ["0", "1 GB", "2 GB", "3 GB", "4 GB"]),
        (Axis(kind="duration"), 0, 7200, ["0", "30m", "1h", "1h 30m", "2h"]),
    ],
)
def test_marks_are_round_and_differ(axis, low, high, labels):
    assert [label for _, label in scale_of(axis, low, high, rounded=True).ticks] == labels


def test_times_are_marked_on_the_local_clock():
    india = Axis(kind="time", zone=timezone(timedelta(hours=5.5)))
    assert [label for _, label in scale_of(india, 0, 86400).ticks] == ["06:00", "12:00", "18:00", "Jan 02"]


def test_numbers_are_short():
    values = (0.123456789, 1234567.8, 3e-7, 1e15, -0.0, math.nan)
    assert list(map(number, values)) == ["0.12346", "1,234,568", "3e-7", "1e15", "0", "NaN"]
    assert list(map(duration, (0.25, 61, 90_061))) == ["0.25s", "1m 1s", "1d 1h"]


@settings(max_examples=300)
@given(st.lists(st.tuples(st.floats(), st.floats()), max_size=4), KINDS, KINDS)
def test_any_values_are_drawn_inside_the_frame(points, across, up):
    x, y = Axis(kind=across), Axis(kind=up)
    html = chart("loss", [Series("a", points)], x, y)
    if shown := [point for point in points if x.shows(point[0]) and y.shows(point[1])]:
        (series,) = hover_values(html)
        assert len(series["points"]) == len(shown)
        assert all(0 <= share <= 1 for point in series["points"] for share in point[:2])
    else:
        assert not Page(html).all("svg")


def test_nan_leaves_a_gap_and_a_lone_point_is_a_dot():
    points = [*((step, 1 / step) for step in range(1, 31)), (31, math.nan), (32, 0.5), (33, math.inf)]
    page = Page(chart("loss", [Series("a", points)]))
    assert (len(page.all("polyline")), len(page.all("circle"))) == (1, 1)
    assert "2 NaN or out of range" in page.text


def test_a_million_points_keep_their_ends_and_their_spike():
    points = [(step, 1.0) for step in range(1_000_000)]
    points[654_321] = (654_321, 9.0)
    kept = thinned(points, 600)
    assert len(kept) <= 600
    assert {points[0], points[654_321], points[-1]} <= set(kept)


def test_a_chart_stays_small_however_broken_its_curves():
    points = [(step, math.nan if step % 2 else step % 7) for step in range(20_000)]
    assert len(chart("loss", [Series("a", points), Series("b", points)])) < 200_000


def test_names_stay_text():
    axis = Axis(HOSTILE, categories=[HOSTILE])
    html = chart(HOSTILE, [Series(HOSTILE + "\udcff", [(0, 0)], style="dots")] * 2, axis, axis)
    assert not Page(html).all("img")
    assert b"\x1b" not in html.encode()
    assert hover_values(html)[0]["name"].startswith("</title></script><img")


def test_sparklines_share_their_scales():
    long, short = Curve(steps=range(4), values=[0, 3, math.nan, 7]), Curve(steps=range(2), values=[1, 2])
    assert sparklines([long, short, Curve()], 30) == ["▁▄█", "▂▃ ", "   "]
