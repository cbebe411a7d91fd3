"""The dialogs that create and resize a pool."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeVar

from nicegui import ui

from stoker import hostlist, pools
from stoker.errors import StokerError
from stoker.spelling import quoted
from stoker.text import encode, legible
from stoker.times import format_clock, parse_period
from stoker.volumes import parse_volume
from stoker_protos.pools_pb2 import NodePool, PoolChange, PoolSpec
from stoker_web import widgets
from stoker_web.view import View

Number = TypeVar("Number", int, float)


class _Field(NamedTuple):
    label: str
    value: str = ""
    lines: int = 0


_SIZE = {
    "min": _Field("Fewest nodes", "0"),
    "max": _Field("Most nodes", "2"),
    "idle": _Field("Remove when idle for", pools.DEFAULT_IDLE),
    "cap": _Field("Spending cap for a month"),
}
_MORE = {
    "machine": _Field("Machine type"),
    "price": _Field("Price of a machine for an hour"),
    "nodes": _Field("Node names, as in gpu[1-4]"),
    "start": _Field("Time to start and join", pools.DEFAULT_START_TIMEOUT),
    "owner": _Field("Only user, for nodes without root"),
    "options": _Field("Provider's options, one KEY=VALUE a line", lines=1),
    "volumes": _Field("Volumes, one SOURCE:/PATH a line", lines=1),
    "keys": _Field("Admins' public SSH keys", lines=1),
    "setup": _Field("Set-up script", lines=2),
}


async def create(view: View) -> None:
    def draw() -> Callable[[], PoolChange]:
        with ui.grid(columns=2):
            name = widgets.field("Name").props("autofocus")
            provider = widgets.choice("Provider", {kind: kind for kind in ("local", "ssh", "command")}, "local")
        typed = _fields(_SIZE | _MORE)
        trusted = ui.checkbox("Its nodes may run root's jobs, and make admins")
        return lambda: PoolChange(
            create=_spec(legible(name.value or "").strip(), provider.value, typed(), trusted.value)
        )

    await _ask(view, "Create a pool", "Create", draw)


async def resize(view: View, pool: NodePool) -> None:
    spec = pool.spec
    now = (spec.min_nodes, spec.max_nodes, format_clock(spec.idle_seconds), spec.spending_cap or "")

    def draw() -> Callable[[], PoolChange]:
        widgets.text("p", "A node that is one too many goes when its jobs have ended.")
        typed = _fields({key: _SIZE[key]._replace(value=str(value)) for key, value in zip(_SIZE, now, strict=True)})
        return lambda: PoolChange(resize=_resize(spec.name, typed()))

    await _ask(view, f"Resize {spec.name}", "Resize", draw)


async def _ask(view: View, title: str, action: str, draw: Callable[[], Callable[[], PoolChange]]) -> None:
    """It stays open, with what was typed, until the controller has taken the change."""

    async def submit() -> None:
        try:
            await view.cluster.change_pool(read())
        except StokerError as error:
            refusal.show(str(error))
        else:
            dialog.submit(True)

    with ui.context.client.layout, ui.dialog() as dialog, ui.element("div").classes("card dialog"):
        widgets.text("h2", title)
        read = draw()
        refusal = widgets.Panel[str](lambda cause: widgets.remark(cause, "bad"))
        with widgets.row():
            widgets.button("Go back", dialog.close)
            widgets.button(action, submit, kind="primary")
    await dialog
    dialog.delete()


def _fields(fields: Mapping[str, _Field]) -> Callable[[], dict[str, str]]:
    with ui.grid(columns=2):
        inputs = {key: widgets.field(each.label, each.value) for key, each in fields.items() if not each.lines}
    inputs |= {key: widgets.field(each.label, lines=each.lines) for key, each in fields.items() if each.lines}
    return lambda: {key: (each.value or "").strip() for key, each in inputs.items()}


def _resize(name: str, typed: Mapping[str, str]) -> PoolChange.Resize:
    least, most = pools.bounds(None, _number(int, typed["min"]), _number(int, typed["max"]))
    idle, cap = parse_period(typed["idle"]), _number(float, typed["cap"])
    return PoolChange.Resize(name=name, min_nodes=least, max_nodes=most, idle_seconds=idle, spending_cap=cap)


def _spec(name: str, provider: str, typed: Mapping[str, str], trusted: bool) -> PoolSpec:
    size = _resize(name, typed)
    return PoolSpec(
        name=name,
        provider=provider,
        options=pools.parse_options(_lines(typed["options"])),
        setup_script=encode(f"{typed['setup']}\n") if typed["setup"] else b"",
        ssh_keys=map(legible, pools.parse_keys(typed["keys"])),
        machine=legible(typed["machine"]),
        volumes=map(parse_volume, _lines(typed["volumes"])),
        node_names=hostlist.expand(legible(typed["nodes"])) if typed["nodes"] else (),
        owner=legible(typed["owner"]),
        trusted=trusted,
        min_nodes=size.min_nodes,
        max_nodes=size.max_nodes,
        idle_seconds=size.idle_seconds,
        start_seconds=parse_period(typed["start"]),
        hourly_price=_number(float, typed["price"]),
        spending_cap=size.spending_cap,
    )


def _lines(text: str) -> list[str]:
    return [legible(line.strip()) for line in text.splitlines() if line.strip()]


def _number(kind: type[Number], text: str) -> Number:
    try:
        return kind(text or 0)
    except ValueError:
        raise StokerError(f"{quoted(text)} is not a {'whole ' * (kind is int)}number") from None
