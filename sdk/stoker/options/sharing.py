"""The options of sacctmgr, sshare and sprio."""

from dataclasses import dataclass, field

from stoker import selectors
from stoker.options import Command, Option, comma_list, extend, no_effect, refused, store, switch
from stoker.options.ledger import LEDGER, LedgerSettings
from stoker.options.queries import CLUSTERS, NO_FEDERATION, ONE_CLUSTER, VERBOSE, filter_values
from stoker_protos.controller_pb2 import JobSelector


def _ledger(*names: str) -> list[Option]:
    return [option for option in LEDGER if not set(names).isdisjoint(option.names)]


@dataclass
class ManagerSettings(LedgerSettings):
    immediate: bool = False
    quiet: bool = False
    read_only: bool = False
    with_associations: bool = False
    json: bool = False


@dataclass
class ShareSettings(LedgerSettings):
    clusters: list[str] = field(default_factory=list)
    accounts: list[str] = field(default_factory=list)
    users: list[str] = field(default_factory=list)
    all_users: bool = False
    only_users: bool = False
    long: bool = False
    json: bool = False


@dataclass
class PrioritySettings:
    clusters: list[str] = field(default_factory=list)
    jobs: list[JobSelector] = field(default_factory=list)
    users: list[str] = field(default_factory=list)
    partitions: list[str] = field(default_factory=list)
    format: str = ""
    sort: str = "i"
    header: bool = True
    long: bool = False
    normalized: bool = False
    weights: bool = False
    json: bool = False


_JSON = Option("--json[=VERSION]", "Print the rows as a JSON list, with the columns as keys", switch("json"))

SACCTMGR = Command(
    "sacctmgr",
    "Show and change accounts, their users and QOS.",
    "[add|modify|delete|show account|user|association|qos [NAME...] [KEY=VALUE...] | dump | load FILE]",
    ManagerSettings,
    [
        Option("-i --immediate", "Commit without asking", switch("immediate")),
        Option("-Q --quiet", "Do not say what is changed", switch("quiet")),
        Option("-r --readonly", "Refuse every change", switch("read_only")),
        Option("-s --associations", "Show accounts and users with their associations", switch("with_associations")),
        *_ledger("-n", "-p", "-P"),
        _JSON,
        VERBOSE,
    ],
    epilogue="With no command, it reads one from each line of its input.",
)
SSHARE = Command(
    "sshare",
    "Show the shares of accounts and users, and what they have used.",
    "",
    ShareSettings,
    [
        Option("-A --accounts=LIST", "Only these accounts", extend("accounts", filter_values)),
        Option("-u --users=LIST", "These users, in place of yourself", extend("users", filter_values)),
        Option("-a --all", "Every user", switch("all_users")),
        Option("-U --Users", "Users only, without the lines of accounts", switch("only_users")),
        Option("-l --long", "More columns", switch("long")),
        *_ledger("-o", "-e", "-n", "-p", "-P"),
        Option("-h", "The same as --noheader", switch("header", False)),
        refused("-m --partition", "An association is for all partitions"),
        CLUSTERS,
        _JSON,
        VERBOSE,
    ],
)
SPRIO = Command(
    "sprio",
    "Show what the priorities of pending jobs are made of.",
    "",
    PrioritySettings,
    [
        Option("-j --jobs=IDS", "Only these jobs", extend("jobs", selectors.parse), complaint=""),
        Option("-u --user --users=LIST", "Only these users' jobs", store("users", filter_values)),
        Option("-p --partition=LIST", "Only jobs in these partitions", store("partitions", comma_list)),
        Option("-o --format=FORMAT", "The columns, as in '%.15i %.10Y %.10F'", store("format"), "SPRIO_FORMAT"),
        Option("-S --sort=KEYS", "Sort by these letters, as in -y", store("sort")),
        Option("-h --noheader", "Print no header", switch("header", False)),
        Option("-l --long", "More columns", switch("long")),
        Option("-n --norm", "Show the factors before they are weighted", switch("normalized")),
        Option("-w --weights", "Show the weights", switch("weights")),
        *ONE_CLUSTER,
        no_effect("--sibling", NO_FEDERATION),
        _JSON,
        VERBOSE,
    ],
)
