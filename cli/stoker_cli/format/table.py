"""The one formatter: fields, the columns made of them, and the lines of a table."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, Generic, TypeVar

from stoker.text import defused

Row = TypeVar("Row")

_PAGE_CHARACTERS = 1 << 19
_TYPICAL_WIDTH = 16


@dataclass(frozen=True)
class Field(Generic[Row]):
    """One thing that can be shown of a row."""

    # Its names in --Format, separated by blanks, and its letter in --format. Either may be empty.
    names: str
    letter: str
    header: str
    value: Callable[[Row], str | int]
    # What to sort by, where the value itself would give the wrong order.
    order: Callable[[Row], Any] | None = None
    # In a right-justified column, Slurm lets some values and headers run over where it cuts all others.
    long_values: bool = False
    long_header: bool = False


def constant(names: str, letter: str, header: str, value: str | int) -> Field[Any]:
    """A field for something that Stoker does not have: it shows what Slurm shows when that is not in use."""
    return Field(names, letter, header, lambda _: value)


@dataclass(frozen=True)
class Column(Generic[Row]):
    field: Field[Row]
    # Values are padded and cut to it; 0 leaves them as they are.
    width: int = 0
    right: bool = False
    suffix: str = ""

    def template(self, *, header: bool) -> str:
        runs_over = self.right and (self.field.long_header if header else self.field.long_values)
        size = f"{'' if self.right else '-'}{self.width}{'' if runs_over else f'.{self.width}'}" if self.width else ""
        return f"%{size}s{self.suffix.replace('%', '%%')}"


@dataclass(frozen=True)
class Table(Generic[Row]):
    columns: Sequence[Column[Row]]
    # Begins every line.
    prefix: str = ""
    # In the manner of sacct: dashes under the header, and a plus at the end of a value that was cut.
    ruled: bool = False

    def pages(self, rows: Iterable[Row], *, header: bool) -> Iterator[str]:
        """The text in pieces of bounded size, since an array may have a million lines."""
        template = self._template(header=False)
        line_width = len(template) + sum(column.width or _TYPICAL_WIDTH for column in self.columns)
        top = self._header() if header else ""
        for batch in batches(rows, 1 + _PAGE_CHARACTERS // line_width):
            yield top + self._lines(template, batch)
            top = ""
        if top:
            yield top

    def as_json(self, rows: Iterable[Row]) -> Iterator[str]:
        """A list with an object for each row, keyed by the headers."""
        fields = {column.field.header.lower().replace(" ", "_"): column.field.value for column in self.columns}
        yield (
            json.dumps([{key: str(value(row)).strip() for key, value in fields.items()} for row in rows], indent=2)
            + "\n"
        )

    def _template(self, *, header: bool) -> str:
        return f"{self.prefix.replace('%', '%%')}{''.join(column.template(header=header) for column in self.columns)}\n"

    def _header(self) -> str:
        template = self._template(header=True)
        names = template % tuple(column.field.header for column in self.columns)
        return names + template % tuple("-" * column.width for column in self.columns) if self.ruled else names

    def _lines(self, template: str, rows: Sequence[Row]) -> str:
        if not self.columns:
            return template % () * len(rows)
        # Column by column, which keeps the loops over a long queue in C.
        cells = [self._cells(column, rows) for column in self.columns]
        return "".join(map(template.__mod__, zip(*cells, strict=True)))

    def _cells(self, column: Column[Row], rows: Sequence[Row]) -> list[str]:
        cells = list(map(str, map(column.field.value, rows)))
        if not "".join(cells).isprintable():
            cells = list(map(defused, cells))
        if self.ruled and (width := column.width):
            cells = [cell if len(cell) <= width else f"{cell[: width - 1]}+" for cell in cells]
        return cells


def batches(rows: Iterable[Row], size: int) -> Iterator[list[Row]]:
    remaining = iter(rows)
    while batch := list(islice(remaining, size)):
        yield batch
