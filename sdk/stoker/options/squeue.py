"""The options of squeue."""

from dataclasses import dataclass, field

from stoker import hostlist, selectors
from stoker.options import Command, Option, no_effect, store, switch
from stoker.options.queries import (
    ITERATE,
    JSON,
    NO_FEDERATION,
    NO_HIDDEN_PARTITIONS,
    ONE_CLUSTER,
    VERBOSE,
    filter_values,
)
from stoker.states import STATE_CODES, parse_states
from stoker_protos.controller_pb2 import JobSelector


@dataclass
class Settings:
    # None unless the option was given; it may come with no ids.
    jobs: list[JobSelector] | None = None
    steps: list[JobSelector] | None = None
    users: list[str] = field(default_factory=list)
    # True for --me, False for --notme.
    mine: bool | None = None
    names: list[str] = field(default_factory=list)
    partitions: list[str] = field(default_factory=list)
    accounts: list[str] = field(default_factory=list)
    qos: list[str] = field(default_factory=list)
    reservations: list[str] = field(default_factory=list)
    licenses: list[str] = field(default_factory=list)
    nodes: list[str] = field(default_factory=list)
    states: frozenset[str] = frozenset()
    clusters: list[str] = field(default_factory=list)

    letters: str = ""
    fields: str = ""
    sort: str = ""
    long: bool = False
    start: bool = False
    only_state: bool = False
    header: bool = True
    each_task: bool = False
    each_partition: bool = False
    expand_patterns: bool = False
    unit: str = ""
    json: bool = False
    interval: int = 0
    # Whose fields to list in place of any job: "letters" or "fields".
    list_format: str = ""


SQUEUE = Command(
    "squeue",
    "Show the jobs that wait or run.",
    "",
    Settings,
    [
        Option("-j --jobs[=IDS]", "Only these jobs or array tasks", store("jobs", selectors.parse), complaint=""),
        Option("-s --steps[=IDS]", "Show running steps: all, or these", store("steps", selectors.parse), complaint=""),
        Option("-u --user --users=LIST", "Only these users' jobs", store("users", filter_values), "SQUEUE_USERS"),
        Option("--me", "Only your own jobs", switch("mine")),
        Option("--notme", "Only other users' jobs", switch("mine", False)),
        Option("-n --name=LIST", "Only jobs with these names", store("names", filter_values), "SQUEUE_NAMES"),
        Option(
            "-p --partition --partitions=LIST",
            "Only jobs in these partitions",
            store("partitions", filter_values),
            "SQUEUE_PARTITION",
        ),
        Option(
            "-A --account --accounts=LIST",
            "Only jobs of these accounts",
            store("accounts", filter_values),
            "SQUEUE_ACCOUNT",
        ),
        Option("-q --qos=LIST", "Only jobs with these QOS names", store("qos", filter_values), "SQUEUE_QOS"),
        Option("-R --reservation=LIST", "Only jobs in these reservations", store("reservations", filter_values)),
        Option(
            "-L --licenses=LIST",
            "Only jobs that use these licenses",
            store("licenses", filter_values),
            "SQUEUE_LICENSES",
        ),
        Option("-w --nodelist --nodes=HOSTS", "Only jobs on these nodes", store("nodes", hostlist.expand)),
        Option(
            "-t --states=LIST",
            "Only jobs in these states, or `all`; without -j, ended jobs are those of the last 5 minutes",
            store("states", parse_states),
            "SQUEUE_STATES",
            complaint="",
            choices=["all", *STATE_CODES],
        ),
        Option("-o --format=FORMAT", "Columns by letter, as in '%.10i %j %T' (else SQUEUE_FORMAT)", store("letters")),
        Option("-O --Format=FIELDS", "Columns by name, as in JobID:10,Name (else SQUEUE_FORMAT2)", store("fields")),
        Option("--helpformat", "List the letters of --format", switch("list_format", "letters")),
        Option("--helpFormat", "List the names of --Format", switch("list_format", "fields")),
        Option("-S --sort=KEYS", "Sort by these fields, as in P,-p", store("sort"), "SQUEUE_SORT"),
        Option("-l --long", "Show more columns", switch("long")),
        Option("--start", "Show when pending jobs are expected to start", switch("start")),
        Option("--only-job-state", "Show only each job's id and state", switch("only_state")),
        Option("-h --noheader", "Print no header", switch("header", False)),
        Option("-r --array", "Give each array task a line", switch("each_task"), "SQUEUE_ARRAY"),
        Option(
            "-P --priority",
            "Give a pending job a line for each of its partitions",
            switch("each_partition"),
            "SQUEUE_PRIORITY",
        ),
        Option("--expand-patterns", "Fill in the % patterns of StdOut, StdErr and StdIn", switch("expand_patterns")),
        Option("--noconvert", "Show memory in megabytes", switch("unit", "M")),
        ITERATE,
        *JSON,
        *ONE_CLUSTER,
        no_effect("--array-unique", "Waiting tasks that differ already have a line each"),
        no_effect("-a --all", NO_HIDDEN_PARTITIONS),
        no_effect("--hide", NO_HIDDEN_PARTITIONS),
        no_effect("--sibling", NO_FEDERATION),
        VERBOSE,
    ],
)
