"""`stoker pool`."""

import codecs
import sys
import time
from pathlib import Path
from typing import Annotated

import typer

from stoker import hostlist, pools
from stoker.errors import StokerError
from stoker.text import decode, legible
from stoker.times import parse_period
from stoker.volumes import parse_volume
from stoker.why.words import length
from stoker_cli.admin.administering import administer
from stoker_cli.admin.folders import ClusterOption
from stoker_cli.admin.listings import AsJson, print_json, print_table
from stoker_cli.admin.messages import note, say
from stoker_protos.pools_pb2 import NodePool, PoolChange, PoolSpec

Name = Annotated[str, typer.Argument(metavar="NAME", parser=legible, help="The pool, which is also a partition.")]
Size = Annotated[int | None, typer.Option(metavar="N", help="A fixed number of nodes.")]
Least = Annotated[int | None, typer.Option("--min", metavar="N", help="The fewest nodes.")]
Most = Annotated[int | None, typer.Option("--max", metavar="N", help="The most nodes.")]
_IDLE = typer.Option(metavar="TIME", help="Remove a node that has been idle for so long, as in 90s or 1h.")
_CAP = typer.Option(metavar="AMOUNT", help="The most to spend in a calendar month; 0 is no cap.")

pool = typer.Typer(help="Partitions whose machines start and stop as they are needed.", no_args_is_help=True)


@pool.command()
def create(
    name: Name,
    provider: Annotated[str, typer.Option(metavar="KIND", parser=legible, help="local, ssh or command.")],
    size: Size = None,
    least: Least = None,
    most: Most = None,
    idle: Annotated[str, _IDLE] = pools.DEFAULT_IDLE,
    machine: Annotated[str, typer.Option(metavar="TYPE", help="What each node has; see `stoker machines`.")] = "",
    volume: Annotated[
        list[str] | None, typer.Option(metavar="SOURCE:/PATH[:ro]", help="Mounted for each job; may be repeated.")
    ] = None,
    setup: Annotated[Path | None, typer.Option(metavar="FILE", help="A script that each new machine runs.")] = None,
    ssh_key: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="An admin's public key; may be repeated.")
    ] = None,
    option: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="A setting of the provider's; may be repeated.")
    ] = None,
    nodes: Annotated[str, typer.Option(metavar="HOSTLIST", help="Its nodes' names. Default: NAME-1, NAME-2 ...")] = "",
    price: Annotated[float, typer.Option(metavar="AMOUNT", help="Of one machine for an hour.")] = 0,
    spending_cap: Annotated[float, _CAP] = 0,
    start_timeout: Annotated[
        str, typer.Option(metavar="TIME", help="Give up on a machine that has not joined by then.")
    ] = pools.DEFAULT_START_TIMEOUT,
    owner: Annotated[str, typer.Option(metavar="USER", help="For nodes without root: the one user they run.")] = "",
    trusted: Annotated[bool, typer.Option("--trusted", help="Its nodes may run root's jobs, and make admins.")] = False,
    directory: ClusterOption = None,
) -> None:
    """Create a pool. It takes an admin."""
    least, most = pools.bounds(size, least, most)
    if most is None:
        raise StokerError("say how large the pool is: --size N, or --max N and perhaps --min N")
    spec = PoolSpec(
        name=name,
        provider=provider,
        options=pools.parse_options(map(legible, option or ())),
        setup_script=_read_text(setup) if setup else b"",
        ssh_keys=[key for path in ssh_key or () for key in _read_keys(path)],
        machine=legible(machine),
        volumes=map(parse_volume, map(legible, volume or ())),
        node_names=hostlist.expand(legible(nodes)) if nodes else (),
        owner=legible(owner),
        trusted=trusted,
        min_nodes=least or 0,
        max_nodes=most,
        idle_seconds=parse_period(idle),
        start_seconds=parse_period(start_timeout),
        hourly_price=price,
        spending_cap=spending_cap,
    )
    _change(directory, PoolChange(create=spec))
    say(f"Created pool {name}, of size {pools.size_of(spec)}. Jobs ask for it with --partition={name}.")


@pool.command("list")
def list_pools(as_json: AsJson = False, directory: ClusterOption = None) -> None:
    """List the pools, and how many nodes each has in each state."""
    found = administer(directory, lambda cluster: cluster.list_pools())
    if as_json:
        print_json([_document(each, found.currency) for each in found.pools])
    elif found.pools:
        print_table(("POOL", "PROVIDER", "STATE", "SIZE", *map(str.upper, pools.STATES)), map(_row, found.pools))
        for each in filter(pools.warning_of, found.pools):
            note(f"pool {each.spec.name}: {pools.warning_of(each)}")
    else:
        note("there are no pools; an admin makes one with `stoker pool create`")


