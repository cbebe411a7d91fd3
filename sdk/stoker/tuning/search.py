"""Choosing the next trial's flags. Only the seed and the trials so far decide it, so a restart forgets nothing."""

import itertools
import random
from collections.abc import Iterator, Mapping, Sequence

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial

from stoker.tuning.plan import Tuning
from stoker.tuning.space import Choice, Dimension
from stoker.tuning.standings import standings
from stoker.tuning.trials import Trial

# TPE draws at random until so many trials have a standing.
_RANDOM_AT_FIRST = 10
# Over so few trials TPE finds little more than an even spread does, and trains for longer, since fewer of its trials
# are poor enough to stop. A spread also depends on nothing but the seed.
_SPREAD_AT_FIRST = 20
# In a small space the samplers may keep proposing what has been tried.
_MOST_DRAWS = 20

optuna.logging.set_verbosity(optuna.logging.ERROR)


def next_flags(tuning: Tuning, number: int, trials: Sequence[Trial]) -> dict[str, str]:
    """Values for the flags that vary, which no trial has had if that can be helped."""
    tried = {tuple(trial.flags.get(name) for name in tuning.space) for trial in trials}
    chance = random.Random(f"{tuning.seed} {number}")
    first, others = itertools.tee(_proposals(tuning, number, trials, chance))
    return next((flags for flags in first if tuple(flags.values()) not in tried), None) or next(others)


def _proposals(tuning: Tuning, number: int, trials: Sequence[Trial], chance: random.Random) -> Iterator[dict[str, str]]:
    size = tuning.size
    spread = min(tuning.trial_count, _SPREAD_AT_FIRST) if tuning.sampler == "auto" else 0
    if number <= spread:
        yield _hypercube_point(tuning, number - 1, spread, chance)
    elif tuning.sampler in ("auto", "tpe"):
        seed = chance.getrandbits(32)
        yield _draw(tuning, optuna.samplers.TPESampler(seed=seed, n_startup_trials=_RANDOM_AT_FIRST), trials)
    if tuning.sampler != "grid":
        for _ in range(_MOST_DRAWS):
            yield _draw(tuning, optuna.samplers.RandomSampler(chance.getrandbits(32)), ())
    elif size and tuning.trial_count < size:
        # The first part of a grid would leave its first flag all but fixed.
        yield from (_grid_point(tuning.space, chance.randrange(size)) for _ in range(_MOST_DRAWS))
    yield from (_grid_point(tuning.space, index) for index in range(size or 0))


def _hypercube_point(tuning: Tuning, index: int, count: int, chance: random.Random) -> dict[str, str]:
    """Of a Latin hypercube: each flag's values are cut into `count` equal parts, and each part is tried once."""
    flags = {}
    for name, dimension in tuning.space.items():
        parts = random.Random(f"{tuning.seed} flag {name}").sample(range(count), count)
        flags[name] = dimension.quantile((parts[index] + chance.random()) / count)
    return flags


def _grid_point(space: Mapping[str, Dimension], index: int) -> dict[str, str]:
    """The last flag changes fastest. Optuna's own grid would hold every point in memory."""
    flags = {}
    for name, dimension in reversed(list(space.items())):
        index, position = divmod(index, dimension.size or 1)
        flags[name] = dimension.at(position)
    return dict(reversed(flags.items()))


def _draw(tuning: Tuning, sampler: optuna.samplers.BaseSampler, trials: Sequence[Trial]) -> dict[str, str]:
    distributions = {name: _distribution(dimension) for name, dimension in tuning.space.items()}
    study = optuna.create_study(sampler=sampler, direction="maximize")
    # In the order of their numbers, since TPE gives old trials less weight.
    ranked = sorted(enumerate(standings(trials, tuning.maximize)), key=lambda pair: pair[1].number)
    study.add_trials(lesson for rank, trial in ranked if (lesson := _lesson(trial, rank, tuning, distributions)))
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


def _lesson(trial: Trial, rank: int, tuning: Tuning, distributions: dict[str, BaseDistribution]) -> FrozenTrial | None:
    """TPE goes by the order of the values alone, so a rank serves as one."""
    try:
        return optuna.trial.create_trial(
            value=rank,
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
