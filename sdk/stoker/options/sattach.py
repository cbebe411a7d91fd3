"""The options of sattach."""

from dataclasses import dataclass

from stoker.options import Command, Option, no_effect, store, switch
from stoker.units import parse_count


@dataclass
class Settings:
    input_rank: int | None = None
    output_rank: int | None = None
    error_rank: int | None = None
    label: bool = False
    layout: bool = False
    pty: bool = False


SATTACH = Command(
    "sattach",
    "Follow the output of a running step, and type to it.",
    "JOB.STEP",
    Settings,
    [
        Option("--error-filter=TASK", "Show the stderr of this task alone", store("error_rank", parse_count)),
        Option("--input-filter=TASK", "Send stdin only to the node of this task", store("input_rank", parse_count)),
        Option("--output-filter=TASK", "Show the stdout of this task alone", store("output_rank", parse_count)),
        Option("-l --label", "Start each line with the rank of its task", switch("label")),
        Option("--layout", "Print which tasks run on which nodes, and exit", switch("layout")),
        Option("--pty", "Join the terminal of a step that was started with --pty", switch("pty")),
        no_effect("-Q --quiet", "It prints nothing of its own but errors"),
        no_effect("-v --verbose", "It prints nothing of its own but errors"),
    ],
)
