"""Signs users in, and lets nobody else past."""

from urllib.parse import parse_qs, urlsplit

from nicegui import Client
from starlette.requests import HTTPConnection
from starlette.responses import RedirectResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from stoker.errors import NotPermitted, StokerError, Untrusted
from stoker.trust import links
from stoker_web.notices import refuse
from stoker_web.sessions import Session, Sessions

_SESSION_KEY = "stoker.session"
# Styles, scripts and fonts, which are the same for all.
_PUBLIC = ("/static/", "/_nicegui/")
_HOW_TO_SIGN_IN = "Run `stoker web --link` on the cluster, and open the link that it prints."


def session_of(connection: HTTPConnection) -> Session:
    session: Session = connection.scope[_SESSION_KEY]
    return session


class Gate:
    def __init__(self, app: ASGIApp, sessions: Sessions, url: str) -> None:
        self._app, self._sessions = app, sessions
        address = urlsplit(url)
        self._is_secure = address.scheme == "https"
        # Browsers share cookies among a host's ports, and one machine may have the consoles of two clusters.
        self._cookie = f"{'__Host-' if self._is_secure else ''}stoker-session-{address.port or 0}"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or (scope["type"] == "http" and scope["path"].startswith(_PUBLIC)):
            return await self._app(scope, receive, send)
        connection = HTTPConnection(scope)
        is_link = scope["path"] == links.PATH and scope.get("method") == "GET"
        try:
            answer = await self._sign_in(connection) if is_link else await self._admit(connection)
        except (Untrusted, NotPermitted):
            if is_link:
                return await refuse(scope, receive, send, 403, "This link has expired or been used", _HOW_TO_SIGN_IN)
            return await refuse(scope, receive, send, 401, "Sign in", _HOW_TO_SIGN_IN)
        except StokerError:
            return await refuse(scope, receive, send, 503, "The controller is not answering", "This page will retry.")
        return await answer(scope, receive, send)

    async def _sign_in(self, connection: HTTPConnection) -> ASGIApp:
        key, seconds = await self._sessions.begin(connection.query_params.get(links.PARAMETER, ""))
        response = RedirectResponse("/", 303)
        response.set_cookie(self._cookie, key, seconds, secure=self._is_secure, httponly=True, samesite="lax")
        return response

    async def _admit(self, connection: HTTPConnection) -> ASGIApp:
        session = connection.scope[_SESSION_KEY] = await self._sessions.find(connection.cookies.get(self._cookie, ""))
        for page_id in parse_qs(connection.url.query).get("client_id", ()):
            if (page := Client.instances.get(page_id)) and session_of(page.request) is not session:
                raise NotPermitted("that page was served to another session")
        return self._app
