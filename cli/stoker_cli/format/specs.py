"""Reading what users write after --format, --Format and --sort."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import islice
from typing import Generic

from stoker.errors import StokerError
from stoker.options.ledger import LedgerSettings
from stoker.spelling import nearest, quoted
from stoker_cli.format.table import Column, Field, Row, Table

MAX_WIDTH = 100_000
MAX_COLUMNS = 1000
MAX_LINE_WIDTH = 1_000_000

_NAMED_WIDTH = 20
# Each takes a search for what was meant.
_MOST_COMPLAINTS = 100
_LETTER = re.compile(r"%%|%(\.?)-?([0-9]*)(.?)", re.DOTALL)
_SIZE = re.compile(r"(\.?)([0-9]*)(.*)", re.DOTALL)
_SORT_LETTER = re.compile(r"([+-]?)%?(#?.)", re.DOTALL)


class Catalogue(Generic[Row]):
    """The fields of squeue or sinfo.

    As in Slurm, a field that does not exist costs only its own column: the parsers return a complaint for each.
    """

    def __init__(self, fields: Sequence[Field[Row]]) -> None:
        self._fields = fields
        self._by_letter = {field.letter: field for field in fields if field.letter}
        self._by_name = {name.lower(): field for field in fields for name in field.names.split()}

    def by_letters(self, text: str) -> tuple[Table[Row], list[str]]:
        """From "%.18i %j": a dot justifies right, and other text is printed as it stands."""
        if text.lower() == "%all":
            return self._every_letter(), []
        columns: list[Column[Row]] = []
        literals, complaints, position = [""], [], 0
        for match in _LETTER.finditer(text):
            literals[-1] += text[position : match.start()]
            position = match.end()
            if match[0] == "%%":
                literals[-1] += "%"
            elif field := self._by_letter.get(match[3]):
                columns.append(Column(field, _width(match[2]), right=bool(match[1])))
                literals.append("")
            else:
                literals[-1] += match[0]
                complaints.append(_invalid(match[0], "--helpformat lists the letters"))
        literals[-1] += text[position:]
        columns = [replace(column, suffix=suffix) for column, suffix in zip(columns, literals[1:], strict=True)]
        return Table(_bounded(columns), prefix=literals[0]), complaints

    def by_names(self, text: str) -> tuple[Table[Row], list[str]]:
        """From "JobID,Name:.30|": after the colon come a dot, a width and a suffix, each optional."""
        if text.lower() == "all":
            return self._every_letter(), []
        columns: list[Column[Row]] = []
        complaints: list[str] = []
        for item in filter(None, text.split(",")):
            if len(complaints) == _MOST_COMPLAINTS:
                raise StokerError(f"{complaints[0]}; and the format has many more such")
            name, colon, size = item.partition(":")
            dot, digits, suffix = _SIZE.findall(size)[0]
            if field := self._by_name.get(name.strip().lower()):
                columns.append(Column(field, _width(digits) if colon else _NAMED_WIDTH, bool(dot), suffix))
            else:
                complaints.append(_invalid(name, _advice(name, self._names(), "--helpFormat")))
        return Table(_bounded(columns)), complaints

    def sort(self, rows: list[Row], text: str) -> None:
        """By keys such as "P,-p", each a letter or a name. Rows that tie keep their order."""
        keys = dict.fromkeys(key for item in text.split(",") for key in self._sort_keys(item.strip()))
        for field, descending in reversed(keys):
            rows.sort(key=field.order or field.value, reverse=descending)

    def listing(self, kind: str) -> str:
        """Its "letters" or its "fields"."""
        if kind == "letters":
            return "".join(f"%{letter}  {self._by_letter[letter].header}\n" for letter in self._letters())
        return listing(self._names())

    def _sort_keys(self, item: str) -> list[tuple[Field[Row], bool]]:
        if field := self._by_name.get(item.lstrip("+-").lower()):
            return [(field, item.startswith("-"))]
        keys = _SORT_LETTER.findall(item)
        if any(letter not in self._by_letter for _, letter in keys):
            raise StokerError(f"Invalid sort specification: {quoted(item)}; --helpformat lists the letters")
        return [(self._by_letter[letter], sign == "-") for sign, letter in keys]

    def _every_letter(self) -> Table[Row]:
        *others, last = (self._by_letter[letter] for letter in self._letters())
        return Table([*(Column(field, suffix="|") for field in others), Column(last)])

    def _letters(self) -> list[str]:
        return sorted(filter(str.isalpha, self._by_letter), key=str.swapcase)

    def _names(self) -> list[str]:
        return [name for field in self._fields for name in field.names.split()]


class Ledger(Generic[Row]):
    """The fields of sacct or sstat, each in a column of its usual width."""

    def __init__(self, columns: Iterable[Column[Row]]) -> None:
        self._by_name = dict(sorted((column.field.header.lower(), column) for column in columns))

    def table(self, items: Sequence[str], settings: LedgerSettings) -> Table[Row]:
        """From items such as "JobName%-30". A name may be cut short, and ALL stands for every field."""
        columns = _bounded(column for item in items for column in self._columns(item.strip()))
        if not settings.parsable:
            return Table([replace(column, suffix=" ") for column in columns], ruled=True)
        columns = [Column(column.field, suffix=settings.delimiter) for column in columns]
        if settings.parsable == "between":
            columns[-1] = Column(columns[-1].field)
        return Table(columns)

    def listing(self) -> str:
        return listing(self._names())

    def _columns(self, item: str) -> list[Column[Row]]:
        name, _, size = item.partition("%")
        columns = list(self._by_name.values()) if name.lower() == "all" else [self._find(name)]
        digits = _SIZE.findall(size.removeprefix("-"))[0][1]
        if width := _width(digits):
            return [replace(column, width=width, right=not size.startswith("-")) for column in columns]
        return columns

    def _find(self, name: str) -> Column[Row]:
        # In sorted order a whole name comes before the longer ones that begin with it.
        for known, column in self._by_name.items():
            if name and known.startswith(name.lower()):
                return column
        raise StokerError(f"Invalid field requested: {quoted(name)}; {_advice(name, self._names(), '--helpformat')}")

    def _names(self) -> list[str]:
        return [column.field.header for column in self._by_name.values()]


def listing(names: Iterable[str]) -> str:
    cells = [name.ljust(19) for name in sorted(names, key=str.lower)]
    return "".join(" ".join(cells[start : start + 4]) + "\n" for start in range(0, len(cells), 4))


def _bounded(columns: Iterable[Column[Row]]) -> list[Column[Row]]:
    """A few characters of a format can ask for any length of line."""
    taken = list(islice(columns, MAX_COLUMNS + 1))
    if len(taken) > MAX_COLUMNS or sum(column.width for column in taken) > MAX_LINE_WIDTH:
        raise StokerError(
            f"Invalid format: the limit is {MAX_COLUMNS} columns, {MAX_LINE_WIDTH} characters wide in all"
        )
    return taken


def _width(digits: str) -> int:
    if len(digits) > 9 or int(digits or 0) > MAX_WIDTH:
        raise StokerError(f"Invalid field width: {quoted(digits)} is more than the limit of {MAX_WIDTH}")
    return int(digits or 0)


def _advice(name: str, known: Iterable[str], option: str) -> str:
    guess = nearest(name, known)
    return f"did you mean {guess}?" if guess else f"{option} lists the fields"


def _invalid(item: str, advice: str) -> str:
    return f"Invalid job format specification: {quoted(item)}; {advice}"
