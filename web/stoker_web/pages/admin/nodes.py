"""The nodes, and taking them out of service and back."""

from nicegui import ui

from stoker.nodes import host_and_port, is_busy, note_on, summary_state
from stoker.text import legible
from stoker_protos.access_pb2 import OPERATOR
from stoker_protos.cluster_pb2 import Node
from stoker_protos.controller_pb2 import NodeUpdate
from stoker_web import widgets
from stoker_web.narrowing import Filters, Narrowing
from stoker_web.pager import Pager
from stoker_web.table import Cell, Column, Row, Table
from stoker_web.view import View

_PAGE_ROWS = 50
_COLUMNS = (
    "Node",
    "State",
    "GPUs",
    Column("CPUs", is_number=True, is_minor=True),
    Column("Memory", is_number=True, is_minor=True),
    "SSH",
    "Note",
)
_TONES: dict[str, widgets.Tone] = {"idle": "good", "mixed": "busy", "allocated": "busy", "down": "bad"}
_FILTERS: Filters[Node] = {
    "": ("All", lambda node: True),
    "busy": ("Busy", is_busy),
    "idle": ("Idle", lambda node: node.responding and summary_state(node) == "idle"),
    "out": ("Out of service", lambda node: node.drain or node.down or not node.responding),
}


async def nodes(view: View) -> None:
    known: list[Node] = []

    async def act(action: str, name: str) -> None:
        if action == "Resume":
            update = NodeUpdate(nodes=[name], state=NodeUpdate.RESUME)
            await view.act(view.cluster.update_nodes(update), f"{name} is back in service.")
        elif reason := await _ask_reason(name):
            update = NodeUpdate(nodes=[name], state=NodeUpdate.DRAIN, reason=reason)
            await view.act(view.cluster.update_nodes(update), f"{name} takes no new jobs.")
        await view.act(refresh())

    def draw() -> None:
        found = narrowing.apply(known)
        table.show(_row(view, node) for node in found[pager.show(len(found))])
        table.set_visibility(bool(found))
        no_match.set_visibility(bool(known) and not found)
        none.set_visibility(not known)

    async def refresh() -> None:
        known[:] = (await view.cluster.describe_cluster()).nodes
        draw()

    narrowing = Narrowing(view, "Node, partition or GPU type", _FILTERS, _search_text, draw)
    table = Table("Nodes", _COLUMNS, on_action=act)
    pager = Pager(view, _PAGE_ROWS)
    no_match = widgets.empty("No node matches", "Clear the search, or show all.", icon="search_off")
    none = widgets.empty("No node has joined", "An admin invites each one:", icon="dns", command="stoker invite NODE")
    if view.role < OPERATOR:
        widgets.text("p", "Only operators and admins may drain and resume nodes.").classes("muted")
    await view.every(3, refresh)


async def _ask_reason(name: str) -> str | None:
    def submit() -> None:
        if text := legible(reason.value or "").strip():
            dialog.submit(text)
        else:
            reason.error = "Say why, for those who wonder where the node has gone."

    with ui.context.client.layout, ui.dialog() as dialog, ui.element("div").classes("card dialog"):
        widgets.text("h2", f"Drain {name}?")
        widgets.text("p", "Its jobs run to their end, and no new one starts there until it is resumed.")
        reason = widgets.field("Reason").props("autofocus maxlength=200").on("keydown.enter", submit)
        with widgets.row():
            widgets.button("Go back", dialog.close)
            widgets.button("Drain", submit, kind="danger")
    answer: str | None = await dialog
    dialog.delete()
    return answer


def _search_text(node: Node) -> str:
    return " ".join((node.name, *node.partitions, *(gpu.type for gpu in node.gpus)))


def _row(view: View, node: Node) -> Row:
    state = summary_state(node)
    is_silent = not node.responding and not node.down
    types = ", ".join(sorted({gpu.type for gpu in node.gpus} - {""}))
    cells = (
        node.name,
        Cell("Not responding", tone="bad")
        if is_silent
        else Cell(state.capitalize(), tone=_TONES.get(state, "waiting")),
        Cell(f"{len(node.allocated_gpus)}/{len(node.gpus)}", f"/?q={node.name}:", remark=types) if node.gpus else "",
        f"{node.allocated_cpus}/{node.cpus}",
        f"{node.allocated_memory_mb / 1024:.0f}/{node.memory_mb / 1024:.0f} GB",
        f"{view.user}@{host_and_port(node)[0].strip('[]')}",
        "; ".join(dict.fromkeys(filter(None, (note_on(node), *node.troubles)))),
    )
    action = "Resume" if node.drain or node.down else "Drain"
    return Row(node.name, cells, [action] if view.role >= OPERATOR else [])
