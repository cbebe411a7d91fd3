"""The options of sbcast."""

from dataclasses import dataclass

from stoker.options import Command, Option, no_effect, refused, store, switch


@dataclass
class Settings:
    job: str = ""
    force: bool = False
    preserve: bool = False
    verbose: bool = False


_FLOW = "gRPC paces the copy to each node by itself"

SBCAST = Command(
    "sbcast",
    "Copy a file to every node of a running job.",
    "SOURCE DESTINATION",
    Settings,
    [
        Option("-f --force", "Replace a file that is already there", switch("force"), "SBCAST_FORCE"),
        Option(
            "-j --jobid=JOB[.STEP]",
            "Copy to this job's nodes, or this step's, and not those of the job that sbcast is in",
            store("job"),
            "SLURM_JOBID SLURM_JOB_ID",
        ),
        Option("-p --preserve", "Keep the time of modification", switch("preserve"), "SBCAST_PRESERVE"),
        Option("-v --verbose", "Say where the file went", switch("verbose")),
        no_effect("-C --compress[=LIBRARY]", "The file is sent as it is"),
        no_effect("--exclude=PATHS", "It narrows --send-libs, which is refused"),
        no_effect("-F --fanout --treewidth=COUNT", "Every node gets the file directly"),
        no_effect("-s --size=BYTES", _FLOW),
        no_effect("-t --timeout=SECONDS", _FLOW),
        refused("--send-libs[=yes|no]", "shared libraries are not looked for; copy each with an sbcast of its own"),
        refused("-n --nodelist=NODES", "files go only to a job's nodes; name the job with --jobid"),
        refused("-Z --no-allocation", "files go only to a job's nodes; name the job with --jobid"),
    ],
)
