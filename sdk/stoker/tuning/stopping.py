"""Which running trials to give up: those that have fallen out of the best quarter of the trials that came as far."""

from collections.abc import Sequence

from stoker.tuning.standings import FEWEST_POINTS, best_until
from stoker.tuning.trials import Trial

_KEPT_PART = 0.25
# One lucky trial is no reason to stop another.
_FEWEST_BETTER = 2
# A trial is left alone until it has done this part of what a whole trial does.
_WARM_UP_PART = 0.15


def poor_trials(trials: Sequence[Trial], maximize: bool) -> list[Trial]:
    measured = [trial for trial in trials if trial.curve]
    lengths = [_span(trial) for trial in measured if trial.state == "COMPLETED"]
    running = (trial for trial in measured if trial.state == "RUNNING" and len(trial.curve) >= FEWEST_POINTS)
    return [
        trial
        for trial in running
        if _span(trial) >= _WARM_UP_PART * min(lengths, default=0)
        and _is_behind(trial, [each for each in measured if each is not trial], maximize, bool(lengths))
    ]


def _is_behind(trial: Trial, others: list[Trial], maximize: bool, knows_length: bool) -> bool:
    reached = sorted((other.curve[-1][0] for other in others), reverse=True)
    if len(reached) < _FEWEST_BETTER:
        return False
    first, last = trial.curve[0][0], trial.curve[-1][0]
    # Until one has completed, nobody knows how early it is. So it must trail what others did in half the steps.
    step = min(last if knows_length else (first + last) // 2, reached[_FEWEST_BETTER - 1])
    own = best_until(trial, last, maximize)
    theirs = [best_until(other, step, maximize) for other in others if other.curve[-1][0] >= step]
    better = sum(best > own for best in theirs)
    return better >= _FEWEST_BETTER and better > _KEPT_PART * len(theirs)


def _span(trial: Trial) -> int:
    return trial.curve[-1][0] - trial.curve[0][0] + 1
