"""What a step's cgroup says of its memory. Each function takes the file that has its oom_kill line."""

import os
from contextlib import suppress

# As cgroup v2 and v1 name them.
_PEAKS = ("memory.peak", "memory.max_usage_in_bytes")
_LIMITS = ("memory.max", "memory.limit_in_bytes")
# For no limit, v1 shows nearly the highest number that it can.
_UNLIMITED_FROM = 1 << 62


def oom_kills(counter: str) -> int:
    with suppress(OSError), open(counter, "rb") as counters:
        return sum(int(line.split()[1]) for line in counters if line.startswith(b"oom_kill "))
    return 0


def peak_and_limit(counter: str) -> tuple[int, int]:
    """Of the step or of its job, whichever came nearer to its limit. 0 is unknown, or no limit."""
    step = os.path.dirname(counter)
    figures = [(_bytes(folder, _PEAKS), _bytes(folder, _LIMITS)) for folder in (step, os.path.dirname(step))]
    return max(figures, key=lambda each: each[0] / each[1] if each[1] else -1)


def _bytes(folder: str, names: tuple[str, ...]) -> int:
    for name in names:
        with suppress(OSError, ValueError), open(os.path.join(folder, name), "rb") as file:
            return count if (count := int(file.read())) < _UNLIMITED_FROM else 0
    return 0
