"""A table that is updated in place, so that the keyboard's focus and selected text survive a refresh."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, field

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
        self.props["columns"] = [asdict(Column(column) if isinstance(column, str) else column) for column in columns]
        self.show(rows)

        async def act(event: GenericEventArguments) -> None:
            action, key = event.args
            if on_action and any(row["key"] == key and action in row["actions"] for row in self.props["rows"]):
                await on_action(action, key)

        self.on("act", act)

    def show(self, rows: Iterable[Row]) -> None:
        plain = [{"key": row.key, "cells": list(map(_plain, row.cells)), "actions": list(row.actions)} for row in rows]
        if plain != self.props.get("rows"):
            self.props["rows"] = plain


def _plain(cell: str | Cell) -> dict[str, str]:
    parts = vars(Cell(cell) if isinstance(cell, str) else cell)
    return {name: legible(value) for name, value in parts.items() if value}
