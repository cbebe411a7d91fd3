"""Keeps other sites' pages from using the console through a signed-in user's browser."""

from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from stoker_web.notices import refuse

# Any port will do with these, since `ssh -L` may have changed it.
_LOOPBACK = ("127.0.0.1", "localhost", "::1")
_HEADERS = {
    # Vue compiles NiceGUI's templates in the page, which takes both kinds of "unsafe".
    "Content-Security-Policy": (
        "default-src 'self'; script-src 'self' 'unsafe-inline' 'unsafe-eval'; style-src 'self' 'unsafe-inline'; "
        "img-src 'self' data:; object-src 'none'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class OwnOriginOnly:
    def __init__(self, app: ASGIApp, url: str) -> None:
        self._app, self._url = app, url

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        if scope["type"] != "lifespan" and (cause := refusal(scope, self._url)):
            await refuse(scope, receive, send_with_headers, 403, "Refused", cause)
        else:
            await self._app(scope, receive, send_with_headers)


def refusal(scope: Scope, url: str) -> str | None:
    headers = Headers(scope=scope)
    host = headers.get("host", "")
    # Whoever owns a name can point it at this machine, and their pages then count as its own.
    if _hostname(host) not in (*_LOOPBACK, urlsplit(url).hostname):
        return "The console does not go by that name. Its admin can give it one with `stoker web --url`."
    own = (url, f"{'https' if scope['scheme'] in ('https', 'wss') else 'http'}://{host}")
    only_reads = scope.get("method") in ("GET", "HEAD")
    is_link = only_reads and headers.get("sec-fetch-dest") == "document"
    if headers.get("origin", url if only_reads else "") not in own or (
        headers.get("sec-fetch-site") in ("cross-site", "same-site") and not is_link
    ):
        return "The request came from another site."
    return None


def _hostname(host: str) -> str | None:
    try:
        return None if "@" in host else urlsplit(f"//{host}").hostname
    except ValueError:
        return None
