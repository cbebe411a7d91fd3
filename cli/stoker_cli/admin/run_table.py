"""Runs on a terminal: a table if that fits, or else a few lines for each."""

import os
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence

from rich.cells import cell_len

from stoker.runs import STOPPED_EARLY, table
from stoker.runs.columns import FACTS, Value, value_of
from stoker.text import legible
from stoker.times import format_moment, zone_of
from stoker_protos.runs_pb2 import Run

SHOWN_RUNS = 50

_GAP = "  "
_INDENT = "    "
_LONGEST_CELL = 40
# Shown where the runs differ in them.
_TELLING_FACTS = ("user", "workspace", "experiment", "sweep", "trial")


def print_runs(runs: Sequence[Run], chosen: Sequence[str] = ()) -> None:
    columns = list(dict.fromkeys(chosen or _usual_columns(runs)))
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
    headings = _headings(columns)
    rows = [{column: _cell(column, value) for column, value in row.items()} for row in table.rows(runs, columns)]
    if _print_if_it_fits(headings, rows, width):
        return
    flags = [column for column in columns if column.startswith("flags.") and len(rows) > 1]
    shared = {headings[column]: rows[0][column] for column in flags if len({row[column] for row in rows}) == 1}
    headings = {column: heading for column, heading in headings.items() if heading not in shared}
    if not _print_if_it_fits(headings, rows, width):
        for row in rows:
            _print_block(headings, row, width)
    if shared:
        print(*_wrapped(["All have", *(f"{name}={value}" for name, value in shared.items())], width), sep="\n")


def _usual_columns(runs: Sequence[Run]) -> list[str]:
    telling = [name for name in _TELLING_FACTS if len({value_of(run, name) for run in runs}) > 1]
    why = ["reason"] if any(run.job.reason == STOPPED_EARLY for run in runs) else []
    own = [column for column in table.columns_of(runs) if column not in FACTS]
    return ["id", "name", "state", *why, *telling, "gpu_hours", *own]


def _headings(columns: Sequence[str]) -> dict[str, str]:
    """A flag or a metric goes by its bare name, unless another column has that too."""
    bare = [name.partition(".")[2] if name.startswith(("flags.", "metrics.")) else name for name in columns]
    return {
        column: column.upper().replace("_", "-") if column in FACTS else name if bare.count(name) == 1 else column
        for column, name in zip(columns, bare, strict=True)
    }


def _cell(column: str, value: Value) -> str:
    if value is None:
        return "-"
    if not isinstance(value, float):
        text = legible(str(value)) or "''"
        return text if len(text) <= _LONGEST_CELL else f"{text[: _LONGEST_CELL - 3]}..."
    match column:
        case "gpu_hours":
            return f"{value:.2f}"
        case "run_seconds":
            return f"{value:.0f}"
        case "submitted_at":
            return format_moment(value, zone_of(os.environ))
    return f"{value:.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.4g}"


def _print_if_it_fits(headings: dict[str, str], rows: list[dict[str, str]], width: int) -> bool:
    widths = {column: max(cell_len(row[column]) for row in (headings, *rows)) for column in headings}
    if sum(widths.values()) + len(_GAP) * (len(widths) - 1) > width:
        return False
    for row in (headings, *rows):
        print(_GAP.join(row[column] + " " * (widths[column] - cell_len(row[column])) for column in widths).rstrip())
    return True


def _print_block(headings: dict[str, str], row: dict[str, str], width: int) -> None:
    title = [row[column] for column in ("id", "name", "state") if column in headings]
    pairs = [
        f"{column if column in FACTS else heading}={row[column]}"
        for column, heading in headings.items()
        if column not in ("id", "name", "state") and row[column] != "-"
    ]
    print(*_wrapped([*title, *pairs], width), sep="\n")


def _wrapped(words: Iterable[str], width: int) -> Iterator[str]:
    line = ""
    for word in words:
        if line and cell_len(line + _GAP + word) > width:
            yield line
            line = _INDENT + word
        else:
            line += _GAP + word if line else word
    yield line
