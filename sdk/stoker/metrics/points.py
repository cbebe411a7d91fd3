"""One value of one metric, and a few that stand for many."""

import math
from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple


class Point(NamedTuple):
    name: str
    step: int
    value: float
    # 0 if that is not known.
    time: float


def thinned(points: Sequence[Point], most: int) -> list[Point]:
    """About `most` of one metric's points, evenly spread and in order, with the last, the lowest and the highest."""
    if len(points) <= most:
        return list(points)
    numbers = [point for point in points if not math.isnan(point.value)] or points
    notable = (points[-1], min(numbers, key=attrgetter("value")), max(numbers, key=attrgetter("value")))
    stride = math.ceil(len(points) / most)
    return [point for index, point in enumerate(points) if index % stride == 0 or point in notable]
