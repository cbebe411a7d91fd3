"""Links to the pages of a long list. The page's number is in the address."""

import math

from nicegui import ui

from stoker_web import widgets
from stoker_web.view import View


class Pager:
    def __init__(self, view: View, size: int) -> None:
        self._view, self.size = view, size
        with widgets.row().classes("pager") as self._place:
            self._label = ui.label().classes("muted")
            self._previous, self._next = widgets.link_button("Previous", ""), widgets.link_button("Next", "")

    @property
    def offset(self) -> int:
        """That of the page asked for, which may lie past the end."""
        text = self._view.query.get("page", "")
        return max(int(text) - 1, 0) * self.size if text.isdecimal() and len(text) < 7 else 0

    def show(self, total: int) -> slice:
        """Returns the part of the list to show: the page asked for, or else the last."""
        last = max(math.ceil(total / self.size), 1)
        number = min(self.offset // self.size + 1, last)
        start = (number - 1) * self.size
        self._place.set_visibility(last > 1)
        self._label.set_text(f"{start + 1:,} to {min(start + self.size, total):,} of {total:,}")
        for link, target in ((self._previous, number - 1), (self._next, number + 1)):
            link.set_enabled(1 <= target <= last)
            link.props["href"] = self._view.url(page=target)
        return slice(start, start + self.size)
