"""Reading the clock so that it shows when it has been set."""

import time
from pathlib import Path

from stoker_scheduler.core.history import ClockSetting

_BOOT_ID = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
_STEADY_READING_SECONDS = 0.05


def read_clock() -> tuple[float, ClockSetting]:
    while True:
        uptime, now = time.monotonic(), time.time()
        # A process that was held up between the two would take that for a jump.
        if time.monotonic() - uptime < _STEADY_READING_SECONDS:
            return now, ClockSetting(_BOOT_ID, now - uptime)
