"""The options of sstat."""

from dataclasses import dataclass, field

from stoker import selectors
from stoker.options import Command, Option, extend, refused, switch
from stoker.options.ledger import LEDGER, LedgerSettings
from stoker.options.queries import VERBOSE
from stoker_protos.controller_pb2 import JobSelector


@dataclass
class Settings(LedgerSettings):
    jobs: list[JobSelector] = field(default_factory=list)
    all_steps: bool = False


SSTAT = Command(
    "sstat",
    "Show what running steps have used so far.",
    "[JOB[.STEP]...]",
    Settings,
    [
        Option("-j --jobs=IDS", "These steps, or each job's first", extend("jobs", selectors.parse), complaint=""),
        Option("-a --allsteps", "Every running step of a job, the batch script too", switch("all_steps")),
        *LEDGER,
        VERBOSE,
        refused("-i --pidformat", "Nodes do not report process ids; try `stoker shell JOB -- ps`"),
    ],
)
