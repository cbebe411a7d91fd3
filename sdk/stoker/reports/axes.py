"""Where a value lies along an axis, which values are marked on it, and how they are written."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, tzinfo
from typing import Literal

# Beyond this, the arithmetic of a scale would overflow.
_LARGEST = 1e300
_TICKS = 5
_MINUTE, _HOUR, _DAY = 60, 3600, 86400
_CLOCK_STEPS = (
    *(1, 2, 5, 10, 15, 30),
    *(minutes * _MINUTE for minutes in (1, 2, 5, 10, 15, 30)),
    *(hours * _HOUR for hours in (1, 2, 3, 6, 12)),
    *(days * _DAY for days in (1, 2, 7, 14)),
)
_LAST_DATE = 250e9
_BYTE_UNITS = ("B", "KB", "MB", "GB", "TB", "PB")


@dataclass(frozen=True)
class Axis:
    label: str = ""
    # A time is in seconds since the epoch, a duration in seconds, and a percentage out of 100.
    kind: Literal["number", "log", "percent", "bytes", "duration", "time"] = "number"
    # Values that the axis shows whatever the data, such as zero and a limit.
    including: Sequence[float] = ()
    # If given, the values 0, 1, 2 ... stand for these.
    categories: Sequence[str] = ()
    zone: tzinfo | None = None

    def shows(self, value: float) -> bool:
        if self.kind == "time":
            return 0 <= value < _LAST_DATE
        return 1 / _LARGEST < value < _LARGEST if self.kind == "log" else abs(value) < _LARGEST

    def written(self, value: float) -> str:
        if self.categories:
            return self.categories[round(value)]
        match self.kind:
            case "percent":
                return f"{number(value, 3)}%"
            case "bytes":
                return size(value)
            case "duration":
                return duration(value)
            case "time":
                return f"{datetime.fromtimestamp(value, self.zone):%b %d %H:%M:%S}"
        return number(value)


@dataclass(frozen=True)
class Scale:
    low: float
    high: float
    ticks: Sequence[tuple[float, str]]
    is_log: bool = False

    def share(self, value: float) -> float:
        """How far along `value` is, from 0 to 1."""
        low, high, value = map(math.log, (self.low, self.high, value)) if self.is_log else (self.low, self.high, value)
        return (value - low) / (high - low)


def scale_of(axis: Axis, low: float, high: float, *, whole: bool = False, rounded: bool = False) -> Scale:
    """A scale that holds `low` and `high`. It marks only whole numbers if `whole`, and ends on marks if `rounded`."""
    if axis.categories:
        return Scale(-0.5, len(axis.categories) - 0.5, list(enumerate(axis.categories)))
    low, high = min([low, *axis.including]), max([high, *axis.including])
    if axis.kind == "log":
        return _log_scale(low, high)
    if high - low <= max(abs(high) * 1e-12, 1 / _LARGEST):
        margin = _MINUTE if axis.kind == "time" else max(abs(high) / 10, 1 if whole or not high else 1e-200)
        low, high = max(low - margin, 0) if low >= 0 else low - margin, high + margin
    step = _step(axis, (high - low) / _TICKS, max(abs(low), abs(high)))
    step = float(math.ceil(step)) if whole else step
    if rounded:
        low = math.floor(low / step + 1e-9) * step
        high = high if high in axis.including else math.ceil(high / step - 1e-9) * step
    shift = _offset(low, axis.zone) if axis.kind == "time" else 0
    first, last = math.ceil((low + shift) / step - 1e-9), math.floor((high + shift) / step + 1e-9)
    values = [count * step - shift for count in range(first, last + 1)]
    return Scale(low, high, list(zip(values, _labels(axis, values, step), strict=True)))


def number(value: float, digits: int = 5) -> str:
    if not math.isfinite(value):
        return "NaN" if math.isnan(value) else "∞" if value > 0 else "-∞"
    if abs(value) < 1e12 and (value == round(value) or abs(value) >= 10**digits):
        return f"{round(value):,}"
    return f"{value:.{digits}g}".replace("e-0", "e-").replace("e+0", "e").replace("e+", "e")


def size(count: float) -> str:
    power = _byte_power(count)
    return f"{number(count / 1024**power, 3)} {_BYTE_UNITS[power]}"


def duration(seconds: float) -> str:
    """In its two largest units."""
    if seconds < _MINUTE:
        return f"{number(seconds, 3)}s"
    days, rest = divmod(round(seconds), _DAY)
    counts = [(days, "d"), (rest // _HOUR, "h"), (rest % _HOUR // _MINUTE, "m"), (rest % _MINUTE, "s")]
    first = next(place for place, (count, _) in enumerate(counts) if count)
    return " ".join(f"{number(count)}{unit}" for count, unit in counts[first : first + 2] if count)


def _byte_power(count: float) -> int:
    return min(int(math.log2(max(abs(count), 1)) // 10), len(_BYTE_UNITS) - 1)


def _step(axis: Axis, least: float, largest: float) -> float:
    if axis.kind in ("time", "duration") and least > 0.5:
        return next((step for step in _CLOCK_STEPS if step >= least), _round_up(least / _DAY) * _DAY)
    unit: int = 1024 ** _byte_power(largest) if axis.kind == "bytes" else 1
    return _round_up(least / unit) * unit


def _round_up(value: float) -> float:
    power = 10.0 ** math.floor(math.log10(value))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= value * 0.9)


def _offset(moment: float, zone: tzinfo | None) -> float:
    """Marks fall on the hours and midnights of the local clock."""
    offset = datetime.fromtimestamp(moment, zone).astimezone(zone).utcoffset()
    return offset.total_seconds() if offset else 0


def _labels(axis: Axis, values: list[float], step: float) -> list[str]:
    if axis.kind == "time":
        moments = [datetime.fromtimestamp(value, axis.zone) for value in values]
        clock = "%H:%M:%S" if step < _MINUTE else "%H:%M"
        return [f"{at:{'%b %d' if step >= _DAY or not (at.hour or at.minute) else clock}}" for at in moments]
    if axis.kind != "number":
        return [axis.written(value) if value or axis.kind == "percent" else "0" for value in values]
    largest = max(map(abs, values), default=0)
    # Enough digits to tell each mark from the next.
    digits = math.ceil(math.log10(max(largest / step, 1))) + 1
    for unit, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if max(unit, 1e4) <= largest < unit * 1e3 and step >= unit / 100:
            return [f"{value / unit:g}{suffix}" if value else "0" for value in values]
    return [number(value, digits) for value in values]


def _log_scale(low: float, high: float) -> Scale:
    margin = max((high / low) ** 0.04 if high < low * 1e100 else 1e4, 1.02) if high > low * 1.001 else 2
    low, high = low / margin, high * margin
    first, last = math.floor(math.log10(low)), math.ceil(math.log10(high))
    decades = math.log10(high) - math.log10(low)
    if decades < 1:
        return Scale(low, high, scale_of(Axis(), low, high).ticks, is_log=True)
    factors = (1,) if decades > 2.5 else (1, 3) if decades > 1.7 else (1, 2, 5)
    powers = range(first, last + 1, math.ceil(decades / (_TICKS + 1)))
    values = [factor * 10.0**power for power in powers for factor in factors]
    return Scale(low, high, [(value, number(value, 3)) for value in values if low <= value <= high], is_log=True)
