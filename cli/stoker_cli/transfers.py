"""Showing how far an upload or a download has come."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console

from stoker.artifacts.progress import Progress
from stoker.units import format_bytes

# A short transfer shows nothing.
_QUIET_SECONDS = 0.3
_LINE_SECONDS = 5


@contextmanager
def progress_bar(label: str) -> Iterator[Progress]:
    """On stderr: a bar on a terminal, and elsewhere a line now and then."""
    columns = bars.BarColumn(), bars.DownloadColumn(binary_units=True), bars.TransferSpeedColumn()
    bar = bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        *columns,
        bars.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
    )
    task, is_terminal = bar.add_task(label), sys.stderr.isatty()
    due_at = time.monotonic() + (_QUIET_SECONDS if is_terminal else _LINE_SECONDS)

    def show(done: int, total: int) -> None:
        nonlocal due_at
        bar.update(task, completed=done, total=total)
        if time.monotonic() < due_at:
            return
        if is_terminal:
            bar.start()
        else:
            print(f"stoker: {label}: {format_bytes(done)} of {format_bytes(total)}", file=sys.stderr)
            due_at = time.monotonic() + _LINE_SECONDS

    try:
        yield show
    finally:
        if bar.live.is_started:
            bar.stop()
