"""What runs are filtered, sorted and listed by.

A column is one of `FACTS`, `flags.NAME`, `metrics.NAME`, or a metric's `min(NAME)` or `max(NAME)`. A bare name is a
fact if there is one, or else the metric, or else the flag. A metric stands for its last value.
"""

import math
import operator
import re
from collections.abc import Callable
from typing import Any

from stoker.errors import StokerError
from stoker.jobs import state_name
from stoker.spelling import quoted
from stoker.text import legible
from stoker_protos.runs_pb2 import Run, RunQuery

Value = str | int | float | None

FACTS: dict[str, Callable[[Run], Value]] = {
    "id": lambda run: run.job.id,
    "name": lambda run: legible(run.job.request.name),
    "user": lambda run: run.job.user.name,
    "state": lambda run: state_name(run.job),
    "reason": lambda run: run.job.reason or None,
    "workspace": lambda run: run.workspace or None,
    "experiment": lambda run: run.experiment or None,
    "sweep": lambda run: run.job.request.trial.sweep_id or None,
    "trial": lambda run: run.job.request.trial.number if run.job.request.HasField("trial") else None,
    "machine": lambda run: run.job.request.machine or None,
    "submitted_at": lambda run: run.job.submitted_at,
    "run_seconds": lambda run: run.run_seconds,
    "gpu_hours": lambda run: run.gpu_seconds / 3600,
    "commit": lambda run: run.git_commit or None,
}
OPERATORS: dict[str, Callable[[Any, Any], bool]] = {
    "<=": operator.le,
    ">=": operator.ge,
    "!=": operator.ne,
    "=": operator.eq,
    "<": operator.lt,
    ">": operator.gt,
}

_EXTREME = re.compile(r"(min|max)\((.+)\)")


def value_of(run: Run, column: str) -> Value:
    """None if the run lacks it."""
    if fact := FACTS.get(column):
        return fact(run)
    if extreme := _EXTREME.fullmatch(column):
        return _metric(run, extreme[2], extreme[1])
    kind, _, name = column.partition(".")
    if name and kind in ("flags", "metrics"):
        return _flag(run, name) if kind == "flags" else _metric(run, name)
    metric = _metric(run, column)
    return _flag(run, column) if metric is None else metric


def meets(run: Run, condition: RunQuery.Condition) -> bool:
    """Numbers compare as numbers, so 1e-3 is 0.001. What the run lacks meets nothing."""
    compare = OPERATORS.get(condition.operator)
    if compare is None:
        raise StokerError(f"{quoted(condition.operator)} is no comparison; use one of {' '.join(OPERATORS)}")
    if (value := value_of(run, condition.column)) is None:
        return False
    if condition.column == "state":
        return compare(value, condition.value.upper())
    own, wanted = number_in(value), number_in(condition.value)
    is_equality = condition.operator in ("=", "!=")
    if own is None or wanted is None:
        return (is_equality or own is wanted) and compare(str(value), condition.value)
    if is_equality and math.isnan(wanted):
        return compare(math.isnan(own), True)
    return compare(own, wanted)


def rank_of(run: Run, order: RunQuery.Order) -> tuple[int, float | str]:
    """For a sort that is reversed if the order descends. Either way numbers come first, then text, then nothing."""
    value, sign = value_of(run, order.column), -1 if order.descending else 1
    number = number_in(value)
    if value is None or (number is not None and math.isnan(number)):
        return 2 * sign, 0
    return (sign, str(value)) if number is None else (0, number)


def number_in(value: Value) -> float | None:
    """Python would also take 2024_01 for one."""
    if value is None or (isinstance(value, str) and "_" in value):
        return None
    try:
        return float(value)
    except ValueError:
        return None


def _flag(run: Run, name: str) -> str | None:
    return next((flag.value for flag in run.job.request.flags if flag.name == name), None)


def _metric(run: Run, name: str, which: str = "last") -> float | None:
    for summary in run.metrics:
        if summary.name == name:
            point = {"last": summary.last, "min": summary.min, "max": summary.max}[which]
            return point.value if which == "last" or summary.HasField("min") else math.nan
    return None
