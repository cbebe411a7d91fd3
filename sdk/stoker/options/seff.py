"""The options of seff."""

from types import SimpleNamespace

from stoker.options import Command, no_effect

SEFF = Command(
    "seff",
    "Show how much of what it asked for a job has used.",
    "[JOB]",
    SimpleNamespace,
    [no_effect("-d --debug", "There is no debugging output")],
)
