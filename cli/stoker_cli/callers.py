"""Turning what the system says of a process into the fields of a `Caller`."""

import resource
from collections.abc import Callable, Iterable

from stoker.text import decode

_LIMITS: dict[str, int] = {
    name: getattr(resource, f"RLIMIT_{name}")
    for name in ("AS", "CORE", "CPU", "DATA", "FSIZE", "MEMLOCK", "NOFILE", "NPROC", "RSS", "STACK")
}


def limits_from(soft_limit: Callable[[int], int]) -> dict[str, int]:
    """`soft_limit` takes the system's number for a resource."""
    return {name: max(-1, soft_limit(number)) for name, number in _LIMITS.items()}


def split_strings(block: bytes) -> list[str]:
    """Strings that each end in a zero byte."""
    return decode(block).split("\0")[:-1]


def parse_environment(entries: Iterable[str]) -> dict[str, str]:
    parts = (entry.partition("=") for entry in entries)
    return {name: value for name, equals, value in parts if name and equals}
