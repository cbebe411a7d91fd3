"""The fields of sinfo, in three kinds that differ in how they join nodes into a line."""

import math
import pwd
from collections.abc import Callable

from stoker import hostlist
from stoker.nodes import host_and_port
from stoker.times import format_clock, format_duration
from stoker_cli.format.display import NULL, Display
from stoker_cli.format.nodes import (
    NodeGroup,
    hostname,
    reason_user,
    reservation_state,
    state_flags,
    state_rank,
    state_word,
)
from stoker_cli.format.resources import gres, node_gres_in_use, node_list
from stoker_cli.format.specs import Catalogue
from stoker_cli.format.table import Column, Field, Table, constant
from stoker_protos.cluster_pb2 import Node, Partition, Reservation


def _state(names: str, letter: str, header: str, text: Callable[[Node], str]) -> Field[NodeGroup]:
    return Field(names, letter, header, lambda row: text(row.first) if row.nodes else "n/a", _by_state)


def _by_state(row: NodeGroup) -> tuple[int, ...]:
    return state_rank(row.first) if row.nodes else ()


def _minutes(names: str, letter: str, header: str, minutes: Callable[[Partition], int], none: str) -> Field[NodeGroup]:
    def text(row: NodeGroup) -> str:
        return format_duration(60 * minutes(row.partition)) if minutes(row.partition) else none

    return Field(names, letter, header, text, lambda row: minutes(row.partition) or math.inf)


def _figure(names: str, letter: str, header: str, figure: Callable[[Node], float]) -> Field[NodeGroup]:
    """Something that nodes are configured with."""

    def text(row: NodeGroup) -> str:
        least, most = row.extremes(figure)
        return f"{least}{'' if least == most else f'-{most}' if row.full_ranges else '+'}"

    return Field(names, letter, header, text, lambda row: row.extremes(figure))


def _reading(names: str, letter: str, header: str, figure: Callable[[Node], float], style: str) -> Field[NodeGroup]:
    """Something that agents measure."""

    def text(row: NodeGroup) -> str:
        if not any(node.responding for node in row.nodes):
            return "N/A"
        return "-".join(dict.fromkeys(format(extreme, style) for extreme in row.extremes(figure)))

    return Field(names, letter, header, text, lambda row: row.extremes(figure))


def _with_uid(user: str) -> str:
    try:
        return f"{user}({pwd.getpwnam(user).pw_uid})"
    except KeyError:
        return user


def _slashed(counts: tuple[int, ...]) -> str:
    return "/".join(map(str, counts))


_CPUS = _figure("CPUs", "c", "CPUS", lambda node: node.cpus)

PARTITION = Field[NodeGroup](
    "Partition", "P", "PARTITION", lambda row: row.partition.name + ("*" if row.partition.is_default else "")
)
PARTITION_NAME = Field[NodeGroup]("PartitionName", "R", "PARTITION", lambda row: row.partition.name)
NODE_LIST = Field[NodeGroup](
    "NodeList",
    "N",
    "NODELIST",
    lambda row: node_list([node.name for node in row.nodes]),
    lambda row: hostlist.sort_key(row.first.name),
    long_header=True,
)

# Nodes share a line only if they agree in those of these that are shown.
DIVIDING: list[Field[NodeGroup]] = [
    PARTITION,
    PARTITION_NAME,
    Field("Available", "a", "AVAIL", lambda row: Partition.Availability.Name(row.partition.availability).lower()),
    _minutes("Time", "l", "TIMELIMIT", lambda partition: partition.max_time_minutes, "infinite"),
    _minutes("DefaultTime", "L", "DEFAULTTIME", lambda partition: partition.default_time_minutes, "n/a"),
    Field(
        "Size",
        "s",
        "JOB_SIZE",
        lambda row: f"1-{row.partition.max_nodes or 'infinite'}".removesuffix("-1"),
        lambda row: row.partition.max_nodes or math.inf,
    ),
    Field("PriorityTier Priority", "p", "PRIO_TIER", lambda row: row.partition.priority_tier),
    _state("StateCompact", "t", "STATE", lambda node: state_word(node, short=True)),
    _state("StateLong State", "T", "STATE", state_word),
    _state("StateComplete", "", "STATECOMPLETE", lambda node: "+".join(state_flags(node)).lower()),
    Field("Reason", "E", "REASON", lambda row: row.first.reason or "none"),
    Field("User", "u", "USER", lambda row: reason_user(row.first) or "Unknown"),
    Field("UserLong", "U", "USER", lambda row: _with_uid(reason_user(row.first) or "Unknown")),
    Field(
        "TimeStamp",
        "H",
        "TIMESTAMP",
        lambda row: row.display.moment(row.first.reason_at),
        lambda row: row.first.reason_at,
    ),
    Field("Reservation", "i", "RESERVATION", lambda row: row.first.reservation),
    Field("Comment", "", "COMMENT", lambda row: row.first.comment or NULL),
    Field(
        "NodeHost",
        "n",
        "HOSTNAMES",
        lambda row: hostname(row.first),
        lambda row: hostlist.sort_key(hostname(row.first)),
        long_header=True,
    ),
    Field("NodeAddr", "o", "NODE_ADDR", lambda row: host_and_port(row.first)[0], long_header=True),
    Field("Port", "", "PORT", lambda row: host_and_port(row.first)[1]),
    Field("Version", "v", "VERSION", lambda row: row.first.version or "N/A"),
    Field("Features", "f", "AVAIL_FEATURES", lambda row: ",".join(row.first.features) or NULL),
    Field("features_act", "b", "ACTIVE_FEATURES", lambda row: ",".join(row.first.active_features) or NULL),
    Field("Gres", "G", "GRES", lambda row: gres(row.first.gpus) or NULL),
    Field("GresUsed", "", "GRES_USED", lambda row: node_gres_in_use(row.first) or NULL),
    Field("AllocMem", "", "ALLOCMEM", lambda row: row.first.allocated_memory_mb),
]

