"""Every option of every Slurm command, each declared once.

Parsing, `--help`, shell completion and docs/slurm.md all come from these declarations. A command has
a mutable dataclass of settings, and options that fill it:

    @dataclass
    class Settings:
        header: bool = True
        users: list[str] = field(default_factory=list)
        seconds: int = 0

    SQUEUE = Command("squeue", "Show jobs in the queue.", "", Settings, [
        Option("-h --noheader", "Print no header", switch("header", False)),
        Option("-u --user --users=LIST", "Only these users' jobs", store("users", comma_list), "SQUEUE_USERS"),
        Option("-i --iterate=SECONDS", "Repeat at this interval", store("seconds", parse_count)),
        no_effect("--local", "There is one cluster"),
        refused("--federation", "Stoker has no federation"),
    ])

    settings, operands = SQUEUE.parse(arguments, environ)

`parse` raises `StokerError` for bad input, and `Answer` for `--help`, `--usage` and `--version`,
which every command has without declaring them.
"""

from stoker.options.command import SLURM_VERSION, Answer, Command
from stoker.options.option import (
    Action,
    Option,
    Support,
    comma_list,
    count,
    extend,
    no_effect,
    one_of,
    refused,
    store,
    switch,
)

__all__ = [
    "SLURM_VERSION",
    "Action",
    "Answer",
    "Command",
    "Option",
    "Support",
    "comma_list",
    "count",
    "extend",
    "no_effect",
    "one_of",
    "refused",
    "store",
    "switch",
]
