"""Python values as the words of a command line."""

import os
from collections.abc import Mapping, Sequence

from stoker.errors import StokerError

Value = str | int | float | bool | os.PathLike[str]
# True gives an option alone, False and None leave it out, and a list repeats it.
OptionValue = Value | Sequence[Value] | None

_SHORT_NAMES = {"name": "job_name", "image": "container_image"}


def text_of(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if value is None or isinstance(value, bytes | list | tuple | set | range | Mapping):
        raise StokerError(f"{value!r} cannot be written on a command line; give a string, a number or a path")
    return os.fspath(value) if isinstance(value, os.PathLike) else str(value)


def option_words(options: Mapping[str, OptionValue]) -> list[str]:
    """cpus_per_task=4 is --cpus-per-task=4."""
    words = []
    for name, given in options.items():
        option = f"--{_SHORT_NAMES.get(name, name).replace('_', '-')}"
        for value in given if isinstance(given, list | tuple) else [given]:
            if value is not None and value is not False:
                words.append(option if value is True else f"{option}={text_of(value)}")
    return words
