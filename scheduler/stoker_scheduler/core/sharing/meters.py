"""Usage that grows while jobs run and fades with a half-life.

Between two changes it follows a formula, so nothing has to be visited as time passes.
"""

from collections.abc import Sequence
from math import exp, expm1, log

# The places in a vector of amounts. BILLING is what fair share counts.
JOBS, CPUS, MEMORY, NODES, GPUS, BILLING = range(6)
BY_TRES = {"": JOBS, "cpu": CPUS, "mem": MEMORY, "node": NODES, "gres/gpu": GPUS}
Amounts = Sequence[float]
NOTHING: Amounts = (0.0,) * 6


def plus(first: Amounts, second: Amounts, times: float = 1) -> Amounts:
    """Spelt out, because each start and end of a job does this a dozen times."""
    (a, b, c, d, e, f), (u, v, w, x, y, z) = first, second
    return a + times * u, b + times * v, c + times * w, d + times * x, e + times * y, f + times * z


def fading(half_life: float, seconds: float) -> tuple[float, float]:
    """After so long: what is left of earlier usage, and of each unit that was held throughout."""
    seconds = max(0, seconds)
    if not half_life:
        return 1, seconds
    rate = log(2) / half_life
    return exp(-rate * seconds), -expm1(-rate * seconds) / rate


class Tally:
    """What some jobs, such as an account's, hold and have used."""

    __slots__ = ("_at", "_ends", "_limited", "_used", "charged", "half_life", "held", "submitted")

    def __init__(self, half_life: float, now: float) -> None:
        self.half_life = half_life
        # Pending or running, with each task of an array.
        self.submitted = 0
        # What they hold, and the same by the usage factors of their QOS.
        self.held = self.charged = NOTHING
        self._used, self._at = NOTHING, now
        # For the jobs with a time limit: the sum of their charges, and of each times its end.
        self._limited = self._ends = NOTHING

    def used(self, kind: int, now: float) -> float:
        """In seconds times the amount."""
        left, added = fading(self.half_life, now - self._at)
        return max(0, self._used[kind] * left + self.charged[kind] * added)

    def promised(self, kind: int, now: float) -> float:
        """What running jobs will yet use, if they run to their time limits."""
        return max(0, self._ends[kind] - self._limited[kind] * now)

    def add_usage(self, amounts: Amounts, seconds: float, now: float) -> None:
        if now != self._at:
            left, added = fading(self.half_life, now - self._at)
            self._used, self._at = plus(plus(NOTHING, self._used, left), self.charged, added), now
        if seconds:
            self._used = plus(self._used, amounts, seconds)

    def hold(self, held: Amounts, charged: Amounts, ends_at: float, sign: int) -> None:
        """Bring the usage up to date first."""
        self.held, self.charged = plus(self.held, held, sign), plus(self.charged, charged, sign)
        if not self.held[JOBS]:
            # Rounding must leave nothing behind to be charged for ever.
            self.held = self.charged = self._limited = self._ends = NOTHING
        elif ends_at:
            self._limited, self._ends = plus(self._limited, charged, sign), plus(self._ends, charged, sign * ends_at)
