"""Ignore files, read as git reads them.

A pattern is tried against one path and never against its parents, since a walk does not enter an ignored folder.
pathspec matches parents too, so `data/**` would hide what `!data/keep` brings back.
"""

import codecs
import re
from collections.abc import Sequence
from typing import NamedTuple

from stoker.text import encode

_TOKEN = re.compile(
    rb"(?P<folders>(?<![^/])\*\*+/)|(?P<rest>(?<![^/])\*\*+\Z)|(?P<star>\*+)|(?P<one>\?)"
    rb"|\[(?P<unless>[!^]?+)(?P<members>\]?+(?:\[:[a-z]+:\]|\\.|[^]\\])*+)\]|\\(?P<escaped>.)|(?P<plain>[^[\\])",
    re.DOTALL,
)
_WILDCARDS = {"folders": b"(?:[^/]+/)*", "rest": b".+", "star": b"[^/]*", "one": b"[^/]"}
_MEMBER = re.compile(rb"\[:([a-z]+):\]|\\?(.)(?:-\\?(.))?", re.DOTALL)
_CLASSES = {
    b"alnum": b"0-9A-Za-z",
    b"alpha": b"A-Za-z",
    b"blank": b" \t",
    b"cntrl": b"\0-\x1f\x7f",
    b"digit": b"0-9",
    b"graph": b"!-~",
    b"lower": b"a-z",
    b"print": b" -~",
    b"punct": rb"!-/:-@\[-`{-~",
    b"space": b" \t\n\r",
    b"upper": b"A-Z",
    b"xdigit": b"0-9A-Fa-f",
}
_WITHOUT_TRAILING_SPACES = re.compile(rb"(?:[ \t]*(?:\\.?|[^ \t\\]))*+", re.DOTALL)


class Rule(NamedTuple):
    pattern: re.Pattern[bytes]
    ignores: bool
    only_folders: bool


def parse(content: bytes, base: bytes = b"") -> list[Rule]:
    """`base` is the file's folder, with a slash after it, in the terms of the paths that will be asked about."""
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        content = encode(content.decode("utf-16", "replace"))
    lines = content.removeprefix(codecs.BOM_UTF8).splitlines()
    return [rule for line in lines if (rule := _rule(line, base))]


def verdict(rules: Sequence[Rule], path: bytes, is_folder: bool) -> bool | None:
    """Whether the last rule that matches ignores it. None if no rule does."""
    for rule in reversed(rules):
        if (is_folder or not rule.only_folders) and rule.pattern.fullmatch(path):
            return rule.ignores
    return None


def _rule(line: bytes, base: bytes) -> Rule | None:
    kept = _WITHOUT_TRAILING_SPACES.match(line)
    glob = kept[0].removeprefix(b"!").removesuffix(b"/") if kept else b""
    if not kept or not glob or line.startswith(b"#") or (pattern := _translated(glob.removeprefix(b"/"))) is None:
        return None
    anywhere = b"" if b"/" in glob else b"(?:.*/)?"
    whole = re.compile(re.escape(base) + anywhere + pattern, re.DOTALL)
    return Rule(whole, not line.startswith(b"!"), kept[0].endswith(b"/"))


def _translated(glob: bytes) -> bytes | None:
    """None for one that git would match nothing with, such as one with an open bracket."""
    parts, position = [], 0
    while position < len(glob):
        if not (token := _TOKEN.match(glob, position)):
            return None
        if token.lastgroup in _WILDCARDS:
            parts.append(_WILDCARDS[token.lastgroup])
        elif token.lastgroup != "members":
            parts.append(re.escape(token["escaped"] or token["plain"]))
        elif members := _members(token["members"]):
            parts.append(b"(?!/)[%s%s]" % (b"^" if token["unless"] else b"", members))
        else:
            return None
        position = token.end()
    return b"".join(parts)


def _members(text: bytes) -> bytes:
    members = b""
    for name, first, last in _MEMBER.findall(text):
        if name and name not in _CLASSES:
            return b""
        members += _CLASSES[name] if name else rb"\x%02x-\x%02x" % (first[0], max(first, last)[0])
    return members
