"""The options of scontrol. Its commands are words, which it reads itself."""

from dataclasses import dataclass, field

from stoker.options import Command, Option, no_effect, refused, switch
from stoker.options.queries import JSON, NO_FEDERATION, NO_HIDDEN_PARTITIONS, ONE_CLUSTER, VERBOSE

_COMMANDS = """
Commands; with none, they are read from standard input:
  show job|step [ID]              show node|partition|reservation|licenses [NAME]
  show config                     show hostnames|hostlist|hostlistsorted [HOSTS]
  hold|uhold|release JOBS         requeue|requeuehold [Incomplete] JOBS
  suspend|resume JOBS             wait_job JOB
  write batch_script JOB [FILE|-]
  update JobId=JOBS|NodeName=HOSTS|PartitionName=NAME|ReservationName=NAME KEY=VALUE...
  create PartitionName=NAME|reservation KEY=VALUE...
  delete PartitionName=NAME|ReservationName=NAME
  completing                      ping
"""


@dataclass
class Settings:
    details: bool = False
    one_line: bool = False
    quiet: bool = False
    json: bool = False
    clusters: list[str] = field(default_factory=list)


SCONTROL = Command(
    "scontrol",
    "Show and change jobs, nodes, partitions and reservations.",
    "[COMMAND]",
    Settings,
    [
        Option(
            "-d --details", "Show more: a job's CPUs and GPUs on each node, a node's GPUs in use", switch("details")
        ),
        Option("-o --oneliner", "Print each record on one line", switch("one_line")),
        Option("-Q --quiet", "Print no notices, only records and errors", switch("quiet")),
        *JSON,
        *ONE_CLUSTER,
        no_effect("-a --all", NO_HIDDEN_PARTITIONS),
        no_effect("--hide", NO_HIDDEN_PARTITIONS),
        no_effect("-F --future", "No node is in the FUTURE state"),
        no_effect("--sibling", NO_FEDERATION),
        VERBOSE,
        refused("-u --uid=USER", "Commands act as their caller; an admin may change any user's job"),
    ],
    epilogue=_COMMANDS,
)
