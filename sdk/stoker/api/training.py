"""Submitting a training run, or a sweep of them."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from stoker.api import blocking
from stoker.api.job import Job, Status, status_of
from stoker.api.words import OptionValue, Value, option_words, text_of
from stoker.client import Cluster, find_layout
from stoker.errors import StokerError
from stoker.training import files
from stoker.training.origin import Origin
from stoker.training.spec import RunSpec
from stoker.training.submitting import prepare
from stoker.tuning.plan import Tuning, goal_of, split_flags
from stoker.tuning.space import Choice
from stoker.tuning.starting import prepare_sweep
from stoker.tuning.trials import Trial, best_of
from stoker_protos.controller_pb2 import Submitted
from stoker_protos.runs_pb2 import Run, RunQuery

_log = logging.getLogger("stoker")


class Sweep(Job):
    """A sweep's own job. Cancelling it cancels its trials. `Sweep(id)` finds one again."""

    def trials(self) -> list[Status]:
        """Those that have been submitted, in order. One that was stopped early has the reason StoppedEarly."""
        _, runs = blocking.call(self._layout, self._with_trials)
        return [status_of(run) for run in runs]

    def best(self) -> Status | None:
        """The best trial so far, or None if none has ended with a value of the metric."""
        own, runs = blocking.call(self._layout, self._with_trials)
        goal = own.job.request.sweep
        best = best_of((Trial.of(run, goal.metric) for run in runs), goal.maximize)
        return next((status_of(run) for run in runs if best and run.job.id == best.job_id), None)

    async def _with_trials(self, cluster: Cluster) -> tuple[Run, list[Run]]:
        found = (await cluster.list_runs(RunQuery(job_ids=[self.id]))).runs
        if not found or not found[0].job.request.HasField("sweep"):
            raise StokerError(f"job {self.id} is not a sweep of yours")
        trials = (await cluster.list_runs(RunQuery(sweep_id=self.id))).runs
        return found[0], sorted(trials, key=lambda run: run.job.request.trial.number)


def train(
    program: str | os.PathLike[str] | None = None,
    *arguments: Value,
    flags: Mapping[str, Value] | None = None,
    folder: str | os.PathLike[str] = ".",
    config: str | os.PathLike[str] | None = None,
    **options: OptionValue,
) -> Job:
    """Run a program from a snapshot of a folder, as `stoker train --detach` does.

    Args:
        program: A Python, R or shell file in the folder, or any command.
        arguments: For the program, before its flags.
        flags: Each reaches the program as `--name=value`, and is recorded.
        folder: What the snapshot is taken of.
        config: A job file, which the other arguments beat. If it has tuning, the result is a `Sweep`.
        options: Those of `sbatch`, as for `submit`: `machine="standard_gpu"`, `experiment="mnist"`, `nodes=2`.
    """
    file = files.JobFile(RunSpec()) if config is None else files.load(Path(config), Path(folder))
    for note in file.notes:
        _log.warning("%s", note)
    spec = file.running(tuple(map(text_of, () if program is None else (program, *arguments))))
    fixed = {name: text_of(value) for name, value in (flags or {}).items()}
    spec = replace(spec, flags={**spec.flags, **fixed}, tuning=spec.tuning and spec.tuning.without(fixed))
    return (Sweep if spec.tuning else Job)(_start(spec, Path(folder), options))


def sweep(
    program: str | os.PathLike[str],
    *arguments: Value,
    flags: Mapping[str, Value | Sequence[Value]],
    maximize: str | None = None,
    minimize: str | None = None,
    trials: int | None = None,
    parallel: int = 1,
    sampler: str = "auto",
    seed: int | None = None,
    early_stopping: bool = True,
    folder: str | os.PathLike[str] = ".",
    **options: OptionValue,
) -> Sweep:
    """Search for the best flags, as `stoker sweep --detach` does. Each trial is a run, as of `train`.

    Args:
        flags: A list is a choice. A string is read as on the command line, so `"log(1e-4,1e-1)"` is a range.
            Any other value is fixed.
        maximize: The metric to raise. Give this or `minimize`.
        trials: How many. By default 20, or the whole of a grid.
        parallel: How many may be queued or running at once.
        sampler: `"auto"`, `"tpe"`, `"random"` or `"grid"`.
        seed: By default one is drawn, and shown in the sweep's log.
        early_stopping: Whether to cancel trials that fall behind.
    """
    lists = {name: given for name, given in flags.items() if isinstance(given, list | tuple | range)}
    fixed, space = split_flags({name: text_of(given) for name, given in flags.items() if name not in lists})
    space |= {name: Choice(tuple(map(text_of, values))) for name, values in lists.items()}
    in_order = {name: space[name] for name in flags if name in space}
    tuning = Tuning(*goal_of(maximize, minimize), in_order, trials, parallel, sampler, seed, early_stopping)
    spec = RunSpec(tuple(map(text_of, (program, *arguments))), fixed, tuning=tuning)
    return Sweep(_start(spec, Path(folder), options))


def _start(spec: RunSpec, folder: Path, options: Mapping[str, OptionValue]) -> int:
    layout = find_layout(os.environ)
    spec = replace(spec, options=(*spec.options, *option_words(options)))
    origin, tuning = Origin.here(layout, folder.resolve()), spec.tuning

    async def submit(cluster: Cluster) -> Submitted:
        run = await prepare(cluster, spec, origin, tell=_tell)
        return await cluster.submit(await prepare_sweep(cluster, run, tuning, _tell) if tuning else run)

    return blocking.call(layout, submit).job.id


def _tell(remark: str) -> None:
    _log.log(logging.WARNING if remark.startswith("warning") else logging.INFO, "%s", remark)
