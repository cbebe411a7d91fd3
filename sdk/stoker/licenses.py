"""The language of --licenses: "matlab:2,ansys"."""

import re

from stoker.errors import StokerError
from stoker.spelling import quoted

_LICENSE = re.compile(r"([^\s:*=|]+)(?:[:*=]([0-9]{1,9}))?")


def parse(text: str) -> dict[str, int]:
    """How many of each are wanted. A name that is repeated adds up."""
    counts: dict[str, int] = {}
    for item in filter(None, re.split("[,;]", text)):
        if not (match := _LICENSE.fullmatch(item)):
            advice = "alternatives (a|b) are not supported" if "|" in item else "write it as in matlab:2,ansys"
            raise StokerError(f"Invalid license specification {quoted(text)}: {advice}")
        counts[match[1]] = counts.get(match[1], 0) + int(match[2] or 1)
    return counts
