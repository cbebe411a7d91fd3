"""Plain pages, for requests that are not served."""

import html
import re

from starlette.responses import HTMLResponse
from starlette.types import Receive, Scope, Send

from stoker.errors import NotFound, NotPermitted, StokerError, Unavailable

_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
{refresh}
<title>{title} · Stoker</title>
<link rel="icon" href="/static/flame.svg">
<link rel="stylesheet" href="/static/console.css">
<body class="notice">
<main class="card">
<img src="/static/flame.svg" alt="" width="40" height="40">
<h1>{title}</h1>
<p>{text}</p>
</main>
"""
_POLICY_VIOLATION = 1008


def status_of(error: StokerError) -> int:
    return {NotFound: 404, NotPermitted: 403, Unavailable: 503}.get(type(error), 400)


def notice(status: int, title: str, text: str) -> HTMLResponse:
    """With 503 the page tries again by itself. What `text` has in backticks is a command."""
    page = _PAGE.format(
        refresh='<meta http-equiv="refresh" content="2">' if status == 503 else "",
        title=html.escape(title),
        text=re.sub("`(.+?)`", r"<code>\1</code>", html.escape(text)),
    )
    return HTMLResponse(page, status)


async def refuse(scope: Scope, receive: Receive, send: Send, status: int, title: str, text: str) -> None:
    if scope["type"] == "websocket":
        await send({"type": "websocket.close", "code": _POLICY_VIOLATION})
    else:
        await notice(status, title, text)(scope, receive, send)
