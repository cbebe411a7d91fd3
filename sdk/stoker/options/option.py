"""One option: how it is spelt, what it does, and the usual things for it to do."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from operator import attrgetter
from typing import Any

from stoker.errors import StokerError
from stoker.spelling import quoted

# Takes the command's settings and the option's value, which is "" if it has none.
Action = Callable[[Any, str], None]


class Support(Enum):
    IMPLEMENTED = "implemented"
    NO_EFFECT = "no effect"
    REFUSED = "refused"


@dataclass(frozen=True, eq=False)
class Option:
    # Its names, then its value: "-H --hold", "-u --user --users=LIST", or "--nice[=N]" if the value may be
    # left out. The first long name is the one that messages use.
    spelling: str
    # What it does; or why it has no effect, or is refused.
    help: str
    # It raises StokerError for a bad value, saying what would work.
    action: Action
    # The environment variables that stand for it, separated by blanks. A later one beats an earlier.
    variables: str = ""
    # Slurm's phrase for a bad value, which may cite its {name}. Empty if the action's message is whole.
    complaint: str = "Invalid {name} specification"
    # The exit status for a bad value, where it is not the command's usual one.
    exit_status: int | None = None
    # Values for the shell to offer.
    choices: Sequence[str] = ()
    support: Support = Support.IMPLEMENTED
    # For an option without a value: the variables that stand for it when they are 0, no or false.
    denials: str = ""

    @cached_property
    def names(self) -> list[str]:
        return re.split(r"[=\[]", self.spelling)[0].split()

    @cached_property
    def name(self) -> str:
        return next((name for name in self.names if name.startswith("--")), self.names[0])

    @cached_property
    def placeholder(self) -> str:
        """What follows its names: "=VALUE", "[=VALUE]" or nothing."""
        return self.spelling.removeprefix(" ".join(self.names))

    @cached_property
    def needs_value(self) -> bool:
        return self.placeholder.startswith("=")

    @property
    def synopsis(self) -> str:
        return ", ".join(self.names) + self.placeholder


def no_effect(spelling: str, reason: str, check: Callable[[str], object] = str) -> Option:
    """An option that is accepted, since what it asks for is already so or cannot matter here."""

    def only_check(settings: object, value: str) -> None:
        check(value)

    return Option(spelling, reason, only_check, support=Support.NO_EFFECT)


def refused(spelling: str, reason: str, variables: str = "") -> Option:
    """An option that is refused by name, since ignoring it would do something else than was asked."""

    def refuse(settings: object, value: str) -> None:
        raise StokerError(reason)

    return Option(spelling, reason, refuse, variables, complaint="{name} is not supported", support=Support.REFUSED)


def store(field: str, convert: Callable[[str], object] = str) -> Action:
    """Set a field of the settings, such as "users" or "request.name", to the converted value."""
    path, _, name = field.rpartition(".")
    if not path:
        return lambda settings, value: setattr(settings, name, convert(value))
    owner = attrgetter(path)
    return lambda settings, value: setattr(owner(settings), name, convert(value))


def switch(field: str, to: object = True) -> Action:
    return store(field, lambda _: to)


def count(field: str) -> Action:
    """Add one to a field each time that the option is given."""
    return lambda settings, _: setattr(settings, field, getattr(settings, field) + 1)


def extend(field: str, convert: Callable[[str], Iterable[object]]) -> Action:
    """Add the converted values to a list, so that the option can be repeated."""
    values = attrgetter(field)
    return lambda settings, value: values(settings).extend(convert(value))


def comma_list(text: str) -> list[str]:
    return [item for item in text.split(",") if item]


def one_of(*choices: str) -> Callable[[str], str]:
    """A converter that ignores case, and gives the choice as it is spelt here."""
    by_lower_case = {choice.lower(): choice for choice in choices}

    def convert(text: str) -> str:
        if text.lower() not in by_lower_case:
            raise StokerError(f"{quoted(text)} is not one of {', '.join(filter(None, choices))}")
        return by_lower_case[text.lower()]

    return convert
