"""The `stoker` command's listings. Users' text is never read as rich's markup."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import Annotated

import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text

from stoker.text import legible

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]

# In a pipe, a row stays on one line for grep.
_PIPE_COLUMNS = 10_000


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str | Text]]) -> None:
    """Only the last column wraps."""
    table = Table(box=None, pad_edge=False, header_style="bold", show_header=any(headings))
    for heading in headings[:-1]:
        table.add_column(heading, no_wrap=True, max_width=32)
    table.add_column(headings[-1], overflow="fold")
    for row in rows:
        table.add_row(*(cell if isinstance(cell, Text) else Text(legible(cell)) for cell in row))
    console = Console(width=None if sys.stdout.isatty() else _PIPE_COLUMNS)
    with console.capture() as captured:
        console.print(table)
    for line in captured.get().splitlines():
        print(line.rstrip())
