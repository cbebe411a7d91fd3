"""What is around every page: the navigation, the user's menu, and word of a controller that is away."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar
from urllib.parse import quote

from nicegui import app, ui
from starlette.requests import Request
from starlette.responses import RedirectResponse

from stoker.errors import NotFound, StokerError, Unavailable
from stoker_protos.access_pb2 import Role
from stoker_web import notices, widgets
from stoker_web.view import View

Builder = TypeVar("Builder", bound=Callable[..., Awaitable[None]])

SECTIONS = {"Overview": "/", "Jobs": "/jobs", "Experiments": "/experiments", "Admin": "/admin"}
_THEMES = {"light": False, "dark": True}
_FAILURES = {
    403: ("You may not see this", "lock_outline"),
    404: ("Not found", "search_off"),
    503: ("Waiting for the cluster", "cloud_off"),
}
_BUILD_SECONDS = 30
_CHECK_SECONDS = 1.5
_PARTING_SECONDS = 1


def page(path: str, section: str) -> Callable[[Builder], Builder]:
    """Serve `async def build(view, **parameters_of_the_path)`. A `StokerError` from it takes the page's place."""

    def register(build: Builder) -> Builder:
        @ui.page(path, title=f"{section} · Stoker", response_timeout=_BUILD_SECONDS)
        async def serve(request: Request) -> None:
            view = View(request)
            ui.dark_mode(_THEMES.get(request.cookies.get("stoker-theme", "")))
            _header(view, section)
            banner = _banner(view)
            has_failed = False
            with ui.element("div").classes("page") as main:
                ui.skip_link(target=main)
                try:
                    await build(view, **request.path_params)
                except StokerError as error:
                    has_failed = isinstance(error, Unavailable)
                    with main.clear():
                        _failure(error)

            async def watch() -> None:
                await view.session.check()
                banner.set_visibility(view.session.is_away)
                if view.session.has_ended or (has_failed and not view.session.is_away):
                    ui.navigate.reload()
                if view.session.has_ended:
                    # Whether or not the browser does as it was told.
                    asyncio.get_running_loop().call_later(_PARTING_SECONDS, main.client.delete)
                    timer.cancel()

            timer = ui.timer(_CHECK_SECONDS, watch, immediate=False)

        return build

    return register


def add_page_for_the_lost() -> None:
    """After all other pages, since it takes any path."""
    app.add_route("/{path:path}/", _without_last_slash)

    @page("/{path:path}", "Not found")
    async def lost(view: View, path: str) -> None:
        raise NotFound("there is no page at this address")


def _without_last_slash(request: Request) -> RedirectResponse:
    # To a browser, a second slash or a backslash at the start would name another host.
    path, query = quote(request.path_params["path"].strip("/")), request.url.query
    return RedirectResponse(f"/{path}?{query}" if query else f"/{path}")


def _header(view: View, section: str) -> None:
    with ui.element("header").classes("top"):
        with ui.link(target="/").classes("brand"):
            ui.element("img").props('src=/static/flame.svg alt="" width=22 height=22')
            ui.label("Stoker")
            if view.session.brief.name != "stoker":
                ui.label(view.session.brief.name).classes("cluster")
        with ui.element("nav").props("aria-label=Sections"):
            for name, path in SECTIONS.items():
                ui.link(name, path).props("aria-current=page" if name == section else "")
        theme = widgets.button("", icon="contrast", kind="quiet").props('aria-label="Switch between light and dark"')
        theme.on("click", js_handler="() => switchTheme()")
        with widgets.button(view.user, icon="person_outline", kind="quiet").classes("user"), ui.menu():
            ui.item(f"Signed in with the role {Role.Name(view.role).lower()}").classes("muted")
            ui.menu_item("Sign out", lambda: _sign_out(view))


def _banner(view: View) -> ui.element:
    with ui.element("div").props("role=status"):
        banner = ui.label("The controller is not answering. Jobs keep running, and this page will catch up by itself.")
    return banner.classes("banner").set_visibility(view.session.is_away)


async def _sign_out(view: View) -> None:
    if await view.act(view.session.sign_out()):
        ui.navigate.to("/")


def _failure(error: StokerError) -> None:
    status = notices.status_of(error)
    title, icon = _FAILURES.get(status, ("This cannot be shown", "error_outline"))
    ui.status_code(status)
    with widgets.empty(title, widgets.sentence(error), icon=icon):
        widgets.link_button("Go to your jobs", "/jobs")
