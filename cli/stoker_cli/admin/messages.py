"""Single lines from the `stoker` command."""

import sys

from stoker.text import legible


def say(line: str) -> None:
    print(legible(line))


def note(message: str) -> None:
    print(legible(f"stoker: {message}"), file=sys.stderr)
