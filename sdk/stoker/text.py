"""Users' bytes as `str` and back, losslessly and whatever the locale."""

import re

_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\udc80-\udc9f]")


def decode(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


def encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def defused(text: str) -> str:
    """`text` with whatever could steer a terminal or break a line replaced. Other bytes stay as they are."""
    return text if text.isprintable() else _CONTROLS.sub("?", text)


def legible(text: str | bytes) -> str:
    """One line of valid Unicode, as a message, a log or a protobuf `string` needs."""
    data = encode(text) if isinstance(text, str) else text
    return defused(data.decode("utf-8", "backslashreplace"))


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
