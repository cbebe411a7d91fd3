"""HTML in which every string is text, unless it was made here."""

import html
from collections.abc import Iterable
from functools import cache
from importlib import resources
from typing import TypeAlias

from stoker.text import legible


class Html(str):
    """Markup that is safe to put in a page as it is."""

    __slots__ = ()


Content: TypeAlias = str | Iterable["Content"] | None


def markup(*content: Content) -> Html:
    return Html("".join(map(_rendered, content)))


def tag(name: str, /, *content: Content, **attributes: str | float | bool | None) -> Html:
    """An element. `class_` and `aria_label` name `class` and `aria-label`; False and None leave an attribute out."""
    opening = name + "".join(
        f' {key.rstrip("_").replace("_", "-")}="{"" if value is True else _rendered(str(value))}"'
        for key, value in attributes.items()
        if value is not None and value is not False
    )
    return Html(f"<{opening}>{markup(*content)}</{name}>")


@cache
def asset(name: str) -> Html:
    """A style sheet or script of this package."""
    return Html(resources.files("stoker.reports").joinpath("assets", name).read_text("utf-8"))


def _rendered(content: Content) -> str:
    if isinstance(content, Html):
        return content
    if isinstance(content, str):
        return html.escape(content if content.isprintable() else _printable(content))
    return markup(*content or ())


def _printable(text: str) -> str:
    return "\n".join("\t".join(map(legible, line.split("\t"))) for line in text.split("\n"))
