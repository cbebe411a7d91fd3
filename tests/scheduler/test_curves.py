"""A metric's curve, as reports add to it."""

import random
from math import inf, isnan, nan

import pytest

from stoker_protos.runs_pb2 import Curve
from stoker_scheduler.runs import curves


def grown(*reports):
    """Each is an attempt, and values by step."""
    curve = Curve()
    for attempt, points in reports:
        curve = curves.extended(curve, Curve(steps=points, values=points.values(), times=points), attempt)
    return curve


def points_of(curve):
    return dict(zip(curve.steps, curve.values, strict=True))


def test_points_are_put_in_order_and_a_later_one_replaces_an_earlier():
    assert list(points_of(grown((0, {3: 3, 1: 1}), (0, {2: 2, 3: 9}))).items()) == [(1, 1), (2, 2), (3, 9)]


def test_a_new_attempt_undoes_what_came_after_its_checkpoint():
    curve = grown((0, {1: 5, 2: 4, 3: 0, 4: 9}), (1, {3: 3}), (0, {7: 7}), (1, {2: 2}))
    assert points_of(curve) == {1: 5, 2: 2, 3: 3}
    assert (curves.summary_of(curve).min.value, curves.summary_of(curve).max.value) == (2, 5)


def test_nan_is_kept_but_is_no_extreme():
    summary = curves.summary_of(grown((0, {0: nan, 1: 2, 2: inf, 3: nan})))
    assert isnan(summary.last.value)
    assert (summary.min.step, summary.max.value) == (1, inf)
    assert not curves.summary_of(grown((0, {0: nan}))).HasField("min")


@pytest.mark.parametrize("seed", range(10))
def test_a_long_curve_stays_short_and_its_summary_exact_however_often_it_is_sent(seed, monkeypatch):
    monkeypatch.setattr(curves, "MAX_POINTS", 50)
    chance = random.Random(seed)
    points = {step: chance.random() for step in sorted(chance.sample(range(-50, 10**6), 2000))}
    steps = list(points)
    points[diverged := chance.choice(steps[:-1])] = nan
    reports = [(0, {step: points[step] for step in steps[start : start + 100]}) for start in range(0, 2000, 100)]

    curve = grown(*reports)
    summary, numbers = curves.summary_of(curve), [value for value in points.values() if not isnan(value)]
    assert 20 < len(curve.steps) <= 50
    assert {steps[0], diverged, steps[-1]} <= set(curve.steps)
    assert (summary.min.value, summary.max.value) == (min(numbers), max(numbers))
    assert grown(*reports, *chance.sample(reports, 5)).SerializeToString() == curve.SerializeToString()


def test_a_fresh_start_gets_its_detail_back(monkeypatch):
    monkeypatch.setattr(curves, "MAX_POINTS", 10)
    assert len(grown((0, dict.fromkeys(range(1000), 1)), (1, dict.fromkeys(range(8), 1))).steps) == 8
