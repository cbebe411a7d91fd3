"""The rules for evidence that nodes and the controller share: its bounds, and which failure is to blame."""

import re
from collections.abc import Iterable

from stoker_protos.job_pb2 import Evidence

MOST_LINES = 16
MOST_LINE_CHARACTERS = 600
MOST_EXITS = 1024
MOST_WORKERS = 64

_ESCAPE_SEQUENCE = re.compile(r"\x1b(?:\[[0-?]*+[ -/]*+[@-~]|\][^\x07\x1b]*+(?:\x07|\x1b\\)|[ -/]*+[0-~])")
_EXCEPTION = re.compile(r"[\w.]*(?:Error|Exception|Interrupt|Exit)(?::|$)")


def plain_line(line: str) -> str:
    """As a terminal would leave it, with nothing in it that could steer one: a progress bar's last state, no colour."""
    shown = line.rstrip("\r").rpartition("\r")[2][: 4 * MOST_LINE_CHARACTERS]
    shown = _ESCAPE_SEQUENCE.sub("", shown).expandtabs(4).rstrip()
    if not shown.isprintable():
        shown = "".join(character if character.isprintable() else "?" for character in shown)
    return shown if len(shown) <= MOST_LINE_CHARACTERS else shown[: MOST_LINE_CHARACTERS - 3] + "..."


def is_exception(line: str) -> bool:
    """Whether it looks like the last line of a Python traceback."""
    return bool(_EXCEPTION.match(line))


def most_to_blame(culprits: Iterable[Evidence.Culprit]) -> Evidence.Culprit:
    return min(culprits, key=lambda each: (not each.out_of_memory, innocence(each), each.task.at))


def innocence(culprit: Evidence.Culprit) -> int:
    """The first to exit need not be the first to fail.

    A rank that has raised an error may be slow to exit, or hang. Its peers are then quicker to die of its silence, and
    it may even be stopped on their account.
    """
    if culprit.task.stopped or (culprit.workers and culprit.workers[0].stopped):
        return 1 if culprit.raised else 3
    return 2 if culprit.lost_peer else 0
