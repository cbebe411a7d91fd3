"""The pieces that pages are made of. Whatever text they are given stays text."""

from collections.abc import Callable, Mapping
from typing import Any, Generic, Literal, TypeVar

from nicegui import ui
from nicegui.elements.mixins.text_element import TextElement

from stoker.errors import StokerError
from stoker.text import legible
from stoker_protos.runs_pb2 import Prices

Data = TypeVar("Data")
Tone = Literal["good", "busy", "waiting", "bad", "idle"]
Kind = Literal["primary", "plain", "danger", "quiet"]

_STATE_TONES: dict[str, Tone] = {
    "PENDING": "waiting",
    "SUSPENDED": "waiting",
    "REQUEUED": "waiting",
    "RUNNING": "busy",
    "COMPLETING": "busy",
    "COMPLETED": "good",
    "CANCELLED": "idle",
}


def text(tag: str, content: str | bytes) -> TextElement:
    return TextElement(tag=tag, text=legible(content))


def sentence(error: StokerError | str) -> str:
    words = legible(str(error))
    first = words.partition(" ")[0]
    # The name of a node, an option or a command is left as it is.
    is_word = first.isalpha() and first not in ("stoker", "sbatch", "srun")
    return (words[:1].upper() + words[1:] if is_word else words) + ("" if words.endswith((".", "?")) else ".")


def money(amount: float, prices: Prices) -> str:
    return f"{amount:,.2f} {prices.currency}".strip()


def row() -> ui.element:
    """Side by side, on as many lines as it takes."""
    return ui.element("div").classes("cluster-row")


def stack() -> ui.element:
    return ui.element("div").classes("stack")


def grid() -> ui.element:
    """Cards in columns, or one below the other on a narrow screen."""
    return ui.element("div").classes("cards")


class Panel(ui.element, Generic[Data]):
    """A part of a page that is drawn afresh only when what it shows has changed, so that focus and selections last."""

    def __init__(self, draw: Callable[[Data], object]) -> None:
        super().__init__()
        self.classes("stack")
        self._draw = draw
        self._shown: list[Data] = []

    def show(self, data: Data) -> None:
        if self._shown != [data]:
            self._shown = [data]
            with self.clear():
                self._draw(data)


def heading(title: str, subtitle: str = "") -> ui.element:
    """The page's title. What is put inside, such as buttons, goes to its right."""
    ui.page_title(legible(f"{title} · Stoker"))
    with ui.element("div").classes("heading"):
        with ui.element("div"):
            text("h1", title)
            if subtitle:
                text("p", subtitle).classes("muted")
        return row()


def card(title: str = "") -> ui.element:
    with ui.element("section").classes("card") as section:
        if title:
            text("h2", title)
    return section


def tabs(links: Mapping[str, str], current: str) -> None:
    """From labels to URLs."""
    with ui.element("nav").classes("tabs").props("aria-label=Views"):
        for label, url in links.items():
            ui.link(label, url).props("aria-current=page" if label == current else "")


def empty(title: str, advice: str, *, icon: str = "inbox", command: str = "") -> ui.element:
    """Says that there is nothing, and how there comes to be something. A button may be put inside."""
    with ui.element("div").classes("empty") as place:
        ui.icon(icon)
        text("h2", title)
        text("p", advice)
        if command:
            text("code", command)
    return place


def remark(words: str, tone: Tone) -> None:
    """A sentence with a sign before it."""
    with ui.element("div").classes(f"note {tone}"):
        ui.icon({"good": "check_circle", "waiting": "warning", "bad": "error"}.get(tone, "info"))
        text("p", sentence(words))


def facts(pairs: Mapping[str, str]) -> None:
    """Labels and their values. Those without a value are left out."""
    with ui.element("dl").classes("facts"):
        for label, value in pairs.items():
            if value:
                text("dt", label)
                text("dd", value)


def figure(label: str, value: str, remark: str = "") -> None:
    """One number, large."""
    with card().classes("figure"):
        ui.label(label).classes("muted")
        text("strong", value)
        if remark:
            ui.label(remark).classes("muted")


def code(content: str) -> TextElement:
    lines = (legible(line.expandtabs()) for line in content.rstrip("\n").split("\n"))
    return TextElement(tag="pre", text="\n".join(lines)).classes("code").props("tabindex=0")


def badge(label: str, tone: Tone) -> TextElement:
    return text("span", label).classes(f"badge {tone}")


def state_look(state: str) -> tuple[str, Tone]:
    """For a badge, from a job's state as squeue names it."""
    return state.replace("_", " ").capitalize(), _STATE_TONES.get(state, "bad")


def button(label: str, on_click: Callable[[], Any] | None = None, *, icon: str = "", kind: Kind = "plain") -> ui.button:
    made = ui.button(label, on_click=on_click, icon=icon or None, color=None)
    return made.props("unelevated no-caps :ripple=false").classes(f"button {kind}")


def link_button(label: str, url: str, *, icon: str = "", kind: Kind = "plain") -> ui.button:
    made = button(label, icon=icon, kind=kind)
    made.props["href"] = url
    return made


def download_button(url: str, *, quiet: bool = False) -> ui.button:
    made = link_button("" if quiet else "Download", url, icon="download", kind="quiet" if quiet else "plain")
    return made.props("aria-label=Download title=Download")


def field(label: str, value: str = "", *, lines: int = 0) -> ui.input:
    made = ui.textarea(label, value=value).props(f"rows={lines}") if lines else ui.input(label or None, value=value)
    return made.props("outlined dense stack-label spellcheck=false autocomplete=off no-error-icon hide-bottom-space")


def choice(label: str, options: Mapping[str, str], value: str) -> ui.select:
    """From values to what is shown for them. A `value` that is not among them stands for the first."""
    chosen = value if value in options else next(iter(options))
    return ui.select(dict(options), label=label, value=chosen).props("outlined dense options-dense")


async def confirm(question: str, consequence: str, action: str) -> bool:
    with ui.context.client.layout, ui.dialog() as dialog, ui.element("div").classes("card dialog"):
        text("h2", question)
        text("p", consequence)
        with row():
            button("Go back", dialog.close).props("autofocus")
            button(action, lambda: dialog.submit(True), kind="danger")
    is_sure = bool(await dialog)
    dialog.delete()
    return is_sure
