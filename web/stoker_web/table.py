"""A table that is updated in place, so that the keyboard's focus and selected text survive a refresh."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from nicegui import ui
from nicegui.events import GenericEventArguments

from stoker.text import legible
from stoker_web.widgets import Tone


@dataclass(frozen=True)
class Column:
    label: str
    is_number: bool = False
    # Left out on a narrow screen.
    is_minor: bool = False
    # Where its heading leads, as to the table sorted by it.
    url: str = ""
    sort: Literal["", "ascending", "descending"] = ""


@dataclass(frozen=True)
class Cell:
    text: str
    url: str = ""
    # Makes it a badge.
    tone: Tone | None = None
    # Beside it, in grey.
    remark: str = ""


@dataclass(frozen=True)
class Row:
    key: str
    cells: Sequence[str | Cell]
    # The labels of its buttons.
    actions: Sequence[str] = field(default_factory=list)
    # Gives it a check box, whose action is "Select".
    is_checked: bool | None = None


class Table(ui.element, component="table.js"):
    def __init__(
        self,
        label: str,
        columns: Sequence[str | Column],
        rows: Iterable[Row] = (),
        on_action: Callable[[str, str], Awaitable[object]] | None = None,
    ) -> None:
        """`label` is for screen readers. `on_action` is given a button's label and its row's key."""
        super().__init__()
        self.props["label"] = label
        self._rows: list[Row] | None = None
        self.show(rows, columns)

        async def act(event: GenericEventArguments) -> None:
            action, key = event.args
            row = next((row for row in self._rows or () if row.key == key), None)
            if on_action and row and (action in row.actions or (action == "Select" and row.is_checked is not None)):
                await on_action(action, key)

        self.on("act", act)

    def show(self, rows: Iterable[Row], columns: Sequence[str | Column] | None = None) -> None:
        if columns is not None:
            whole = [Column(column) if isinstance(column, str) else column for column in columns]
            self.props["columns"] = [vars(column) | {"label": legible(column.label)} for column in whole]
        if (fresh := list(rows)) != self._rows:
            self._rows = fresh
            self.props["rows"] = [vars(row) | {"cells": list(map(_plain, row.cells))} for row in fresh]


def _plain(cell: str | Cell) -> dict[str, str]:
    parts = vars(Cell(cell) if isinstance(cell, str) else cell)
    return {name: legible(value) for name, value in parts.items() if value}
