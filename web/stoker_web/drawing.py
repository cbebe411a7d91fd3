"""A place on a page for what `stoker.reports` draws."""

from collections.abc import Iterable
from itertools import zip_longest

from nicegui import ui

from stoker.reports.markup import Html, asset, tag

ui.add_head_html(tag("style", asset("parts.css")), shared=True)


class Drawing(ui.element):
    """Only the pieces that have changed are replaced, so the others keep their focus and stay unfolded."""

    def __init__(self) -> None:
        super().__init__()
        self._pieces: list[ui.html] = []

    def show(self, pieces: Iterable[Html]) -> None:
        for shown, piece in zip_longest(list(self._pieces), pieces):
            if shown is None:
                with self:
                    self._pieces.append(ui.html(piece, sanitize=False))
            else:
                shown.set_content(piece or "")
