"""Nodes, pools, volumes, users and usage. Anyone may look; the controller says who may change what."""

from stoker.errors import NotFound
from stoker_web import widgets
from stoker_web.frame import page
from stoker_web.pages.admin.nodes import nodes
from stoker_web.pages.admin.pools import pools
from stoker_web.pages.admin.usage import usage
from stoker_web.pages.admin.users import users
from stoker_web.pages.admin.volumes import volumes
from stoker_web.view import View

_TABS = {"nodes": nodes, "pools": pools, "volumes": volumes, "users": users, "usage": usage}


@page("/admin", "Admin")
@page("/admin/{tab}", "Admin")
async def admin(view: View, tab: str = "nodes") -> None:
    if tab not in _TABS:
        raise NotFound("there is no page at this address")
    widgets.heading("Admin")
    widgets.tabs({name.capitalize(): f"/admin/{name}" for name in _TABS}, tab.capitalize())
    await _TABS[tab](view)
