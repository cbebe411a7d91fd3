"""A job's log: its live end, any other part of it, and a search of the whole."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import aclosing

from nicegui import background_tasks, ui

from stoker.artifacts.results import is_over
from stoker.errors import NotFound, StokerError
from stoker.text import counted, encode
from stoker.units import format_bytes
from stoker_protos.job_pb2 import PENDING, Job
from stoker_web import widgets
from stoker_web.jobs import logs
from stoker_web.jobs.files import Reader, logs_of
from stoker_web.jobs.logs import Line, Window
from stoker_web.jobs.subject import Subject
from stoker_web.pages.job import downloads
from stoker_web.view import View

_MOST_MATCHES = 500
# No file is this long, and every file system lets one seek there.
_FURTHEST_OFFSET = 1 << 43


async def draw(view: View, subject: Subject) -> None:
    with widgets.stack().classes("tall"):
        await LogView(view, subject).start()


class _Lines(ui.element, component="lines.js"):
    def show(self, lines: Sequence[Line], *, rest_at: str = "start", mark: str = "", are_links: bool = False) -> None:
        """`rest_at` is where it scrolls to: the start, the end, or the end for as long as the user stays there."""
        shown = {"lines": list(map(list, lines)), "restAt": rest_at, "mark": mark, "areLinks": are_links}
        if shown != {name: self.props.get(name) for name in shown}:
            self.props.update(shown)


class LogView:
    """The address says which part is shown: `from` or `to` an offset, the lines that `find` a text, or the end."""

    def __init__(self, view: View, subject: Subject) -> None:
        self._view, self._subject = view, subject
        self._window = Window()
        self._mark = ""
        # What has been drawn for the last time, since it cannot change.
        self._settled: object = None
        self._turn = asyncio.Lock()
        self._search: asyncio.Task[None] | None = None
        with widgets.card().classes("log-card").props("aria-label=Log"):
            with widgets.row().classes("log-tools"):
                self._names = widgets.Panel(self._draw_names)
                self._field = widgets.field("", view.query.get("find", "")).classes("search")
                self._field.props('debounce=400 maxlength=200 placeholder="Search the log" aria-label="Search the log"')
                self._field.on_value_change(self._on_typed)
                self._steps = [
                    self._step("Start of the log", "first_page", lambda: {"from": "0"}),
                    self._step("Earlier", "chevron_left", lambda: {"to": self._window.start}),
                    self._step("Later", "chevron_right", lambda: {"from": str(self._window.end)}),
                    self._step("Follow the end", "last_page", dict),
                ]
                self._download = widgets.download_button("", quiet=True)
            self._lines = _Lines().on("open", lambda event: self._open_match(event.args))
            self._absence = widgets.Panel(_draw_absence)
            self._status = ui.label().classes("muted log-status")
        ui.context.client.on_delete(self._stop_searching)

    async def start(self) -> None:
        await self._view.every(1, self._refresh)

    def _step(self, label: str, icon: str, place: Callable[[], dict[str, object]]) -> ui.button:
        button = widgets.button("", lambda: self._go(place()), icon=icon, kind="quiet")
        button.props.update({"aria-label": label, "title": label})
        return button

    def _draw_names(self, state: tuple[list[str], str]) -> None:
        names, chosen = state
        if len(names) > 1:
            choice = widgets.choice("Log", {name: name for name in names}, chosen)
            choice.on_value_change(lambda event: self._go({"log": event.value}))
        else:
            widgets.text("h2", "Log")

    async def _on_typed(self) -> None:
        if (text := self._field.value or "") != self._view.query.get("find", ""):
            await self._go({"find": text})

    async def _open_match(self, offset: object) -> None:
        await self._go({"from": str(offset)}, mark=self._view.query.get("find", ""))

    async def _go(self, place: dict[str, object], mark: str = "") -> None:
        self._stop_searching()
        async with self._turn:
            self._view.remember(**{"from": "", "to": "", "find": ""} | place)
            self._window, self._mark, self._settled = Window(), mark, None
            self._field.value = self._view.query["find"]
        await self._refresh()

    def _offset(self, name: str) -> int | None:
        text = self._view.query.get(name, "")
        return min(int(text), _FURTHEST_OFFSET) if text.isascii() and text.isdigit() and len(text) < 20 else None

    async def _refresh(self) -> None:
        async with self._turn:
            # Read before the log is, so that the last look sees all that the job wrote.
            stage, has_ended = self._subject.stage, is_over(self._subject.job)
            if self._settled in (stage, True):
                return
            try:
                is_fixed = await self._draw()
                self._settled = True if is_fixed else stage if has_ended else None
            except StokerError as error:
                if self._window.data:
                    self._status.text = widgets.sentence(error)
                else:
                    self._show_absence(error)

    async def _draw(self) -> bool:
        """Returns whether this is a look at something that will not change."""
        found, query = await logs_of(self._subject), self._view.query
        name = query["log"] if query.get("log") in found else next(iter(found), "")
        self._names.show((list(found), name))
        if not found:
            self._show_absence(None)
            return False
        self._download.props["href"] = downloads.url(self._subject, log=encode(name))
        if query.get("find"):
            self._search = background_tasks.create(self._find(found[name], query["find"]))
            return True
        if (start := self._offset("from")) is not None:
            self._show(await logs.window_from(found[name], start), "start")
        elif end := self._offset("to"):
            self._show(await logs.window_up_to(found[name], end), "end")
        else:
            self._show(await logs.latest(found[name], self._window), "following")
            return False
        return self._window.end < self._window.size

    def _show(self, window: Window, rest_at: str) -> None:
        self._window = window
        if not window.size:
            self._show_absence(None)
            return
        self._lines.show(window.lines(), rest_at=rest_at, mark=self._mark)
        is_live = rest_at == "following" and not is_over(self._subject.job)
        size = format_bytes(window.size)
        if window.start == 0 and window.end >= window.size:
            status = size
        else:
            status = (
                f"The end of {size}" if window.end >= window.size else f"At {window.start / window.size:.0%} of {size}"
            )
        has_earlier, has_later = window.start > 0, window.end < window.size
        self._arrange(status + " · following" * is_live, has_earlier, has_earlier, has_later, rest_at != "following")

    def _show_absence(self, error: StokerError | None) -> None:
        job = self._subject.job
        if job.kind != Job.BATCH:
            words = "There is no log", "The output went to the srun or salloc that made this job."
        elif job.state == PENDING:
            words = "Nothing yet", "The log appears here when the job starts."
        elif error and (is_over(job) or not isinstance(error, NotFound)):
            words = "The log cannot be read", widgets.sentence(error)
        else:
            words = (
                ("The log is empty", "The job printed nothing.")
                if is_over(job)
                else ("Nothing yet", "Lines appear as the job prints them.")
            )
        self._arrange("", False, False, False, False, absence=words)

    def _arrange(self, status: str, *steps: bool, absence: tuple[str, str] | None = None) -> None:
        self._status.text = status
        self._absence.show(absence)
        for element in (self._lines, self._status, self._field, self._download, *self._steps):
            element.visible = not absence
        for button, is_enabled in zip(self._steps, steps, strict=True):
            button.enabled = is_enabled

    async def _find(self, read: Reader, text: str) -> None:
        matches: list[Line] = []
        self._lines.show(matches)
        try:
            async with aclosing(logs.search(read, text, _MOST_MATCHES)) as batches:
                async for found, part in batches:
                    matches += found
                    self._lines.show(matches, mark=text, are_links=True)
                    self._arrange(
                        f"{counted(len(matches), 'line')} found in the first {part:.0%}", True, False, False, True
                    )
            which = "The first " if len(matches) == _MOST_MATCHES else ""
            status = f"{which}{counted(len(matches), 'line')} found" + ". Choose one to see it in its place." * bool(
                matches
            )
        except StokerError as error:
            status = widgets.sentence(error)
        self._arrange(status, True, False, False, True)

    def _stop_searching(self) -> None:
        if self._search:
            self._search.cancel()


def _draw_absence(words: tuple[str, str] | None) -> None:
    if words:
        widgets.empty(*words, icon="notes")