# These divide nodes only under --exact, and otherwise show a range. Every CPU counts as a socket.
RANGING: list[Field[NodeGroup]] = [
    _CPUS,
    _figure("Sockets", "X", "SOCKETS", lambda node: node.cpus),
    Field("SocketCoreThread", "z", "S:C:T", lambda row: f"{_CPUS.value(row)}:1:1", _CPUS.order),
    _figure("Memory", "m", "MEMORY", lambda node: node.memory_mb),
    _figure("Weight", "w", "WEIGHT", lambda node: node.weight),
    _reading("CPUsLoad", "O", "CPU_LOAD", lambda node: node.inventory.load, ".2f"),
    _reading("FreeMem", "e", "FREE_MEM", lambda node: node.inventory.free_memory_mb, ".0f"),
]

_UNDIVIDING: list[Field[NodeGroup]] = [
    NODE_LIST,
    Field("Nodes", "D", "NODES", lambda row: len(row.nodes)),
    Field("NodeAI", "A", "NODES(A/I)", lambda row: _slashed(row.node_tally[:2]), lambda row: row.node_tally),
    Field("NodeAIOT", "F", "NODES(A/I/O/T)", lambda row: _slashed(row.node_tally), lambda row: row.node_tally),
    Field("CPUsState", "C", "CPUS(A/I/O/T)", lambda row: _slashed(row.cpu_tally), lambda row: row.cpu_tally),
    # Only --sort can spell this letter.
    Field("", "#P", "", lambda row: row.position),
    constant("AllocNodes", "S", "ALLOCNODES", "all"),
    constant("Cluster", "V", "CLUSTER", "N/A"),
    constant("Cores", "Y", "CORES", 1),
    constant("Disk", "d", "TMP_DISK", 0),
    constant("Extra", "", "EXTRA", NULL),
    constant("Groups", "g", "GROUPS", "all"),
    constant("MaxCPUsPerNode", "B", "MAX_CPUS_PER_NODE", "UNLIMITED"),
    constant("OverSubscribe", "h", "OVERSUBSCRIBE", "NO"),
    Field("PreemptMode", "M", "PREEMPT_MODE", lambda row: row.partition.preempt_mode or "OFF"),
    constant("PriorityJobFactor", "I", "PRIO_JOB_FACTOR", 1),
    constant("Root", "r", "ROOT", "no"),
    constant("Threads", "Z", "THREADS", 1),
]

NODE_FIELDS = Catalogue([*DIVIDING, *RANGING, *_UNDIVIDING])


def reservation_table(display: Display, name_width: int) -> Table[Reservation]:
    def column(header: str, width: int, value: Callable[[Reservation], str]) -> Column[Reservation]:
        return Column(Field("", "", header, value), width, right=True, suffix="  ")

    return Table(
        [
            Column(Field("", "", "RESV_NAME", lambda row: row.name), name_width, suffix="  "),
            column("STATE", 8, lambda row: reservation_state(row, display.now)),
            column("START_TIME", 19, lambda row: display.moment(row.starts_at)),
            column("END_TIME", 19, lambda row: display.moment(row.ends_at)),
            column("DURATION", 11, lambda row: format_clock(round(row.ends_at - row.starts_at))),
            Column(Field("", "", "NODELIST", lambda row: node_list(row.nodes))),
        ]
    )
