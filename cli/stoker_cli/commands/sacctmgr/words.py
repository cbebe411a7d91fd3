"""The words of a sacctmgr command, which may be abbreviated and in any case."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from stoker.errors import StokerError
from stoker.spelling import nearest, quoted
from stoker.text import legible

_TERM = re.compile(r"([A-Za-z]+)([+-]?)=(.*)", re.DOTALL)
_FLAGS = ("withassoc", "tree", "withsubaccounts", "wolimits", "woplimits", "onlydefaults", "withdeleted", "withcoord")


class Term(NamedTuple):
    key: str
    # "+" for +=, "-" for -=.
    sign: str
    value: str


@dataclass
class Words:
    conditions: list[Term] = field(default_factory=list)
    # What follows `set`.
    settings: list[Term] = field(default_factory=list)
    flags: set[str] = field(default_factory=set)

    def take(self, *spellings: str) -> list[str]:
        """Remove the conditions with one of these keys, and return their values."""
        taken = [term for term in self.conditions if abbreviates(term.key, spellings)]
        self.conditions = [term for term in self.conditions if term not in taken]
        return [item for term in taken for item in items(term.value) or [""]]

    def refuse_the_rest(self) -> None:
        if self.conditions:
            raise StokerError(f"Unknown condition: {quoted(self.conditions[0].key)}; a new value goes after `set`")


def read(words: Sequence[str]) -> Words:
    """A bare word is a name."""
    result = Words()
    terms = result.conditions
    for word in map(legible, words):
        if word.lower() in ("set", "where"):
            terms = result.settings if word.lower() == "set" else result.conditions
        elif match := _TERM.fullmatch(word):
            terms.append(Term(match[1], match[2], match[3].strip("\"'")))
        elif flag := next((flag for flag in _FLAGS if word.lower() in (flag, f"{flag}s", f"{flag}iations")), None):
            result.flags.add(flag)
        elif terms is result.settings:
            raise StokerError(f"Unknown option: {quoted(word)}; after `set` comes KEY=VALUE")
        else:
            terms.append(Term("Names", "", word))
    return result


def items(text: str) -> list[str]:
    return [item.strip("\"' ") for item in text.split(",") if item.strip("\"' ")]


def abbreviates(word: str, spellings: Iterable[str]) -> bool:
    return len(word) >= 3 and any(spelling.lower().startswith(word.lower()) for spelling in spellings)


def choose(word: str, choices: Sequence[str], what: str) -> str:
    """The choice that it spells, or else the first that it begins."""
    begun = [choice for choice in choices if word and choice.lower().startswith(word.lower())]
    if not begun:
        guess = nearest(word, choices)
        advice = f"did you mean {guess}?" if guess else f"Stoker has {', '.join(choices)}"
        raise StokerError(f"Unknown {what} {quoted(word)}; {advice}")
    return next((choice for choice in begun if len(choice) == len(word)), begun[0])
