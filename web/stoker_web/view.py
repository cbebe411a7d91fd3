"""What a page is given: the signed-in user's client, and the means to stay up to date."""

import os
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import datetime
from typing import TypeVar
from urllib.parse import unquote, urlencode
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from nicegui import ui
from starlette.requests import Request

from stoker.errors import StokerError, Unavailable
from stoker.text import legible
from stoker.times import zone_of
from stoker_protos.access_pb2 import ADMIN
from stoker_web import widgets
from stoker_web.gate import session_of

Data = TypeVar("Data")

_REST_PER_WORK = 20
_LONGEST_REST_SECONDS = 15


class View:
    """One page in one tab."""

    def __init__(self, request: Request) -> None:
        self.session = session_of(request)
        self.cluster = self.session.cluster
        self.user, self.role = self.session.brief.caller.name, self.session.brief.caller_role
        self.query = dict(request.query_params)
        self.zone = zone_of(os.environ)
        with suppress(ValueError, OSError, ZoneInfoNotFoundError):
            self.zone = ZoneInfo(unquote(request.cookies.get("stoker-zone", "")))
        self._path = request.url.path
        self._is_hidden = False
        ui.on("hidden", lambda event: self._note_hidden(bool(event.args)))
        ui.run_javascript("reportHiding()")

    def job_url(self, name: str, owner: str) -> str:
        """Empty for a job whose page would be refused."""
        return f"/jobs/{name}" if owner == self.user or self.role == ADMIN else ""

    def url(self, **changes: object) -> str:
        """This page's, with some parameters changed. An empty one is left out."""
        query = urlencode({name: value for name, value in (self.query | changes).items() if value})
        return f"{self._path}?{query}" if query else self._path

    def remember(self, **changes: object) -> None:
        """Change parameters in the address bar, so that what is shown can be reloaded or sent to someone."""
        self.query |= {name: str(value or "") for name, value in changes.items()}
        ui.navigate.history.replace(self.url())

    def moment(self, at: float) -> str:
        """In the browser's time zone, and with no more of the date than is needed."""
        then, now = datetime.fromtimestamp(at, self.zone), datetime.fromtimestamp(time.time(), self.zone)
        if then.date() == now.date():
            return f"{then:%H:%M:%S}"
        return f"{then:%b} {then.day}, {then:%H:%M}" if then.year == now.year else f"{then:%Y-%m-%d %H:%M}"

    async def every(self, seconds: float, refresh: Callable[[], Awaitable[None]]) -> None:
        """Call `refresh` now, and again for as long as the page is in sight. Later failures leave the page as it is."""

        async def again() -> None:
            began = time.monotonic()
            if not (self._is_hidden or self.session.is_away or self.session.has_ended):
                with suppress(StokerError):
                    await refresh()
            # What is slow to answer is asked less often, so that open pages cannot keep the controller busy.
            timer.interval = max(seconds, min(_REST_PER_WORK * (time.monotonic() - began), _LONGEST_REST_SECONDS))

        await refresh()
        timer = ui.timer(seconds, again, immediate=False)

    async def live(self, load: Callable[[], Awaitable[Data]], draw: Callable[[Data], None], seconds: float = 2) -> None:
        """Draw what `load` returns, here, and draw it afresh whenever it differs. A failure is shown in its place."""
        content, failure = widgets.Panel(draw), widgets.Panel(_draw_failure)
        content.visible = False

        async def refresh() -> None:
            try:
                content.show(await load())
                content.visible, failure.visible = True, False
            except StokerError as error:
                if not (content.visible and isinstance(error, Unavailable)):
                    failure.show(str(error))
                    content.visible, failure.visible = False, True

        await self.every(seconds, refresh)

    def reload_when(self, condition: Callable[[], bool]) -> None:
        def look() -> None:
            if condition():
                timer.cancel()
                ui.navigate.reload()

        timer = ui.timer(1, look)

    async def act(self, change: Awaitable[object], done: str = "") -> bool:
        """Tell the user how a change has gone."""
        try:
            await change
        except StokerError as error:
            ui.notify(widgets.sentence(error), type="negative", multi_line=True, close_button="Close", timeout=10_000)
            return False
        if done:
            ui.notify(legible(done))
        return True

    def _note_hidden(self, is_hidden: bool) -> None:
        self._is_hidden = is_hidden


def _draw_failure(cause: str) -> None:
    widgets.empty("This cannot be shown", widgets.sentence(cause), icon="error_outline")
