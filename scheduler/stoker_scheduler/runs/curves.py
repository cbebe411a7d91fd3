"""Adding points to a metric's curve, which stays short however long the run is.

A curve that grows too long keeps one point for each `stride` steps, the last. Which those are depends on the steps
alone, so points that are sent again change nothing. Its first point, its extremes and the first that is not finite
always stay, so its summary is exact and shows when the training diverged.
"""

from math import isfinite, isnan

from stoker_protos.runs_pb2 import Curve, MetricSummary

MAX_POINTS = 2000

# A value and a time, by step.
_Points = dict[int, tuple[float, float]]


def extended(curve: Curve, news: Curve, attempt: int) -> Curve:
    """A node that has been given up may still report, after the next attempt has begun. It is not listened to."""
    if attempt < curve.attempt:
        return curve
    points = _points(curve)
    if attempt > curve.attempt:
        # The attempt has gone on from a checkpoint, or from the start, and what came after that is undone.
        resumed_at = min(news.steps)
        points = {step: point for step, point in points.items() if step < resumed_at}
    stride = (curve.stride if points else 0) or 1
    points |= _points(news)
    steps = sorted(points)
    if stride > 1 or len(steps) > MAX_POINTS:
        landmarks = _landmarks(steps, points)
        while len(steps := _thinned(steps, stride, landmarks)) > MAX_POINTS:
            stride *= 2
    values, times = zip(*map(points.__getitem__, steps), strict=True)
    return Curve(name=news.name, steps=steps, values=values, times=times, attempt=attempt, stride=stride)


def summary_of(curve: Curve) -> MetricSummary:
    """Of equal extremes it has the earliest."""
    summary = MetricSummary(name=curve.name, last=MetricSummary.Point(step=curve.steps[-1], value=curve.values[-1]))
    if numbers := [(step, value) for step, value in zip(curve.steps, curve.values, strict=True) if not isnan(value)]:
        summary.min.step, summary.min.value = min(numbers, key=lambda point: point[1])
        summary.max.step, summary.max.value = max(numbers, key=lambda point: point[1])
    return summary


def _points(curve: Curve) -> _Points:
    return dict(zip(curve.steps, zip(curve.values, curve.times, strict=True), strict=True))


def _landmarks(steps: list[int], points: _Points) -> set[int]:
    landmarks = {steps[0], next((step for step in steps if not isfinite(points[step][0])), steps[0])}
    if numbers := [step for step in steps if not isnan(points[step][0])]:
        landmarks |= {extreme(numbers, key=lambda step: points[step][0]) for extreme in (min, max)}
    return landmarks


def _thinned(steps: list[int], stride: int, landmarks: set[int]) -> list[int]:
    return sorted(landmarks.union({step // stride: step for step in steps}.values()))
