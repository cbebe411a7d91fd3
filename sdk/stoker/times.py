"""Lengths of time and moments in time, as Slurm reads and writes them."""

import io
import re
import struct
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from functools import lru_cache
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from stoker.errors import StokerError
from stoker.spelling import quoted
from stoker.text import legible

MAX_SECONDS = 100 * 365 * 86400

_UNLIMITED = ("-1", "infinite", "unlimited")
_DURATION = re.compile(r"(?:([0-9]{1,12})-)?([0-9]{1,12}(?::[0-9]{1,12}){0,2})")
_WITH_UNITS = re.compile(r"([0-9]{1,12})([smhdw])")
_UNIT_SECONDS = {"seconds": 1, "minutes": 60, "hours": 3600, "days": 86400, "weeks": 7 * 86400}

_OFFSET = re.compile(r"now(?:\s*([+-])\s*([0-9]{1,10})\s*([a-z]*))?")
_EPOCH = re.compile(r"uts([0-9]{1,11})")
_NAMED_HOURS = {"midnight": 0, "elevenses": 11, "noon": 12, "fika": 15, "teatime": 16}
_NAMED_DAYS = {"today": 0, "tomorrow": 1}
_CLOCK = re.compile(r"([0-9]{1,2}):([0-9]{2})(?::([0-9]{2}))?\s*([ap]m)?|" + "|".join(_NAMED_HOURS))
_ISO_DATE = re.compile(r"([0-9]{4})-([0-9]{1,2})-([0-9]{1,2})(?:t([0-9]{1,2}))?")
_US_DATE = re.compile(r"([0-9]{1,2})[./]([0-9]{1,2})(?:[./]([0-9]{2}))?|([0-9]{2})([0-9]{2})([0-9]{2})?")
_LONGEST_MOMENT = 64

_LOCAL_ZONE = "/etc/localtime"


