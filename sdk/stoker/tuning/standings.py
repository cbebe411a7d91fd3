"""Ranking trials that have come different distances."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from functools import cmp_to_key

from stoker.tuning.trials import Trial

# Nothing is concluded from a curve with fewer points.
FEWEST_POINTS = 3


def standings(trials: Sequence[Trial], maximize: bool) -> list[Trial]:
    """Those of which something is known, from the worst to the best.

    Running ones count too. Where poor trials are stopped early they are the first to end, so that the best of those
    that have ended may well be a poor one.
    """

    def compare(one: Trial, other: Trial) -> int:
        if one.state == other.state == "COMPLETED":
            ours, theirs = ((trial.score or 0) * (1 if maximize else -1) for trial in (one, other))
        else:
            step = min(one.curve[-1][0], other.curve[-1][0])
            ours, theirs = (best_until(trial, step, maximize) for trial in (one, other))
        return (ours > theirs) - (ours < theirs)

    broken = [trial for trial in trials if _has_broken(trial)]
    measured = [trial for trial in trials if _is_measured(trial) and not _has_broken(trial)]
    # Of two that are level, the one that came further is ahead.
    measured.sort(key=lambda trial: trial.curve[-1][0])
    return broken + sorted(measured, key=cmp_to_key(compare))


def best_until(trial: Trial, step: int, maximize: bool) -> float:
    """Higher is better. The best and not the latest, so that one noisy value decides nothing."""
    points = trial.curve[: bisect_right(trial.curve, step, key=lambda point: point[0])]
    values = (value if maximize else -value for _, value in points if math.isfinite(value))
    return max(values, default=-math.inf)


def _has_broken(trial: Trial) -> bool:
    """By what may be its flags' fault, unlike a cancellation or a lost node."""
    has_diverged = trial.state in ("COMPLETED", "STOPPED") and trial.score is None
    return trial.is_over and (has_diverged or trial.state in ("FAILED", "OUT_OF_MEMORY"))


def _is_measured(trial: Trial) -> bool:
    if trial.state == "RUNNING":
        return len(trial.curve) >= FEWEST_POINTS
    return trial.state in ("COMPLETED", "STOPPED") and trial.score is not None and bool(trial.curve)
