"""The pools and their nodes."""

from stoker import hostlist
from stoker import pools as words
from stoker.errors import StokerError
from stoker_protos.access_pb2 import ADMIN
from stoker_protos.pools_pb2 import NodePool, PoolChange
from stoker_web import widgets
from stoker_web.pages.admin import pool_forms
from stoker_web.table import Cell, Column, Row, Table
from stoker_web.view import View

_COLUMNS: tuple[str | Column, ...] = (
    "Pool",
    "State",
    "Size",
    *(Column(state.capitalize(), is_number=True, is_minor=state not in ("idle", "running")) for state in words.STATES),
    Column("Provider", is_minor=True),
    Column("Note", is_minor=True),
)
_TONES: dict[str, widgets.Tone] = {"steady": "good", "idle": "good", "running": "busy", "unusable": "bad"}


async def pools(view: View) -> None:
    known: dict[str, NodePool] = {}

    async def refresh() -> None:
        found = await view.cluster.list_pools()
        known.clear()
        known.update((pool.spec.name, pool) for pool in found.pools)
        table.show(_row(view, pool) for pool in found.pools)
        table.set_visibility(bool(known))
        none.set_visibility(not known)
        chosen = known.get(view.query.get("pool", "")) or next(iter(found.pools), None)
        details.show(chosen and _details(view, chosen, found.currency))

    async def act(action: str, name: str) -> None:
        if action == "Resize":
            await pool_forms.resize(view, known[name])
        else:
            await _delete(view, name)
        await view.act(refresh())

    async def create() -> None:
        await pool_forms.create(view)
        await view.act(refresh())

    if view.role == ADMIN:
        with widgets.row():
            widgets.button("Create a pool", create, icon="add", kind="primary")
    table = Table("Pools", _COLUMNS, on_action=act)
    none = widgets.empty(
        "There are no pools",
        "A pool starts machines when jobs wait for them, and stops them when they are idle.",
        icon="cloud_queue",
        command="stoker pool create burst --provider local --max 2",
    )
    details = widgets.Panel(_draw)
    if view.role != ADMIN:
        widgets.text("p", "Only admins may create, resize and delete pools.").classes("muted")
    await view.every(2, refresh)


async def _delete(view: View, name: str) -> None:
    deletion, question = PoolChange.Delete(name=name), f"Delete {name}?"
    if not await widgets.confirm(question, "Its machines are stopped, and its configuration is lost.", "Delete"):
        return

    async def delete_or_ask_again() -> None:
        try:
            await view.cluster.change_pool(PoolChange(delete=deletion))
        except StokerError as refusal:
            if not str(refusal).startswith(words.IN_USE):
                raise
            deletion.confirmed = await widgets.confirm(question, widgets.sentence(refusal), "End them and delete")
            if deletion.confirmed:
                await view.cluster.change_pool(PoolChange(delete=deletion))

    await view.act(delete_or_ask_again())


def _row(view: View, pool: NodePool) -> Row:
    spec, state, warning = pool.spec, words.state_of(pool), words.warning_of(pool)
    cells: tuple[str | Cell, ...] = (
        Cell(spec.name, view.url(pool=spec.name)),
        Cell(state.capitalize(), tone="bad") if warning else _badge(state),
        words.size_of(spec),
        *map(str, words.counts_of(pool).values()),
        spec.provider,
        warning,
    )
    return Row(spec.name, cells, ["Resize", "Delete"] if view.role == ADMIN and not pool.deleting else [])


def _badge(state: str) -> Cell:
    return Cell(state.capitalize(), tone=_TONES.get(state, "waiting"))


def _details(view: View, pool: NodePool, currency: str) -> tuple[str, dict[str, str], list[Row]]:
    facts = words.facts_of(pool, currency)
    if pool.trouble:
        facts["Last trouble"] = f"{view.moment(pool.trouble_at)}: {pool.trouble}"
    machines = sorted(pool.machines, key=lambda machine: hostlist.sort_key(machine.node))
    rows = [Row(each.node, (each.node, _badge(words.machine_state(each)), each.reason)) for each in machines]
    return pool.spec.name, facts, rows


def _draw(details: tuple[str, dict[str, str], list[Row]] | None) -> None:
    if details:
        name, facts, rows = details
        with widgets.card(name):
            widgets.facts(facts)
        if rows:
            Table(f"Nodes of {name}", ("Node", "State", "Note"), rows)