def parse_minutes(text: str) -> int:
    """A time limit, rounded up to whole minutes; 0 for none."""
    return -(-parse_seconds(text) // 60)


def parse_seconds(text: str) -> int:
    """From "minutes", "minutes:seconds", "hours:minutes:seconds" or "days-hours[:minutes[:seconds]]"."""
    if text.lower() in _UNLIMITED:
        return 0
    if not (match := _DURATION.fullmatch(text.strip() + ("0" if text.endswith("-") else ""))):
        raise StokerError(f"{quoted(text)} is not a length of time; write minutes, H:MM:SS or D-HH:MM:SS")
    fields = [int(field) for field in match[2].split(":")]
    scales = (3600, 60, 1) if match[1] or len(fields) == 3 else (60, 1)
    seconds = sum(field * scale for field, scale in zip(fields, scales, strict=False))
    return _bounded(86400 * int(match[1] or 0) + seconds, text)


def parse_period(text: str) -> int:
    """Seconds, from "90s", "30m", "1h30m", "2d" or "1w", or from any finite form of --time."""
    if _DURATION.fullmatch(text):
        return parse_seconds(text)
    if not text or _WITH_UNITS.sub("", text.lower()):
        raise StokerError(f"{quoted(text)} is not a length of time; write it as in 90s, 30m, 1h30m, 2d or 1:30:00")
    return _bounded(sum(int(count) * _unit_seconds(unit) for count, unit in _WITH_UNITS.findall(text.lower())), text)


def format_duration(seconds: float) -> str:
    """As squeue has it: "1:05", "2:01:05", "3-02:01:05"."""
    minutes, second = divmod(int(seconds), 60)
    if minutes < 60:
        return f"{minutes}:{second:02}"
    return f"{minutes // 60}:{minutes % 60:02}:{second:02}" if seconds < 86400 else format_clock(seconds)


def format_clock(seconds: float) -> str:
    """As sacct and scontrol have it: "00:01:05", "3-02:01:05"."""
    days, rest = divmod(int(seconds), 86400)
    clock = f"{rest // 3600:02}:{rest // 60 % 60:02}:{rest % 60:02}"
    return f"{days}-{clock}" if days else clock


def parse_moment(text: str, now: float, zone: tzinfo, *, past: bool = False) -> float:
    """From "now+1hour", "16:00", "teatime", "tomorrow", "12/31", "2035-03-04T05:06" and the like.

    A time with no date, or a date with no year, is the next such; with `past`, as sacct wants, the latest.
    """
    words = text.strip().lower()
    if len(words) <= _LONGEST_MOMENT:
        with suppress(ValueError, OverflowError):
            if match := _OFFSET.fullmatch(words):
                offset = int(match[2] or 0) * _unit_seconds(match[3] or "seconds")
                if offset <= MAX_SECONDS:
                    return now - offset if match[1] == "-" else now + offset
            if match := _EPOCH.fullmatch(words):
                return float(match[1])
            return _parse_calendar(words, datetime.fromtimestamp(now, zone), past).timestamp()
    raise StokerError(
        f"Invalid time specification: {quoted(text)}; write it as in now+2hours, 16:00, tomorrow or 2035-03-04T05:06"
    )


def format_moment(at: float, zone: tzinfo, style: str = "", *, now: float = 0) -> str:
    """`style` is SLURM_TIME_FORMAT: "standard", a strftime format, or "relative", which needs `now`."""
    moment = datetime.fromtimestamp(int(at), zone)
    if style == "relative":
        style = _relative_style((moment.date() - datetime.fromtimestamp(now, zone).date()).days)
    if "%" not in style:
        return moment.isoformat()[:19]
    # The C library would work %s out in this process's zone, not in the caller's.
    return moment.strftime(re.sub("%.", lambda code: str(int(at)) if code[0] == "%s" else code[0], legible(style)))


def zone_of(environ: Mapping[str, str]) -> tzinfo:
    """The zone that a C program with these variables would use."""
    return _zone(environ.get("TZ", _LOCAL_ZONE).removeprefix(":"))


def _bounded(seconds: int, text: str) -> int:
    if seconds > MAX_SECONDS:
        raise StokerError(f"{quoted(text)} is more than the limit of {MAX_SECONDS // 86400} days")
    return seconds


def _unit_seconds(unit: str) -> int:
    for name, seconds in _UNIT_SECONDS.items():
        if name.startswith(unit):
            return seconds
    raise ValueError(unit)


def _parse_calendar(words: str, now: datetime, past: bool) -> datetime:
    match = _CLOCK.search(words)
    day = (words[: match.start()].rstrip("- ").removesuffix("t") + words[match.end() :] if match else words).strip()
    clock = _parse_clock(match) if match else time()
    if day in _NAMED_DAYS:
        return datetime.combine(now.date() + timedelta(_NAMED_DAYS[day]), clock, now.tzinfo)
    if iso := _ISO_DATE.fullmatch(day):
        clock = time(int(iso[4])) if iso[4] else clock
        return datetime.combine(date(int(iso[1]), int(iso[2]), int(iso[3])), clock, now.tzinfo)
    if american := _US_DATE.fullmatch(day):
        month, day_of_month, *year = (int(field) for field in american.groups() if field)
        moment = datetime.combine(date(2000 + year[0] if year else now.year, month, day_of_month), clock, now.tzinfo)
        if year or (moment <= now if past else moment > now):
            return moment
        return moment.replace(year=now.year + (-1 if past else 1))
    if day or not match:
        raise ValueError(words)
    moment = datetime.combine(now.date(), clock, now.tzinfo)
    return moment if past or moment > now else moment + timedelta(days=1)


def _parse_clock(match: re.Match[str]) -> time:
    if match[0] in _NAMED_HOURS:
        return time(_NAMED_HOURS[match[0]])
    hour = int(match[1])
    if match[4] and hour <= 12:
        hour = hour % 12 + (12 if match[4] == "pm" else 0)
    return time(hour, int(match[2]), int(match[3] or 0))


def _relative_style(days_ahead: int) -> str:
    if abs(days_ahead) <= 1:
        return ("Ystday %H:%M", "%H:%M:%S", "Tomorr %H:%M")[days_ahead + 1]
    if abs(days_ahead) > 365:
        return "%-d %b %Y"
    return "%a %H:%M" if 0 < days_ahead <= 6 else "%-d %b %H:%M"


@lru_cache(maxsize=16)
def _zone(name: str) -> tzinfo:
    with suppress(OSError, ValueError, ZoneInfoNotFoundError):
        if name != _LOCAL_ZONE:
            return ZoneInfo(name.rpartition("zoneinfo/")[2])
        with open(_LOCAL_ZONE, "rb") as file:
            return ZoneInfo.from_file(file)
    with suppress(ValueError):
        return _posix_zone(name)
    return UTC


def _posix_zone(rule: str) -> tzinfo:
    """A zone such as "CET-1CEST,M3.5.0,M10.5.0/3". The library reads these only as the footer of a zone file."""
    # A daylight-saving name without dates follows the United States, as in the C library.
    if re.fullmatch(r"[A-Za-z]+[-+0-9:]+[A-Za-z]+[-+0-9:]*", rule):
        rule += ",M3.2.0,M11.1.0"
    no_transitions = b"TZif2" + bytes(15) + struct.pack(">6l", 0, 0, 0, 0, 1, 1) + bytes(7)
    return ZoneInfo.from_file(io.BytesIO(2 * no_transitions + f"\n{rule}\n".encode("ascii")))
