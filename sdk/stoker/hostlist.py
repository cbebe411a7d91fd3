"""Slurm's notation for lists of hosts: "gpu[08-11],login"."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import groupby, product
from math import prod

from stoker.errors import StokerError
from stoker.spelling import quoted

MAX_HOSTS = 262_144
MAX_NAME_LENGTH = 255
# In all the lists of one file or command line: two hundred partitions, each of ten thousand nodes.
MAX_HOSTS_IN_ALL = 2_000_000

_allowance: ContextVar[int | None] = ContextVar("allowance", default=None)

# The last branch matches a bracket that has no partner.
_ITEM = re.compile(r"(?:[^\s,\[\]]|\[[^\[\]]*\])+|[\[\]]")
_BRACKETS = re.compile(r"\[([^\[\]]*)\]")
_SPAN = re.compile(r"\s*([0-9]{1,18})(?:-([0-9]{1,18}))?\s*")
_NUMBERED = re.compile(r"((?:.*[^0-9])?)([0-9]{1,18})", re.DOTALL)
_DIGITS = re.compile(r"([0-9]{1,18})")


@dataclass
class _Span:
    """Consecutive numbers, padded with zeros to a width."""

    first: int
    last: int
    width: int

    def __len__(self) -> int:
        return self.last - self.first + 1

    def __iter__(self) -> Iterator[str]:
        return (self.spell(number) for number in range(self.first, self.last + 1))

    def __str__(self) -> str:
        return self.spell(self.first) if len(self) == 1 else f"{self.spell(self.first)}-{self.spell(self.last)}"

    def spell(self, number: int) -> str:
        return str(number).zfill(self.width)


@contextmanager
def rationed() -> Iterator[None]:
    """For reading what may hold any number of lists, of which each is short to write and long to expand."""
    token = _allowance.set(MAX_HOSTS_IN_ALL)
    try:
        yield
    finally:
        _allowance.reset(token)


def expand(text: str) -> list[str]:
    """Every name, in the order written and with repeats. Commas and blanks both separate."""
    names: list[str] = []
    for item in _ITEM.findall(text):
        if item in "[]":
            raise _invalid(text, "a bracket has no partner")
        pieces = _BRACKETS.split(item)
        literals, brackets = pieces[::2], [_spans(piece, text) for piece in pieces[1::2]]
        widest = sum(max(len(span.spell(span.last)) for span in spans) for spans in brackets)
        if sum(map(len, literals)) + widest > MAX_NAME_LENGTH:
            raise _invalid(text, f"a name may have at most {MAX_NAME_LENGTH} characters")
        if len(names) + prod(sum(map(len, spans)) for spans in brackets) > MAX_HOSTS:
            raise _invalid(text, f"it may name at most {MAX_HOSTS} hosts")
        endings = [
            [number + literal for span in spans for number in span]
            for spans, literal in zip(brackets, literals[1:], strict=True)
        ]
        names += map("".join, product(literals[:1], *endings))
    if (allowance := _allowance.get()) is not None:
        if len(names) > allowance:
            raise _invalid(text, f"it and the lists before it may name at most {MAX_HOSTS_IN_ALL} hosts in all")
        _allowance.set(allowance - len(names))
    return names


def fold(names: Iterable[str]) -> str:
    """The reverse of `expand`. It keeps the order, and folds only the number that ends a name."""
    items: list[str] = []
    for (stem, numbered), neighbours in groupby(map(_split, names), key=lambda pair: (pair[0], bool(pair[1]))):
        numbers = [number for _, number in neighbours]
        if numbered and len(numbers) > 1:
            items.append(f"{stem}[{','.join(map(str, _gather(numbers)))}]")
        else:
            items += (stem + number for number in numbers)
    return ",".join(items)


def sort_key(name: str) -> tuple[list[str | int], str]:
    """Orders names as people do: n2 before n10."""
    return [int(piece) if position % 2 else piece for position, piece in enumerate(_DIGITS.split(name))], name


def _spans(inside: str, text: str) -> list[_Span]:
    spans = []
    for piece in inside.split(","):
        match = _SPAN.fullmatch(piece)
        if not match or int(match[1]) > int(match[2] or match[1]):
            raise _invalid(text, "brackets hold numbers and rising ranges, as in node[1-4,7]")
        spans.append(_Span(int(match[1]), int(match[2] or match[1]), len(match[1])))
    return spans


def _split(name: str) -> tuple[str, str]:
    match = _NUMBERED.fullmatch(name)
    return (match[1], match[2]) if match else (name, "")


def _gather(numbers: Iterable[str]) -> list[_Span]:
    spans: list[_Span] = []
    for number in numbers:
        if spans and spans[-1].spell(spans[-1].last + 1) == number:
            spans[-1].last += 1
        else:
            spans.append(_Span(int(number), int(number), len(number)))
    return spans


def _invalid(text: str, reason: str) -> StokerError:
    return StokerError(f"Invalid hostlist {quoted(text)}: {reason}")
