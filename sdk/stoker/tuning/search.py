"""Choosing the next trial's flags. Only the seed and the trials so far decide it, so a restart forgets nothing."""

import itertools
import random
from collections.abc import Iterator, Mapping, Sequence

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState

from stoker.tuning.plan import Tuning
from stoker.tuning.space import Choice, Dimension
from stoker.tuning.trials import Trial

# TPE learns from the trials that have ended, and draws at random until there are so many.
_RANDOM_AT_FIRST = 8
# In a small space the samplers may keep proposing what has been tried.
_MOST_DRAWS = 20

optuna.logging.set_verbosity(optuna.logging.ERROR)


def next_flags(tuning: Tuning, number: int, trials: Sequence[Trial]) -> dict[str, str]:
    """Values for the flags that vary, which no trial has had if that can be helped."""
    tried = {tuple(trial.flags.get(name) for name in tuning.space) for trial in trials}
    chance = random.Random(f"{tuning.seed} {number}")
    first, others = itertools.tee(_proposals(tuning, trials, chance))
    return next((flags for flags in first if tuple(flags.values()) not in tried), None) or next(others)


def _proposals(tuning: Tuning, trials: Sequence[Trial], chance: random.Random) -> Iterator[dict[str, str]]:
    size = tuning.size
    if tuning.sampler == "tpe":
        seed = chance.getrandbits(32)
        yield _draw(tuning, optuna.samplers.TPESampler(seed=seed, n_startup_trials=_RANDOM_AT_FIRST), trials)
    if tuning.sampler != "grid":
        for _ in range(_MOST_DRAWS):
            yield _draw(tuning, optuna.samplers.RandomSampler(chance.getrandbits(32)), ())
    elif size and tuning.trial_count < size:
        # The first part of a grid would leave its first flag all but fixed.
        yield from (_grid_point(tuning.space, chance.randrange(size)) for _ in range(_MOST_DRAWS))
    yield from (_grid_point(tuning.space, index) for index in range(size or 0))


def _grid_point(space: Mapping[str, Dimension], index: int) -> dict[str, str]:
    """The last flag changes fastest. Optuna's own grid would hold every point in memory."""
    flags = {}
    for name, dimension in reversed(list(space.items())):
        index, position = divmod(index, dimension.size or 1)
        flags[name] = dimension.at(position)
    return dict(reversed(flags.items()))


def _draw(tuning: Tuning, sampler: optuna.samplers.BaseSampler, trials: Sequence[Trial]) -> dict[str, str]:
    distributions = {name: _distribution(dimension) for name, dimension in tuning.space.items()}
    study = optuna.create_study(sampler=sampler, direction="maximize" if tuning.maximize else "minimize")
    study.add_trials(lesson for trial in trials if (lesson := _lesson(trial, tuning, distributions)))
    drawn = study.ask(distributions).params
    return {
        name: drawn[name] if isinstance(dimension, Choice) else dimension.nearest(drawn[name])
        for name, dimension in tuning.space.items()
    }


def _distribution(dimension: Dimension) -> BaseDistribution:
    if isinstance(dimension, Choice):
        return CategoricalDistribution(dimension.values)
    # Optuna wants a range to end on a step.
    high = float(dimension.at(dimension.size - 1)) if dimension.size else dimension.high
    if dimension.integer:
        return IntDistribution(int(dimension.low), int(high), dimension.log, int(dimension.step or 1))
    return FloatDistribution(dimension.low, high, dimension.log, dimension.step)


def _lesson(trial: Trial, tuning: Tuning, distributions: dict[str, BaseDistribution]) -> FrozenTrial | None:
    """TPE ranks a pruned trial below those that completed, and one with no value last, so it avoids crashes."""
    if not trial.is_over or trial.state not in ("COMPLETED", "STOPPED", "FAILED", "OUT_OF_MEMORY"):
        return None
    is_complete = trial.state == "COMPLETED" and trial.score is not None
    stopped_at = trial.curve[-1:] if trial.state == "STOPPED" else ()
    try:
        return optuna.trial.create_trial(
            state=TrialState.COMPLETE if is_complete else TrialState.PRUNED,
            value=trial.score if is_complete else None,
            intermediate_values=dict(stopped_at),
            params={name: _parameter(dimension, trial.flags[name]) for name, dimension in tuning.space.items()},
            distributions=distributions,
        )
    except (KeyError, ValueError):
        # It was added by hand, with --trial, and lies outside the space.
        return None


def _parameter(dimension: Dimension, text: str) -> str | float:
    if isinstance(dimension, Choice):
        return text
    return int(text) if dimension.integer else float(text)
