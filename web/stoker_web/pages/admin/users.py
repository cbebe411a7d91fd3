"""Who may use the cluster, and in what role."""

from stoker.errors import StokerError
from stoker.text import legible
from stoker_protos.access_pb2 import ADMIN, Member, MemberAddition, MemberRemoval, Role
from stoker_web import widgets
from stoker_web.pager import Pager
from stoker_web.table import Cell, Column, Row, Table
from stoker_web.view import View

_PAGE_ROWS = 50
_ROLES = {name.lower(): name.capitalize() for name in Role.keys()}  # noqa: SIM118
# The question that is asked first, and what is at stake.
_GRAVE = {
    "Remove": ("Remove {}?", "Their jobs are cancelled, their tokens are revoked, and they are shut out."),
    "Make admin": ("Make {} an admin?", "They can then enter and change every user's jobs, and change every role."),
}


async def users(view: View) -> None:
    async def refresh() -> None:
        found = await view.cluster.list_users()
        table.show(_row(view, member) for member in found.members[pager.show(len(found.members))])
        policy.set_text(
            "Any other user of a node may use the cluster too." if found.open else "No other user may use the cluster."
        )

    async def act(action: str, name: str) -> None:
        if action in _GRAVE and not await widgets.confirm(_GRAVE[action][0].format(name), _GRAVE[action][1], action):
            return
        if action != "Remove":
            addition = MemberAddition(names=[name], role=Role.Value(role := action.split()[-1].upper()))
            await view.act(view.cluster.add_users(addition), f"{name} has the role {role.lower()}.")
        else:
            await view.act(view.cluster.remove_users(MemberRemoval(names=[name])), f"Removed {name}.")
        await view.act(refresh())

    async def add() -> None:
        try:
            if not (typed := legible(name.value or "").strip()):
                raise StokerError("give the name with which they log in to the nodes")
            await view.cluster.add_users(MemberAddition(names=[typed], role=Role.Value(role.value.upper())))
        except StokerError as error:
            name.error = widgets.sentence(error)
            return
        name.value, name.error = "", None
        await view.act(refresh())

    if view.role == ADMIN:
        with widgets.row().classes("narrowing"):
            name = widgets.field("Login name").on("keydown.enter", add)
            role = widgets.choice("Role", _ROLES, "user")
            widgets.button("Add user", add, kind="primary")
    table = Table("Users", ("User", "Role", Column("Since", is_minor=True)), on_action=act)
    pager = Pager(view, _PAGE_ROWS)
    policy = widgets.text("p", "").classes("muted")
    if view.role != ADMIN:
        widgets.text("p", "Only admins may add and remove users, and change their roles.").classes("muted")
    await view.every(5, refresh)


def _row(view: View, member: Member) -> Row:
    role = Role.Name(member.role).lower()
    cells = (
        Cell(member.name, f"/jobs?user={member.name}"),
        Cell("Removed", tone="bad") if member.removed else Cell(_ROLES[role], tone="busy" if member.role else "idle"),
        "Always" if member.built_in else Cell(view.moment(member.changed_at), remark=f"by {member.changed_by}"),
    )
    if view.role != ADMIN or member.built_in:
        return Row(member.name, cells)
    changes = [*(f"Make {other}" for other in _ROLES if other != role), "Remove"]
    return Row(member.name, cells, ["Restore as user"] if member.removed else changes)
