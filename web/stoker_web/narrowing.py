"""A search and a filter above a list that a page has in whole. Both are in the address."""

from collections.abc import Callable, Iterable, Mapping
from typing import Generic, TypeVar

from nicegui import ui

from stoker_web import widgets
from stoker_web.view import View

Item = TypeVar("Item")
# By its name in the address: a label, and what it lets through.
Filters = Mapping[str, tuple[str, Callable[[Item], bool]]]


class Narrowing(ui.element, Generic[Item]):
    def __init__(
        self, view: View, label: str, filters: Filters[Item], text_of: Callable[[Item], str], redraw: Callable[[], None]
    ) -> None:
        super().__init__()
        self._filters, self._text_of = filters, text_of
        labels = {name: words for name, (words, _) in filters.items()}
        with self.classes("cluster-row narrowing"):
            self._search = widgets.field(label, view.query.get("q", "")).props("debounce=250")
            self._filter = widgets.choice("Show", labels, view.query.get("show", ""))

        def narrow() -> None:
            view.remember(q=self._search.value, show=self._filter.value, page="")
            redraw()

        self._search.on_value_change(narrow)
        self._filter.on_value_change(narrow)

    def apply(self, items: Iterable[Item]) -> list[Item]:
        words, (_, is_wanted) = (self._search.value or "").lower().split(), self._filters[self._filter.value]
        return [item for item in filter(is_wanted, items) if all(word in self._text_of(item).lower() for word in words)]
