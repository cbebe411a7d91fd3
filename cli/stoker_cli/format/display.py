"""Times and amounts, as one caller wants them at one moment."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, tzinfo
from typing import Self

from stoker.times import format_moment, zone_of
from stoker.units import format_memory

NULL = "(null)"

_UNIT_BYTES = {unit: 1024**power for power, unit in enumerate("KMGTP", start=1)}
_ARRAY_CHARACTERS = 64


@dataclass(frozen=True)
class Display:
    now: float
    zone: tzinfo
    cluster: str = ""
    time_style: str = ""
    # Where a list of array indices is cut; 0 for nowhere.
    array_characters: int = _ARRAY_CHARACTERS
    # The one unit for all memory, if the caller chose one.
    unit: str = ""
    convert: bool = True
    expand_patterns: bool = False

    @classmethod
    def of(
        cls,
        environ: Mapping[str, str],
        cluster: str,
        *,
        unit: str = "",
        convert: bool = True,
        expand_patterns: bool = False,
    ) -> Self:
        wanted = environ.get("SLURM_BITSTR_LEN", "")
        characters = int(wanted) if wanted.isdecimal() and len(wanted) < 10 else _ARRAY_CHARACTERS
        style = environ.get("SLURM_TIME_FORMAT", "")
        return cls(time.time(), zone_of(environ), cluster, style, characters, unit, convert, expand_patterns)

    def moment(self, at: float | None, missing: str = "Unknown") -> str:
        return format_moment(at, self.zone, self.time_style, now=self.now) if at else missing

    def date_line(self) -> str:
        return datetime.fromtimestamp(self.now, self.zone).ctime() + "\n"

    def memory(self, mb: int) -> str:
        """An amount that was asked for or granted."""
        if self.unit:
            return self._in_unit(mb << 20)
        return format_memory(mb) if self.convert else f"{mb}M"

    def size(self, size_bytes: int) -> str:
        """An amount that was measured."""
        if self.unit:
            return self._in_unit(size_bytes)
        if not self.convert:
            return str(size_bytes)
        kilobytes = size_bytes >> 10
        return f"{kilobytes}K" if kilobytes % 1024 else format_memory(kilobytes >> 10)

    def indices(self, text: str) -> str:
        limit = self.array_characters
        return f"{text[: max(0, limit - 4)]}..." if limit and len(text) >= limit else text

    def _in_unit(self, size_bytes: int) -> str:
        amount = size_bytes / _UNIT_BYTES[self.unit]
        return f"{amount:.{0 if amount.is_integer() else 2}f}{self.unit}" if amount else "0"
