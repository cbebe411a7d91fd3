"""The Key=Value words of scontrol's update, create and delete."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from stoker.errors import StokerError
from stoker.options import comma_list, one_of
from stoker.spelling import quoted
from stoker.text import legible
from stoker_cli.commands.scontrol.session import look_up

Target = TypeVar("Target")

_ASSIGNMENT = re.compile(r"([^=]*?)([+-]?)=(.*)", re.DOTALL)
_SUBJECTS = ("job", "node", "partition", "reservation", "res")


@dataclass(frozen=True)
class Assignment:
    key: str
    value: str
    # "+" in Key+=Value, "-" in Key-=Value.
    sign: str = ""

    def names(self, present: Sequence[str], parse: Callable[[str], list[str]] = comma_list) -> list[str]:
        """What it makes of a list."""
        given = parse(legible(self.value))
        if self.sign == "-":
            unwanted = set(given)
            return [name for name in present if name not in unwanted]
        return list(dict.fromkeys([*present, *given] if self.sign else given))


Setter = Callable[[Target, Assignment], None]


def parse(words: Sequence[str]) -> list[Assignment]:
    """The first word may name its subject without a sign: "job 7", or a lone "reservation"."""
    if words[0].lower() in _SUBJECTS:
        named = len(words) > 1 and "=" not in words[1]
        words = [f"{words[0]}={words[1] if named else ''}", *words[1 + named :]]
    return [_parse_word(word) for word in words]


def _parse_word(word: str) -> Assignment:
    if word.lower() == "nice":
        return Assignment(word, "100")
    if not (match := _ASSIGNMENT.fullmatch(word)):
        raise StokerError(f"Invalid input: {quoted(word)}; write Key=Value")
    return Assignment(match[1], match[3], match[2])


def apply(target: Target, assignments: Iterable[Assignment], setters: Mapping[str, Setter[Target]]) -> None:
    for assignment in assignments:
        setter = look_up(assignment.key, setters, "Update of this parameter is not supported")
        try:
            setter(target, assignment)
        except StokerError as error:
            raise StokerError(f"Invalid {legible(assignment.key)} value: {error}") from None


def plain(action: Callable[[Target, str], None]) -> Setter[Target]:
    """A setter for a key that takes neither += nor -=."""

    def setter(target: Target, assignment: Assignment) -> None:
        if assignment.sign:
            raise StokerError(f"it takes =, not {assignment.sign}=")
        action(target, assignment.value)

    return setter


def yes_or_no(text: str) -> bool:
    return one_of("yes", "no", "1", "0")(text) in ("yes", "1")
