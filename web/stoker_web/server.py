"""The parts of the console, put together."""

import importlib
import pkgutil
from pathlib import Path

from fastapi import FastAPI
from nicegui import app, ui
from starlette.responses import Response
from starlette.types import ASGIApp

from stoker.layout import Layout
from stoker.reports.charts import chart_head
from stoker_web import frame, pages
from stoker_web.gate import Gate
from stoker_web.origins import OwnOriginOnly
from stoker_web.sessions import Sessions

_STATIC = Path(__file__).with_name("static")
# A laptop that changes networks keeps its terminal.
_RECONNECT_SECONDS = 15


def build(layout: Layout, url: str) -> ASGIApp:
    """`url` is where browsers find it."""
    for module in pkgutil.iter_modules(pages.__path__):
        importlib.import_module(f"{pages.__name__}.{module.name}")
    for sheet in sorted(_STATIC.glob("*.css")):
        ui.add_head_html(f'<link rel="stylesheet" href="/static/{sheet.name}">', shared=True)
    ui.add_head_html('<script defer src="/static/preferences.js"></script>', shared=True)
    ui.add_head_html(chart_head(), shared=True)
    app.add_static_files("/static", _STATIC, max_cache_age=600)
    # Nobody need be signed in there, so it can have no page.
    app.add_route("/_nicegui/{path:path}", lambda _: Response(status_code=404))
    frame.add_page_for_the_lost()
    sessions = Sessions(layout)
    app.on_shutdown(sessions.end_shells)
    outer = FastAPI(openapi_url=None)
    ui.run_with(
        outer,
        title="Stoker",
        favicon=(_STATIC / "flame.svg").read_text(),
        language="en-US",
        # It compiles styles in the browser, at every change of the page.
        tailwind=False,
        gzip_middleware_factory=None,
        binding_refresh_interval=None,
        reconnect_timeout=_RECONNECT_SECONDS,
        show_welcome_message=False,
    )
    return OwnOriginOnly(Gate(outer, sessions, url), url)
