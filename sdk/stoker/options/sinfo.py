"""The options of sinfo."""

from dataclasses import dataclass, field

from stoker import hostlist
from stoker.options import Command, Option, comma_list, no_effect, store, switch
from stoker.options.queries import ITERATE, JSON, NO_HIDDEN_PARTITIONS, ONE_CLUSTER, VERBOSE


@dataclass
class Settings:
    partitions: list[str] = field(default_factory=list)
    nodes: list[str] = field(default_factory=list)
    states: str = ""
    # True for --responding, False for --dead.
    responding: bool | None = None
    clusters: list[str] = field(default_factory=list)

    letters: str = ""
    fields: str = ""
    sort: str = ""
    long: bool = False
    each_node: bool = False
    summary: bool = False
    reasons: bool = False
    reservations: bool = False
    exact: bool = False
    header: bool = True
    json: bool = False
    interval: int = 0
    # Whose fields to list in place of any node: "letters" or "fields".
    list_format: str = ""


SINFO = Command(
    "sinfo",
    "Show partitions and nodes.",
    "",
    Settings,
    [
        Option("-p --partition=LIST", "Only these partitions", store("partitions", comma_list), "SINFO_PARTITION"),
        Option("-n --nodes=HOSTS", "Only these nodes", store("nodes", hostlist.expand)),
        Option("-t --states=LIST", "Only nodes in these states; & means and, ~ means not", store("states")),
        Option("-r --responding", "Only nodes that respond", switch("responding")),
        Option("-d --dead", "Only nodes that do not respond", switch("responding", False)),
        Option("-o --format=FORMAT", "Columns by letter, as in '%P %.6D %N' (else SINFO_FORMAT)", store("letters")),
        Option("-O --Format=FIELDS", "Columns by name, as in NodeList,GresUsed:30", store("fields")),
        Option("--helpformat", "List the letters of --format", switch("list_format", "letters")),
        Option("--helpFormat", "List the names of --Format", switch("list_format", "fields")),
        Option("-S --sort=KEYS", "Sort by these fields, as in #P,-m", store("sort"), "SINFO_SORT"),
        Option("-l --long", "Show more columns", switch("long")),
        Option("-N --Node", "Give a node a line in each of its partitions", switch("each_node")),
        Option("-s --summarize", "Give each partition one line", switch("summary")),
        Option("-R --list-reasons", "Show why nodes are down or drained", switch("reasons")),
        Option("-T --reservation", "Show reservations", switch("reservations")),
        Option("-e --exact", "Join nodes in a line only if every figure in it agrees", switch("exact")),
        Option("-h --noheader", "Print no header", switch("header", False)),
        ITERATE,
        *JSON,
        *ONE_CLUSTER,
        no_effect("--noconvert", "Memory is always shown in megabytes"),
        no_effect("-a --all", NO_HIDDEN_PARTITIONS),
        no_effect("--hide", NO_HIDDEN_PARTITIONS),
        no_effect("-F --future", "No node is in the FUTURE state"),
        VERBOSE,
    ],
)
