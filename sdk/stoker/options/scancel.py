"""The options of scancel."""

from dataclasses import dataclass, field

from stoker.options import Command, Option, no_effect, refused, store, switch
from stoker.options.queries import CLUSTERS, NO_FEDERATION, filter_values
from stoker.states import parse_states
from stoker.units import parse_signal


@dataclass
class Settings:
    users: list[str] = field(default_factory=list)
    mine: bool = False
    names: list[str] = field(default_factory=list)
    partitions: list[str] = field(default_factory=list)
    accounts: list[str] = field(default_factory=list)
    qos: list[str] = field(default_factory=list)
    reservations: list[str] = field(default_factory=list)
    wckeys: list[str] = field(default_factory=list)
    # A host list, or the path of a file that holds one.
    nodes: str | None = None
    states: frozenset[str] = frozenset()
    clusters: list[str] = field(default_factory=list)

    signal: int | None = None
    batch: bool = False
    full: bool = False
    interactive: bool = False
    quiet: bool = False
    verbose: bool = False


SCANCEL = Command(
    "scancel",
    "Cancel or signal jobs, array tasks and steps. A job must match every filter given.",
    "[JOB[_TASKS][.STEP]...]",
    Settings,
    [
        Option("-u --user=NAME", "Only this user's jobs", store("users", filter_values), "SCANCEL_USER"),
        Option("--me", "Only your own jobs", switch("mine")),
        Option(
            "-n --name --jobname=NAME", "Only jobs with this name", store("names", lambda name: [name]), "SCANCEL_NAME"
        ),
        Option(
            "-p --partition=NAME",
            "Only jobs in this partition",
            store("partitions", filter_values),
            "SCANCEL_PARTITION",
        ),
        Option("-A --account=NAME", "Only jobs of this account", store("accounts", filter_values), "SCANCEL_ACCOUNT"),
        Option("-q --qos=NAME", "Only jobs with this QOS", store("qos", filter_values), "SCANCEL_QOS"),
        Option("-R --reservation=NAME", "Only jobs in this reservation", store("reservations", filter_values)),
        Option("--wckey=KEY", "Only jobs with this key", store("wckeys", filter_values), "SCANCEL_WCKEY"),
        Option("-w --nodelist=HOSTS", "Only jobs on these nodes, or those in this file (with a /)", store("nodes")),
        Option(
            "-t --state=STATE",
            "Only jobs in this state",
            store("states", parse_states),
            "SCANCEL_STATE",
            complaint="",
            choices=["PENDING", "RUNNING", "SUSPENDED"],
        ),
        Option("-s --signal=SIGNAL", "Send this signal to the steps", store("signal", parse_signal), complaint=""),
        Option("-b --batch", "Signal only the batch script", switch("batch"), "SCANCEL_BATCH"),
        Option("-f --full", "Signal the batch script and the steps", switch("full"), "SCANCEL_FULL"),
        Option("-i --interactive", "Ask about each job first", switch("interactive"), "SCANCEL_INTERACTIVE"),
        Option("-Q --quiet", "Say nothing of jobs that have already ended", switch("quiet")),
        Option("-v --verbose", "Name each job, and those that have ended", switch("verbose"), "SCANCEL_VERBOSE"),
        CLUSTERS,
        no_effect("--ctld", "Signals always go through the controller"),
        no_effect("-H --hurry", "There are no burst buffers"),
        no_effect("-c --cron", "There is no scrontab"),
        refused("--sibling=CLUSTER", NO_FEDERATION),
    ],
)