@pool.command()
def show(name: Name, as_json: AsJson = False, directory: ClusterOption = None) -> None:
    """Show a pool's state, nodes, spending and last trouble."""
    if not name:
        raise StokerError("name a pool; `stoker pool list` has them all")
    found = administer(directory, lambda cluster: cluster.list_pools(name))
    (shown,) = found.pools
    if as_json:
        print_json(_document(shown, found.currency))
        return
    facts = {"Pool": name, **pools.facts_of(shown, found.currency)}
    if shown.trouble:
        facts["Last trouble"] = f"{shown.trouble} ({length(max(1, time.time() - shown.trouble_at))} ago)"
    print_table(("", ""), ((label, text) for label, text in facts.items() if text))
    if shown.machines:
        print()
        machines = sorted(shown.machines, key=lambda machine: hostlist.sort_key(machine.node))
        print_table(
            ("NODE", "STATE", "NOTE"), ((each.node, pools.machine_state(each), each.reason) for each in machines)
        )


@pool.command()
def resize(
    name: Name,
    size: Size = None,
    least: Least = None,
    most: Most = None,
    idle: Annotated[str | None, _IDLE] = None,
    spending_cap: Annotated[float | None, _CAP] = None,
    directory: ClusterOption = None,
) -> None:
    """Change a pool's size, idle time or cap. A node that is one too many goes when its jobs have ended."""
    if all(given is None for given in (size, least, most, idle, spending_cap)):
        raise StokerError("say what to change: --size, --min, --max, --idle or --spending-cap")
    least, most = pools.bounds(size, least, most)
    seconds = None if idle is None else parse_period(idle)
    change = PoolChange.Resize(
        name=name, min_nodes=least, max_nodes=most, idle_seconds=seconds, spending_cap=spending_cap
    )
    _change(directory, PoolChange(resize=change))
    (resized,) = administer(directory, lambda cluster: cluster.list_pools(name)).pools
    say(f"Pool {name} is now of size {pools.size_of(resized.spec)}.")


@pool.command()
def delete(
    name: Name,
    yes: Annotated[bool, typer.Option("--yes", "-y", "--force", help="Cancel its jobs without asking.")] = False,
    abandon: Annotated[
        bool, typer.Option("--abandon", help="Forget it now, though its provider may still have machines.")
    ] = False,
    directory: ClusterOption = None,
) -> None:
    """Delete a pool and its machines."""
    deletion = PoolChange.Delete(name=name, confirmed=yes, abandon=abandon)
    try:
        _change(directory, PoolChange(delete=deletion))
    except StokerError as refusal:
        if not str(refusal).startswith(pools.IN_USE):
            raise
        if not sys.stdin.isatty():
            raise StokerError(f"{refusal}; confirm with --yes") from None
        deletion.confirmed = typer.confirm(f"{refusal}. Delete it?", abort=True, err=True)
        _change(directory, PoolChange(delete=deletion))
    if abandon:
        say(f"Pool {name} is forgotten. See for yourself that its provider has no machine left.")
    else:
        say(f"Pool {name} is being deleted, and is listed until its provider has no machine left.")


def _change(directory: Path | None, change: PoolChange) -> None:
    administer(directory, lambda cluster: cluster.change_pool(change))


def _read_text(path: Path) -> bytes:
    """Whichever editor has saved it."""
    with path.open("rb") as file:
        content = file.read(pools.MAX_SCRIPT_BYTES + 1)
    if len(content) > pools.MAX_SCRIPT_BYTES:
        raise StokerError(f"{path} has more than {pools.MAX_SCRIPT_BYTES} bytes")
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        content = content.decode("utf-16", errors="replace").encode()
    if b"\0" in content or not content.strip():
        raise StokerError(f"{path} is empty, or is not text")
    return b"\n".join(content.removeprefix(codecs.BOM_UTF8).splitlines()) + b"\n"


def _read_keys(path: Path) -> list[str]:
    if not (keys := pools.parse_keys(decode(_read_text(path)))):
        raise StokerError(f"{path} holds no SSH key")
    return list(map(legible, keys))


def _row(shown: NodePool) -> list[str]:
    spec, counts = shown.spec, pools.counts_of(shown).values()
    return [spec.name, spec.provider, pools.state_of(shown), pools.size_of(spec), *map(str, counts)]


def _document(shown: NodePool, currency: str) -> dict[str, object]:
    spec = shown.spec
    return {
        "name": spec.name,
        "state": pools.state_of(shown),
        "counts": pools.counts_of(shown),
        "nodes": [{"name": m.node, "state": pools.machine_state(m), "note": m.reason} for m in shown.machines],
        "min": spec.min_nodes,
        "max": spec.max_nodes,
        "idle_seconds": spec.idle_seconds,
        "start_timeout_seconds": spec.start_seconds,
        "provider": spec.provider,
        "options": dict(sorted(spec.options.items())),
        "machine": spec.machine,
        "volumes": pools.volumes_of(spec),
        "setup": spec.setup_script.decode(errors="replace"),
        "ssh_keys": list(spec.ssh_keys),
        "hourly_price": shown.hourly_price,
        "spent": shown.spent,
        "spending_cap": spec.spending_cap,
        "currency": currency,
        "held_back": shown.hindrance,
        "trouble": shown.trouble,
        "trouble_at": shown.trouble_at or None,
    }
