"""The metrics in a JSON-lines file: an object to a line, whose numbers are metrics but for its step and its time."""

import json
import math
from collections.abc import Iterable, Iterator
from contextlib import suppress

from stoker.metrics.points import Point
from stoker.text import legible

# The first that a line has counts.
_STEP_KEYS, _TIME_KEYS = ("step", "global_step", "epoch"), ("wall_time", "timestamp")
_MOST_STEPS = 2**63


def is_metrics_file(name: str) -> bool:
    return name.lower().endswith(".jsonl") and "metrics" in name.lower()


def read_lines(data: bytes, first_line: int) -> tuple[list[Point], list[int]]:
    """The points, and the lines that are not JSON objects. A line that names no step has its own number for one."""
    points: list[Point] = []
    bad_lines = []
    for number, line in enumerate(data.split(b"\n"), first_line):
        try:
            points += _points(json.loads(line).items(), number) if line.strip() else ()
        except (ValueError, AttributeError, RecursionError):
            bad_lines.append(number)
    return points, bad_lines


def _points(fields: Iterable[tuple[str, object]], line_number: int) -> Iterator[Point]:
    numbers = {name: number for name, value in fields if name and (number := _number(value)) is not None}
    step = next((numbers.pop(key) for key in _STEP_KEYS if key in numbers), line_number)
    time = next((numbers.pop(key) for key in _TIME_KEYS if key in numbers), 0)
    if abs(step) < _MOST_STEPS:
        for name, value in numbers.items():
            yield Point(legible(name.encode(errors="replace")), int(step), value, time if math.isfinite(time) else 0)


def _number(value: object) -> float | None:
    """In quotes too, which is how strict writers spell NaN."""
    if isinstance(value, int | float | str) and not isinstance(value, bool):
        with suppress(ValueError, OverflowError):
            return float(value)
    return None
