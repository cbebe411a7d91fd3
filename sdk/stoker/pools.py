"""What the command, the console and the controller all know of pools."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from stoker.errors import StokerError
from stoker.layout import Layout
from stoker.spelling import quoted
from stoker.why.words import length
from stoker_protos.pools_pb2 import NodePool, PoolMachine, PoolSpec

# The provider whose nodes are played by the controller's own machine.
LOCAL = "local"
DEFAULT_IDLE, DEFAULT_START_TIMEOUT = "10m", "15m"
MAX_SCRIPT_BYTES = 64 * 1024
# How the refusal of a deletion begins, if confirming it would do.
IN_USE = "Partition is in use"
STATES = ("idle", "running", "preparing", "leaving", "unusable")

_LARGEST_COUNT = 2**32 - 1
# A provider that goes on failing is tried again within this time.
_RECENT_SECONDS = 600


def local_pool_folder(layout: Layout, pool: str) -> Path:
    """It has a folder for each machine. Users pass through it to their jobs, so it is not among the private ones."""
    return layout.root / "local-pools" / pool


def local_machines(layout: Layout, pool: str = "*") -> list[Path]:
    folders = local_pool_folder(layout, pool)
    return sorted(path for path in folders.parent.glob(f"{folders.name}/*") if path.is_dir())


def bounds(size: int | None, least: int | None, most: int | None) -> tuple[int | None, int | None]:
    """The minimum and the maximum, from a fixed size or from those."""
    if size is not None and (least, most) != (None, None):
        raise StokerError("a pool has a fixed size, or a minimum and a maximum, and not both")
    if not all(0 <= count <= _LARGEST_COUNT for count in (size, least, most) if count is not None):
        raise StokerError("a number of nodes must be 0 or more, and of a size that a pool can have")
    return (least, most) if size is None else (size, size)


def parse_options(pairs: Iterable[str]) -> dict[str, str]:
    options: dict[str, str] = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not key or not equals or key in options:
            raise StokerError(f"write each of the provider's options once, as KEY=VALUE, and not {quoted(key)}")
        options[key] = value
    return options


def parse_keys(text: str) -> list[str]:
    """From a .pub file, or several of them in a row."""
    if "PRIVATE KEY" in text:
        raise StokerError("that is a private key, which must stay with you: give the .pub file beside it")
    lines = (" ".join(line.split()) for line in text.splitlines())
    return [line for line in lines if line and not line.startswith("#")]


def state_of(pool: NodePool) -> str:
    return "deleting" if pool.deleting else "resizing" if pool.resizing else "steady"


def warning_of(pool: NodePool) -> str:
    """What a list of pools must not hide, since one whose provider fails is `steady` too."""
    # In a listing, that is the controller's time.
    is_recent = pool.billed_at - pool.trouble_at < _RECENT_SECONDS
    if pool.trouble and (pool.failed_starts or is_recent):
        return pool.trouble
    return pool.hindrance


def machine_state(machine: PoolMachine) -> str:
    return PoolMachine.State.Name(machine.state).lower()


def counts_of(pool: NodePool) -> dict[str, int]:
    counts = Counter(map(machine_state, pool.machines))
    return {state: counts[state] for state in STATES}


def size_of(spec: PoolSpec) -> str:
    return str(spec.max_nodes) if spec.min_nodes == spec.max_nodes else f"{spec.min_nodes} to {spec.max_nodes}"


def spending_of(pool: NodePool, currency: str) -> str:
    if not pool.hourly_price and not pool.spent:
        return "no price is set"
    cap = f" of {pool.spec.spending_cap:.2f}" if pool.spec.spending_cap else ""
    spent = f"{pool.spent:.2f}{cap} {currency}".rstrip()
    return f"{spent} this month, at {pool.hourly_price:.2f} an hour for each node"


def facts_of(pool: NodePool, currency: str) -> dict[str, str]:
    """Labels and values, of which some are empty."""
    spec = pool.spec
    is_elastic = spec.min_nodes < spec.max_nodes
    return {
        "State": state_of(pool),
        "Size": size_of(spec) + (f"; a node goes once idle for {length(spec.idle_seconds)}" if is_elastic else ""),
        "Nodes": ", ".join(f"{count} {state}" for state, count in counts_of(pool).items()),
        "Provider": spec.provider,
        "Options": " ".join(f"{key}={value}" for key, value in sorted(spec.options.items())),
        "Machine type": spec.machine,
        "Volumes": " ".join(volumes_of(spec)),
        "Set-up script": f"{len(spec.setup_script)} bytes" if spec.setup_script else "",
        "SSH keys": ", ".join(key.split(" ", 2)[-1][-40:] for key in spec.ssh_keys),
        "Spending": spending_of(pool, currency),
        "Held back": pool.hindrance,
    }


def volumes_of(spec: PoolSpec) -> list[str]:
    return [f"{v.source}:{v.target.decode(errors='replace')}{':ro' * v.read_only}" for v in spec.volumes]
