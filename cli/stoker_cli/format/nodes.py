"""The states of nodes in Slurm's words, and the groups of nodes that sinfo gives a line each."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from stoker.errors import StokerError
from stoker.nodes import base_state, is_busy, summary_state
from stoker.spelling import quoted
from stoker_cli.format.display import Display
from stoker_cli.format.resources import tres_counts
from stoker_protos.cluster_pb2 import Node, Partition, Reservation
from stoker_protos.job_pb2 import Totals

# In the order of Slurm's numbers for them, by which sinfo sorts.
_BASE_STATES = ("UNKNOWN", "DOWN", "IDLE", "ALLOCATED", "MIXED")
_SHORT_NAMES = {
    "allocated": "alloc",
    "completing": "comp",
    "drained": "drain",
    "draining": "drng",
    "mixed": "mix",
    "reserved": "resv",
    "unknown": "unk",
}
# Scripts list these when they filter, though no node here is ever in one.
_FOREIGN_STATES = re.compile(
    r"blocked|cloud|dynamic_\w+|fail(ing)?|future|futr|inval\w*|npc|perfctrs|planned|power(ed|ing)?_(up|down)|reboot\S*"
)


class Tally(NamedTuple):
    allocated: int
    idle: int
    other: int
    total: int


@dataclass
class NodeGroup:
    """Nodes that agree in what is shown of them. A partition in which no node matched has an empty group."""

    partition: Partition
    # The partition's place in the configuration.
    position: int
    nodes: list[Node]
    display: Display
    # Show figures that differ as "4-8" in place of "4+".
    full_ranges: bool = False

    @property
    def first(self) -> Node:
        return self.nodes[0] if self.nodes else Node()

    @property
    def node_tally(self) -> Tally:
        busy = sum(map(is_busy, self.nodes))
        other = sum(_is_out_of_service(node) and not is_busy(node) for node in self.nodes)
        return Tally(busy, len(self.nodes) - busy - other, other, len(self.nodes))

    @property
    def cpu_tally(self) -> Tally:
        total = sum(node.cpus for node in self.nodes)
        busy = sum(node.allocated_cpus for node in self.nodes)
        other = sum(max(0, node.cpus - node.allocated_cpus) for node in self.nodes if _is_out_of_service(node))
        return Tally(busy, max(0, total - busy - other), other, total)

    def extremes(self, figure: Callable[[Node], float]) -> tuple[float, float]:
        figures = [figure(node) for node in self.nodes] or [0]
        return min(figures), max(figures)


def state_flags(node: Node) -> list[str]:
    """The base state and then each flag, as scontrol has them."""
    flags = {
        "COMPLETING": node.completing,
        "DRAIN": node.drain,
        "MAINTENANCE": node.maintenance,
        "RESERVED": bool(node.reservation),
        "NOT_RESPONDING": not node.responding,
    }
    return [base_state(node), *(flag for flag, is_set in flags.items() if is_set)]


def state_word(node: Node, *, short: bool = False) -> str:
    """As sinfo has it: one word, and a mark if the node is in maintenance ($), silent (*) or also completing (+)."""
    word = summary_state(node)
    if node.maintenance and word != "maint":
        mark = "$"
    elif not node.responding:
        mark = "*"
    else:
        mark = "+" if node.completing and word == "allocated" else ""
    return (_SHORT_NAMES.get(word, word) if short else word) + mark


def state_rank(node: Node) -> tuple[int, ...]:
    flags = node.maintenance, not node.responding, node.completing, node.drain, bool(node.reservation)
    return *flags, _BASE_STATES.index(base_state(node))


def state_filter(text: str) -> Callable[[Node], bool]:
    """From "idle,mix" (either), "idle&drain" (both) or "~down" (not)."""
    combine, words = (all, text.split("&")) if "&" in text else (any, text.split(","))
    tests = [(_state_test(word.lstrip("~!")), not word.startswith(("~", "!"))) for word in words if word]
    return lambda node: not tests or combine(test(node) == wanted for test, wanted in tests)


def hostname(node: Node) -> str:
    return node.inventory.hostname or node.name


def reason_user(node: Node) -> str:
    """Who took the node out of service; the controller goes by Slurm's name for it."""
    return node.reason_user or ("slurm" if node.reason else "")


def capacity(nodes: Sequence[Node]) -> Totals:
    return Totals(
        nodes=len(nodes),
        cpus=sum(node.cpus for node in nodes),
        memory_mb=sum(node.memory_mb for node in nodes),
        gpus=sum(len(node.gpus) for node in nodes),
    )


def configured_tres(node: Node) -> dict[str, int]:
    return tres_counts(Totals(cpus=node.cpus, memory_mb=node.memory_mb, gpus=len(node.gpus)), billed=True)


def allocated_tres(node: Node) -> dict[str, int]:
    return tres_counts(
        Totals(cpus=node.allocated_cpus, memory_mb=node.allocated_memory_mb, gpus=len(node.allocated_gpus))
    )


def reservation_state(reservation: Reservation, now: float) -> str:
    return "ACTIVE" if reservation.starts_at <= now < reservation.ends_at else "INACTIVE"


def members(names: Sequence[str], nodes: Sequence[Node]) -> list[Node]:
    wanted = set(names)
    return [node for node in nodes if node.name in wanted]


def _is_out_of_service(node: Node) -> bool:
    return node.drain or node.down


_STATE_TESTS: dict[str, Callable[[Node], bool]] = {
    "all": lambda node: True,
    "allocated": lambda node: base_state(node) in ("ALLOCATED", "MIXED"),
    "completing": lambda node: node.completing,
    "down": lambda node: node.down,
    "drain": lambda node: node.drain,
    "drained": lambda node: node.drain and not is_busy(node),
    "draining": lambda node: node.drain and is_busy(node),
    "idle": lambda node: base_state(node) == "IDLE",
    "maint": lambda node: node.maintenance,
    "mixed": lambda node: base_state(node) == "MIXED",
    "no_respond": lambda node: not node.responding,
    "reserved": lambda node: bool(node.reservation),
    "unknown": lambda node: base_state(node) == "UNKNOWN",
}
_LONG_NAMES = {short: name for name, short in _SHORT_NAMES.items()}


def _state_test(word: str) -> Callable[[Node], bool]:
    name = word.lower()
    if _FOREIGN_STATES.fullmatch(name):
        return lambda node: False
    if test := _STATE_TESTS.get(name) or _STATE_TESTS.get(_LONG_NAMES.get(name, "")):
        return test
    raise StokerError(f"Bad state string: {quoted(word)}; the states are {', '.join(_STATE_TESTS)}")
