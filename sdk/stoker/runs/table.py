"""Runs as rows: for a terminal, a spreadsheet, JSON or a DataFrame."""

import csv
import io
import math
from collections.abc import Iterable, Sequence

from stoker.runs import flags_of
from stoker.runs.columns import FACTS, Value, number_in, value_of
from stoker.text import legible
from stoker_protos.runs_pb2 import MetricSummary, Run


def columns_of(runs: Iterable[Run]) -> list[str]:
    """The facts, then every flag that any of them has, then every metric."""
    flags: dict[str, None] = {}
    metrics: set[str] = set()
    for run in runs:
        flags |= dict.fromkeys(f"flags.{flag.name}" for flag in run.job.request.flags)
        metrics.update(f"metrics.{summary.name}" for summary in run.metrics)
    return [*FACTS, *flags, *sorted(metrics)]


def rows(runs: Iterable[Run], columns: Sequence[str]) -> list[dict[str, Value]]:
    return [_row(run, columns) for run in runs]


def as_csv(runs: Iterable[Run], columns: Sequence[str]) -> str:
    text = io.StringIO()
    lines = [columns, *(row.values() for row in rows(runs, columns))]
    csv.writer(text, lineterminator="\n").writerows([_inert(cell) for cell in line] for line in lines)
    return text.getvalue()


def as_document(run: Run) -> dict[str, object]:
    """For JSON, which has no NaN or infinity: those are "nan", "inf" and "-inf"."""
    return {
        **{name: fact(run) for name, fact in FACTS.items()},
        "snapshot": run.job.request.snapshot or None,
        "flags": flags_of(run.job.request),
        "metrics": {summary.name: for_json(summary.last.value) for summary in run.metrics},
        "summaries": {summary.name: _summary(summary) for summary in run.metrics},
    }


def for_json(value: Value) -> Value:
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def _summary(summary: MetricSummary) -> dict[str, object]:
    points = {field.name: point for field, point in summary.ListFields() if field.name != "name"}
    return {name: {"step": point.step, "value": for_json(point.value)} for name, point in points.items()}


def _row(run: Run, columns: Sequence[str]) -> dict[str, Value]:
    # Looking each of hundreds up by itself would take quadratic time.
    known: dict[str, Value] = {f"flags.{flag.name}": flag.value for flag in run.job.request.flags}
    known |= {f"metrics.{summary.name}": summary.last.value for summary in run.metrics}
    return {
        column: known.get(column) if column.startswith(("flags.", "metrics.")) else value_of(run, column)
        for column in columns
    }


def _inert(value: Value) -> Value:
    """A spreadsheet would run text that begins like a formula. A negative number is none."""
    if not isinstance(value, str):
        return value
    is_formula = value.lstrip().startswith(("=", "+", "-", "@")) and number_in(value) is None
    return f"'{legible(value)}" if is_formula else legible(value)
