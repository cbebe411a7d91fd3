"""Sets of array indices, whose cost follows how they are written and not how many they are."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from math import gcd
from typing import Self

from stoker.errors import StokerError
from stoker.spelling import quoted

MAX_PARTS = 65_536
# Strided ranges that interleave have no short form, so their indices are listed one by one.
MAX_INTERLEAVED = 131_072
# Slurm writes a stride only for a whole set. Past this length its text is cut short anyway.
_LONGEST_SPELT_OUT = 32

_PART = re.compile(r"\s*([0-9]{1,18})(?:-([0-9]{1,18})(?::([0-9]{1,9}))?)?\s*")
_THROTTLE = re.compile(r"[0-9]{0,9}")


@dataclass(frozen=True, slots=True)
class IndexSet:
    """Build one with `parse` or `of`; `IndexSet()` is empty."""

    # Ascending, and each as long as it can be when read from the left, so equal sets have equal ranges.
    ranges: tuple[range, ...] = ()
    # The first stride in the text that it was parsed from, as in SLURM_ARRAY_TASK_STEP.
    step: int = field(default=1, compare=False)

    @classmethod
    def parse(cls, text: str) -> Self:
        """From "1,3-5,10-90:10", in any order and with repeats. An empty text is the empty set."""
        if text.count(",") >= MAX_PARTS:
            raise _invalid(text, f"it may have at most {MAX_PARTS} parts")
        parts = [_parse_part(part, text) for part in text.split(",") if part]
        step = next((part.step for part in parts if part.step > 1), 1)
        return cls(_joined(_disjoint(parts, text)), step)

    @classmethod
    def of(cls, indices: Iterable[int]) -> Self:
        return cls(_joined(_singles(indices)))

    @property
    def min(self) -> int:
        return self.ranges[0][0]

    @property
    def max(self) -> int:
        return self.ranges[-1][-1]

    def __len__(self) -> int:
        return sum(map(len, self.ranges))

    def __bool__(self) -> bool:
        return bool(self.ranges)

    def __iter__(self) -> Iterator[int]:
        return chain.from_iterable(self.ranges)

    def __contains__(self, index: int) -> bool:
        return any(index in candidate for candidate in self._reaching(range(index, index + 1)))

    def __and__(self, other: "IndexSet") -> "IndexSet":
        return IndexSet(_joined(_common(own, theirs) for own in self.ranges for theirs in other._reaching(own)))

    def __sub__(self, other: "IndexSet") -> "IndexSet":
        return IndexSet(_joined(piece for own in self.ranges for piece in _without(own, other._reaching(own))))

    def __str__(self) -> str:
        # Slurm's own threshold for writing a whole set with a stride.
        strided = len(self.ranges) == 1 and len(self) > 5 and self.max - self.min > 10
        parts: list[range] = []
        for own in self.ranges:
            keep_whole = own.step == 1 or strided or len(own) > _LONGEST_SPELT_OUT
            for part in [own] if keep_whole else _singles(own):
                if parts and parts[-1].step == part.step == 1 and parts[-1].stop == part.start:
                    parts[-1] = range(parts[-1].start, part.stop)
                else:
                    parts.append(part)
        return ",".join(map(_spell, parts))

    def _reaching(self, span: range) -> Iterator[range]:
        """The ranges that lie at least partly between the ends of `span`."""
        for position in range(bisect_left(self.ranges, span[0], key=lambda own: own[-1]), len(self.ranges)):
            if self.ranges[position][0] > span[-1]:
                return
            yield self.ranges[position]


def parse_array(text: str, max_size: int) -> tuple[IndexSet, int]:
    """The indices of an --array, all below `max_size`, and how many may run at once (0 for any number)."""
    listed, _, throttle = text.replace("[", "").replace("]", "").partition("%")
    if not _THROTTLE.fullmatch(throttle):
        raise _invalid(text, "'%' takes the number of tasks that may run at once, as in 0-99%4")
    indices = IndexSet.parse(listed)
    if not indices:
        raise _invalid(text, "it names no index")
    if indices.max >= max_size:
        raise _invalid(text, f"the highest index allowed is {max_size - 1}")
    return indices, int(throttle or 0)


def _parse_part(part: str, text: str) -> range:
    if match := _PART.fullmatch(part):
        first, last, step = int(match[1]), int(match[2] or match[1]), int(match[3] or 1)
        if first <= last and step:
            return range(first, last + 1, step)
    raise _invalid(text, "write indices and rising ranges, as in 0-15, 1,3,5 or 0-90:10")


def _disjoint(parts: Sequence[range], text: str) -> Sequence[range]:
    """The same indices, as ranges that each end before the next begins."""
    ordered: list[range] = []
    for part in sorted(parts, key=lambda part: part.start):
        if not ordered or ordered[-1][-1] < part.start:
            ordered.append(part)
        elif ordered[-1].step == part.step == 1:
            ordered[-1] = range(ordered[-1].start, max(ordered[-1].stop, part.stop))
        elif sum(map(len, parts)) <= MAX_INTERLEAVED:
            return _singles(chain.from_iterable(parts))
        else:
            raise _invalid(text, f"ranges with a stride may overlap only in a set of up to {MAX_INTERLEAVED}")
    return ordered


def _singles(indices: Iterable[int]) -> list[range]:
    return [range(index, index + 1) for index in sorted(set(indices))]


def _joined(parts: Iterable[range]) -> tuple[range, ...]:
    """Ascending ranges in their one canonical form."""
    joined: list[range] = []
    for part in parts:
        if part and joined:
            last = joined[-1]
            step = last.step if len(last) > 1 else part[0] - last[0]
            if part[0] == last[-1] + step:
                taken = len(part) if part.step == step else 1
                joined[-1] = range(last[0], part[taken - 1] + 1, step)
                part = part[taken:]
        if part:
            joined.append(range(part[0], part[-1] + 1, part.step if len(part) > 1 else 1))
    return tuple(joined)


def _common(one: range, other: range) -> range:
    """The intersection, by the Chinese remainder theorem."""
    divisor = gcd(one.step, other.step)
    distance, remainder = divmod(other.start - one.start, divisor)
    if remainder:
        return range(0)
    period = other.step // divisor
    meeting = one.start + one.step * (distance * pow(one.step // divisor, -1, period) % period)
    step, lowest = one.step * period, max(one.start, other.start)
    return range(lowest + (meeting - lowest) % step, min(one.stop, other.stop), step)


def _without(whole: range, others: Iterable[range]) -> Iterator[range]:
    start = whole.start
    for other in others:
        if not (common := _common(whole, other)):
            continue
        yield range(start, common[0], whole.step)
        if common.step == 2 * whole.step:
            yield range(common[0] + whole.step, common[-1], common.step)
        elif common.step != whole.step:
            yield from (range(index + whole.step, index + common.step, whole.step) for index in common[:-1])
        start = common[-1] + whole.step
    yield range(start, whole.stop, whole.step)


def _spell(part: range) -> str:
    if len(part) == 1:
        return str(part[0])
    return f"{part[0]}-{part[-1]}" + (f":{part.step}" if part.step > 1 else "")


def _invalid(text: str, reason: str) -> StokerError:
    return StokerError(f"Invalid job array specification {quoted(text)}: {reason}")
