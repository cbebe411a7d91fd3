"""The values that a sweep may give a flag, and how they are written."""

import math
import re
from dataclasses import dataclass
from decimal import Decimal

from stoker.errors import StokerError

MAX_CHOICES = 1000
# Whole numbers past this are not exact as floats, which is how Optuna draws them.
_LARGEST_WHOLE = 2**53
# Digits enough to tell any two draws apart, and few enough to read in a table.
_DIGITS = 4

# Only a call whose first argument looks like a number is a range: log(x) may be a program's own word.
_CALL = re.compile(r"\s*(uniform|log|int|logint)\s*\(\s*((?:[-+.0-9]|nan|inf|\)).*)", re.IGNORECASE | re.DOTALL)
_MISSPELT_CALL = re.compile(r"\s*([A-Za-z_]+)\s*\([-+.0-9eE\s]+,[-+.0-9eE\s,]+\)\s*")
_PIECE = re.compile(r"\\[,\\(]|.", re.DOTALL)
_FORMS = "uniform(LOW,HIGH[,STEP]), log(LOW,HIGH), int(LOW,HIGH[,STEP]) or logint(LOW,HIGH)"


@dataclass(frozen=True)
class Choice:
    """One of these, as the program will be given it."""

    values: tuple[str, ...]

    def __post_init__(self) -> None:
        if not 0 < len(self.values) <= MAX_CHOICES:
            raise StokerError(f"a choice needs from 1 to {MAX_CHOICES} values, not {len(self.values)}")
        if len(set(self.values)) < len(self.values):
            twice = next(value for value in self.values if self.values.count(value) > 1)
            raise StokerError(f"the choice {twice!r} is given twice")

    @property
    def size(self) -> int:
        return len(self.values)

    def at(self, index: int) -> str:
        return self.values[index]

    def quantile(self, part: float) -> str:
        return self.at(min(int(part * self.size), self.size - 1))

    def __str__(self) -> str:
        return ",".join(map(literal, self.values))


@dataclass(frozen=True)
class Range:
    """A number from `low` to `high`, both included."""

    low: float
    high: float
    # Each factor of ten is as likely as the next.
    log: bool = False
    integer: bool = False
    step: float | None = None

    def __post_init__(self) -> None:
        numbers = [self.low, self.high, *([] if self.step is None else [self.step])]
        if not all(map(math.isfinite, [*numbers, self.high - self.low])):
            raise StokerError("a range needs finite numbers")
        if self.low >= self.high:
            raise StokerError(f"a range runs from low to high, and {self.low:g} is not below {self.high:g}")
        if self.log and self.low <= 0:
            raise StokerError(f"a logarithmic range must start above 0, not at {self.low:g}")
        if self.log and self.step is not None:
            raise StokerError("a logarithmic range has no step")
        if self.step is not None and not 0 < self.step <= (self.high - self.low) * (1 + 1e-9):
            raise StokerError(f"a step must be above 0 and no wider than its range, and {self.step:g} is not")
        if self.integer and any(number % 1 or abs(number) > _LARGEST_WHOLE for number in numbers):
            raise StokerError("a range of integers needs whole numbers of at most 15 digits")

    @property
    def size(self) -> int | None:
        """How many values it has, or None if it is continuous."""
        if self.step is None and not self.integer:
            return None
        return int((_exact(self.high) - _exact(self.low)) / _exact(self.step or 1)) + 1

    def at(self, index: int) -> str:
        """The value so many steps above `low`. Decimals keep 0.1 + 0.2 from showing as 0.30000000000000004."""
        return self._text(float(_exact(self.low) + index * _exact(self.step or 1)))

    def quantile(self, part: float) -> str:
        """The value below which this part of all draws falls."""
        if self.log:
            return self.nearest(math.exp((1 - part) * math.log(self.low) + part * math.log(self.high)))
        if size := self.size:
            return self.at(min(int(part * size), size - 1))
        return self.nearest(self.low + part * (self.high - self.low))

    def nearest(self, number: float) -> str:
        """A draw, as the program will be given it."""
        if (size := self.size) is not None:
            return self.at(min(max(round((number - self.low) / (self.step or 1)), 0), size - 1))
        scale = min(number, self.high - self.low) if self.log else self.high - self.low
        rounded = round(number, _DIGITS - 1 - math.floor(math.log10(scale)))
        return self._text(min(max(rounded, self.low), self.high))

    def _text(self, number: float) -> str:
        return str(int(number)) if self.integer else repr(float(number))

    def __str__(self) -> str:
        name = ("logint" if self.log else "int") if self.integer else ("log" if self.log else "uniform")
        return f"{name}({','.join(self._text(n) for n in (self.low, self.high, self.step) if n is not None)})"


Dimension = Choice | Range


def parse_dimension(text: str) -> Dimension | str:
    """What follows NAME= in a sweep's flag. A plain value comes back as a string: that flag is fixed."""
    if call := _CALL.fullmatch(text):
        return _parse_range(call[1].lower(), call[2].strip(), text)
    if call := _MISSPELT_CALL.fullmatch(text):
        raise StokerError(f"{call[1]}() is not a range; use {_FORMS}, or write \\, for a comma that is part of a value")
    values = _split(text)
    if len(values) == 1:
        return values[0]
    if not all(values := [value.strip() for value in values]):
        raise StokerError(f"{text!r} has an empty choice; write \\, for a comma that is part of a value")
    return Choice(tuple(values))


def literal(value: str) -> str:
    """The text that `parse_dimension` reads as this one value."""
    escaped = re.sub(r"[,\\]", r"\\\g<0>", value)
    return escaped.replace("(", "\\(", 1) if _CALL.fullmatch(escaped) else escaped


def _parse_range(name: str, rest: str, text: str) -> Range:
    try:
        numbers = [float(word) for word in rest.removesuffix(")").split(",")]
    except ValueError:
        numbers = []
    if len(numbers) not in (2, 3) or not rest.endswith(")"):
        raise StokerError(f"cannot read the range {text!r}; use {_FORMS}")
    low, high, *step = numbers
    return Range(low, high, log=name.startswith("log"), integer=name.endswith("int"), step=step[0] if step else None)


def _split(text: str) -> list[str]:
    values: list[list[str]] = [[]]
    for piece in _PIECE.findall(text):
        if piece == ",":
            values.append([])
        else:
            values[-1].append(piece[-1])
    return ["".join(value) for value in values]


def _exact(number: float) -> Decimal:
    return Decimal(repr(number))
