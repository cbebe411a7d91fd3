"""xterm.js, fed as fast as the browser draws."""

import asyncio
import codecs
import json
from contextlib import suppress

from nicegui import background_tasks, ui

_SCROLLBACK_LINES = 5000
_MOST_WAITING_BYTES = 1 << 20
_BROWSER_PATIENCE_SECONDS = 30
# Keeps a program that prints without end from taking all of the console's time.
_FLOOD_PAUSE_SECONDS = 0.005
_OPTIONS = {
    "cursorBlink": True,
    "fontFamily": 'ui-monospace, "SF Mono", Menlo, Consolas, "DejaVu Sans Mono", monospace',
    "fontSize": 13,
    "scrollback": _SCROLLBACK_LINES,
    "theme": {"background": "#161514", "foreground": "#ece9e4", "cursor": "#fb9256"},
}


class Screen:
    def __init__(self) -> None:
        with ui.element("div").classes("screen"):
            self.xterm = ui.xterm(_OPTIONS)
            ui.element("q-resize-observer").on("resize", self.xterm.fit)
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._waiting, self._waiting_lines = bytearray(), 0
        self._drawing: asyncio.Task[None] | None = None

    def take_keyboard(self) -> None:
        """All keys but Shift+Tab, which is the way out."""
        self.xterm.run_terminal_method(":attachCustomKeyEventHandler", "(key) => !(key.shiftKey && key.key === 'Tab')")
        self.xterm.run_terminal_method("focus")
        self.xterm.fit()

    async def show(self, data: bytes) -> None:
        self._waiting += data
        self._waiting_lines += data.count(b"\n")
        if not self._drawing or self._drawing.done():
            self._drawing = background_tasks.create(self._draw())
        if self._waiting_lines > 4 * _SCROLLBACK_LINES:
            # They would scroll out of reach at once, and drawing them would keep Ctrl-C from showing for minutes.
            del self._waiting[: len(self._waiting.rsplit(b"\n", _SCROLLBACK_LINES)[0])]
            self._waiting_lines = _SCROLLBACK_LINES
            await asyncio.sleep(_FLOOD_PAUSE_SECONDS)
        if len(self._waiting) > _MOST_WAITING_BYTES:
            await self._drawing

    async def _draw(self) -> None:
        while self._waiting:
            text = json.dumps(self._decoder.decode(self._waiting))
            self._waiting, self._waiting_lines = bytearray(), 0
            if not self.xterm.is_deleted:
                # The element's own `write` answers before anything has been drawn.
                drawn = f"new Promise((resolve) => getElement({self.xterm.id}).terminal.write({text}, resolve))"
                with suppress(TimeoutError):
                    await self.xterm.client.run_javascript(drawn, timeout=_BROWSER_PATIENCE_SECONDS)
