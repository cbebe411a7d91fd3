"""The options of sacct."""

from dataclasses import dataclass, field

from stoker import hostlist, selectors
from stoker.errors import StokerError
from stoker.options import Command, Option, comma_list, extend, no_effect, one_of, refused, store, switch
from stoker.options.ledger import LEDGER, LedgerSettings
from stoker.options.queries import JSON, ONE_CLUSTER, VERBOSE
from stoker.spelling import quoted
from stoker.states import STATE_CODES, parse_states
from stoker.times import parse_minutes
from stoker.units import parse_count
from stoker_protos.controller_pb2 import JobSelector

_BRIEF = "JobID,State,ExitCode"
_LONG = (
    "JobID,JobIDRaw,JobName,Partition,MaxVMSize,MaxVMSizeNode,MaxVMSizeTask,AveVMSize,MaxRSS,MaxRSSNode,MaxRSSTask,"
    "AveRSS,MaxPages,MaxPagesNode,MaxPagesTask,AvePages,MinCPU,MinCPUNode,MinCPUTask,AveCPU,NTasks,AllocCPUS,Elapsed,"
    "State,ExitCode,AveCPUFreq,ReqCPUFreqMin,ReqCPUFreqMax,ReqCPUFreqGov,ReqMem,ConsumedEnergy,MaxDiskRead,"
    "MaxDiskReadNode,MaxDiskReadTask,AveDiskRead,MaxDiskWrite,MaxDiskWriteNode,MaxDiskWriteTask,AveDiskWrite,ReqTRES,"
    "AllocTRES,TRESUsageInAve,TRESUsageInMax,TRESUsageInMaxNode,TRESUsageInMaxTask,TRESUsageInMin,TRESUsageInMinNode,"
    "TRESUsageInMinTask,TRESUsageInTot,TRESUsageOutMax,TRESUsageOutMaxNode,TRESUsageOutMaxTask,TRESUsageOutAve,"
    "TRESUsageOutTot"
)


@dataclass
class Settings(LedgerSettings):
    jobs: list[JobSelector] = field(default_factory=list)
    users: list[str] = field(default_factory=list)
    all_users: bool = False
    groups: list[str] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    partitions: list[str] = field(default_factory=list)
    accounts: list[str] = field(default_factory=list)
    qos: list[str] = field(default_factory=list)
    wckeys: list[str] = field(default_factory=list)
    reasons: list[str] = field(default_factory=list)
    features: list[str] = field(default_factory=list)
    nodes: list[str] = field(default_factory=list)
    states: frozenset[str] = frozenset()
    node_counts: range | None = None
    cpu_counts: range | None = None
    least_minutes: int | None = None
    most_minutes: int | None = None
    # As typed, since reading them takes the time and the caller's zone.
    since: str = ""
    until: str = ""
    clusters: list[str] = field(default_factory=list)

    steps: bool = True
    earlier_attempts: bool = False
    each_task: bool = False
    truncate: bool = False
    expand_patterns: bool = False
    scripts: bool = False
    json: bool = False


def _counts(text: str) -> range:
    least, dash, most = text.partition("-")
    if not (counts := range(parse_count(least), parse_count(most if dash else least) + 1)):
        raise StokerError(f"{quoted(text)} ends before it begins; write it as in 2 or 2-8")
    return counts


def _add_states(settings: Settings, text: str) -> None:
    settings.states |= parse_states(text)


SACCT = Command(
    "sacct",
    "Show jobs and steps, past and present. With neither -j nor -S, those of today.",
    "",
    Settings,
    [
        Option("-j --jobs=IDS", "Only these jobs, array tasks or steps", extend("jobs", selectors.parse), complaint=""),
        Option("-u --user --uid=LIST", "Only these users' jobs", extend("users", comma_list)),
        Option("-a --allusers", "Every user's jobs, as an admin sees by default", switch("all_users")),
        Option("-g --group --gid=LIST", "Only these groups' jobs", extend("groups", comma_list)),
        Option("--name=LIST", "Only jobs with these names", extend("names", comma_list)),
        Option("-r --partition=LIST", "Only jobs in these partitions", extend("partitions", comma_list)),
        Option("-A --accounts=LIST", "Only jobs of these accounts", extend("accounts", comma_list)),
        Option("-q --qos=LIST", "Only jobs with these QOS names", extend("qos", comma_list)),
        Option("-W --wckeys=LIST", "Only jobs with these keys", extend("wckeys", comma_list)),
        Option("-R --reason=LIST", "Only jobs with these reasons", extend("reasons", comma_list)),
        Option("-C --constraints=LIST", "Only jobs that named all these features", extend("features", comma_list)),
        Option("-N --nodelist=HOSTS", "Only jobs that ran on these nodes", extend("nodes", hostlist.expand)),
        Option("-i --nnodes=MIN[-MAX]", "Only jobs that ran on so many nodes", store("node_counts", _counts)),
        Option("-I --ncpus=MIN[-MAX]", "Only jobs that ran on so many CPUs", store("cpu_counts", _counts)),
        Option("-k --timelimit-min=TIME", "Only jobs with this time limit", store("least_minutes", parse_minutes)),
        Option("-K --timelimit-max=TIME", "With -k, or any limit up to this", store("most_minutes", parse_minutes)),
        Option(
            "-s --state=LIST",
            "Only jobs that were in these states between -S and -E, or are now",
            _add_states,
            complaint="",
            choices=list(STATE_CODES),
        ),
        Option("-S --starttime=TIME", "Leave out jobs that ended before this", store("since")),
        Option("-E --endtime=TIME", "Leave out jobs that came after this", store("until")),
        Option("-T --truncate", "Cut start and end times to -S and -E", switch("truncate")),
        Option("-X --allocations", "Leave out the steps", switch("steps", False)),
        Option("-D --duplicates", "Show the earlier runs of requeued jobs too", switch("earlier_attempts")),
        Option("--array", "Give each waiting array task a line", switch("each_task")),
        Option("-b --brief", f"Show {_BRIEF}", extend("fields", lambda _: comma_list(_BRIEF))),
        Option("-l --long", "Show many fields", extend("fields", lambda _: comma_list(_LONG))),
        *LEDGER,
        Option("--delimiter=TEXT", "Separate the fields of -p and -P with this", store("delimiter")),
        Option("--units=UNIT", "Show memory in K, M, G, T or P", store("unit", one_of(*"KMGTP")), choices=[*"KMGTP"]),
        Option("--expand-patterns", "Fill in the % patterns of StdOut, StdErr and StdIn", switch("expand_patterns")),
        Option("-B --batch-script", "Print the scripts of the jobs in -j", switch("scripts")),
        *JSON,
        *ONE_CLUSTER,
        no_effect("-L --allclusters", "There is one cluster"),
        no_effect("-c --completion", "There is one record of jobs"),
        no_effect("--use-local-uid", "The id shown is that of the machine where the job was submitted"),
        no_effect("--whole-hetjob[=yes|no]", "There are no heterogeneous jobs"),
        VERBOSE,
        refused("--env-vars", "A job's environment goes only to its nodes; `stoker shell JOB -- env` prints it"),
        refused("-f --file=PATH", "Jobs are read from the controller, never from a file"),
        refused("-F --flags=LIST", "Which scheduler pass started a job is not recorded"),
        refused("-x --associations=LIST", "Associations have no ids; use --user and --accounts"),
    ],
)
