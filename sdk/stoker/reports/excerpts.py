"""Users' files as text that a report can hold, and the limits that keep a report small."""

import re
from collections.abc import Iterable
from fnmatch import fnmatch

from stoker.text import decode
from stoker_protos.artifacts_pb2 import Tree

MOST_FILE_BYTES = 256 << 10
MOST_SOURCE_BYTES = 2 << 20
MOST_SOURCES = 200

# Colours and cursor movements, a window's title, and the short sequences.
_ESCAPES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)?|[ -/]*[0-~])")
# A report is made to be passed on.
_PRIVATE = (".*", "*.env", "*.pem", "*.key", "id_rsa*", "id_ed25519*", "*secret*", "*credential*")
_PROGRAMS = (b".py", b".r", b".sh", b".yml", b".yaml", b".toml", b"requirements.txt")


def text_of(content: bytes) -> str | None:
    """None for a binary file."""
    if content.startswith((b"\xff\xfe", b"\xfe\xff")):
        return content.decode("utf-16", "replace").replace("\r\n", "\n")
    if b"\0" in content:
        return None
    text = content.decode("utf-8-sig", "replace")
    return None if text.count("\ufffd") > len(text) / 10 else text.replace("\r\n", "\n")


def as_last_seen(output: bytes) -> str:
    """What a terminal would be left showing: no escape codes, and only the last state of a progress bar."""
    lines = _ESCAPES.sub("", output.decode("utf-8", "replace")).replace("\b", "\r").split("\n")
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines).rstrip("\n")


def why_withheld(entry: Tree.Entry) -> str:
    """Empty if its content may be shown."""
    if entry.kind != Tree.Entry.FILE:
        return f"a link to {decode(entry.link_target)}" if entry.kind == Tree.Entry.LINK else "an empty folder"
    if _may_be_private(decode(entry.path)):
        return "may be private"
    return "too large to show" if entry.size > MOST_FILE_BYTES else ""


def without_private_files(diff: str) -> str:
    """Of a diff from git, where each file's part begins with "diff --git a/PATH b/PATH"."""

    def shown(part: str) -> str:
        first = part.partition("\n")[0]
        is_private = any(_may_be_private(word.strip('"')) for word in first.split())
        return f"{first}\n(not shown: it may be private)\n" if is_private else part

    return "".join(map(shown, re.split(r"(?m)^(?=diff --git )", diff)))


def worth_reading(entries: Iterable[Tree.Entry]) -> list[Tree.Entry]:
    """As many as a report has room for: programs first, and those near the top of the folder."""
    chosen: list[Tree.Entry] = []
    room = MOST_SOURCE_BYTES
    for entry in sorted(entries, key=reading_order):
        if len(chosen) == MOST_SOURCES:
            break
        if entry.size <= room and not why_withheld(entry):
            chosen.append(entry)
            room -= entry.size
    return chosen


def reading_order(entry: Tree.Entry) -> tuple[bool, int, bytes]:
    return not entry.path.lower().endswith(_PROGRAMS), entry.path.count(b"/"), entry.path


def _may_be_private(path: str) -> bool:
    return any(fnmatch(name, pattern) for name in path.lower().split("/") for pattern in _PRIVATE)
