"""What a sweep searches, for what, and how hard."""

import math
from collections.abc import Container, Mapping
from dataclasses import dataclass, replace

from stoker.errors import StokerError
from stoker.text import counted
from stoker.tuning.space import Dimension, parse_dimension

SAMPLERS = ("auto", "tpe", "random", "grid")
DEFAULT_TRIALS = 20
MAX_TRIALS = 1000
MAX_SEED = 2**32 - 1


@dataclass(frozen=True)
class Tuning:
    metric: str
    maximize: bool
    # The flags that vary. Those that do not are the run's own.
    space: Mapping[str, Dimension]
    # None stands for the whole of a grid, or else DEFAULT_TRIALS.
    trials: int | None = None
    parallel: int = 1
    sampler: str = "auto"
    # None draws one, which is then recorded.
    seed: int | None = None
    early_stopping: bool = True

    def __post_init__(self) -> None:
        if not self.metric:
            raise StokerError("a sweep needs a metric to maximize or minimize, such as val_accuracy")
        if not self.space:
            raise StokerError("a sweep needs a flag that varies, such as lr=log(1e-4,1e-1) or units=64,128")
        if self.sampler not in SAMPLERS:
            raise StokerError(f"there is no sampler {self.sampler!r}; use {', '.join(SAMPLERS)}")
        for name, dimension in self.space.items():
            if self.sampler == "grid" and dimension.size is None:
                raise StokerError(f"a grid cannot cover {name}={dimension}; list its values, or give it a step")
        if not 0 < self.trial_count <= MAX_TRIALS:
            raise StokerError(f"a sweep has from 1 to {MAX_TRIALS} trials, not {self.trials or self.trial_count}")
        if self.parallel < 1:
            raise StokerError(f"at least 1 trial must run at a time, not {self.parallel}")
        if self.seed is not None and not 0 <= self.seed <= MAX_SEED:
            raise StokerError(f"a seed is from 0 to {MAX_SEED}, not {self.seed}")

    @property
    def size(self) -> int | None:
        """How many different trials there can be, or None if there is no end to them."""
        sizes = [dimension.size or 0 for dimension in self.space.values()]
        return math.prod(sizes) or None

    @property
    def trial_count(self) -> int:
        """No trial is run twice, so a small space ends the sweep sooner."""
        usual = (self.size or 0) if self.sampler == "grid" else DEFAULT_TRIALS
        wanted = usual if self.trials is None else self.trials
        return min(wanted, self.size or wanted)

    def without(self, fixed: Container[str]) -> "Tuning | None":
        """The search that is left when these flags are given one value each, if any is."""
        space = {name: dimension for name, dimension in self.space.items() if name not in fixed}
        return replace(self, space=space) if space else None

    def describe(self) -> str:
        goal = f"{'Maximizing' if self.maximize else 'Minimizing'} {self.metric}"
        seed = "" if self.seed is None else f" (seed {self.seed})"
        return (
            f"{goal} over {counted(self.trial_count, 'trial')}, {self.parallel} at a time, "
            f"with the {self.sampler} sampler{seed} and {'' if self.early_stopping else 'no '}early stopping."
        )


def goal_of(maximize: str | None, minimize: str | None) -> tuple[str, bool]:
    """The metric, and whether higher is better."""
    if bool(maximize) == bool(minimize):
        raise StokerError("a sweep needs one metric to maximize or to minimize, as in --maximize val_accuracy")
    return maximize or minimize or "", bool(maximize)


def split_flags(flags: Mapping[str, str]) -> tuple[dict[str, str], dict[str, Dimension]]:
    """A sweep's flags, as they are typed: those that are fixed, and those that vary."""
    fixed: dict[str, str] = {}
    space: dict[str, Dimension] = {}
    for name, text in flags.items():
        try:
            parsed = parse_dimension(text)
        except StokerError as error:
            raise StokerError(f"flag {name}: {error}") from None
        if isinstance(parsed, str):
            fixed[name] = parsed
        else:
            space[name] = parsed
    return fixed, space
