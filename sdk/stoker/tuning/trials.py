"""A trial as its sweep sees it, read off the controller's record."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from stoker.artifacts.results import is_over
from stoker.jobs import state_name
from stoker.runs import STOPPED_EARLY, flags_of
from stoker_protos.runs_pb2 import Run

# In the output folder of a sweep that has ended.
REPORT = "report.html"


@dataclass(frozen=True)
class Trial:
    job_id: int
    number: int
    flags: Mapping[str, str]
    # As squeue has it, or else "STOPPED" for one that was stopped early.
    state: str
    # It has left its nodes for good, so all of its metrics are in.
    is_over: bool
    # The metric's last value. None if it has none, or has ended on NaN or infinity.
    score: float | None
    # Steps and values of the metric, if the query asked for them.
    curve: tuple[tuple[int, float], ...] = ()
    metric_names: frozenset[str] = frozenset()

    @classmethod
    def of(cls, run: Run, metric: str) -> "Trial":
        job = run.job
        last = next((summary.last.value for summary in run.metrics if summary.name == metric), math.nan)
        curves = (zip(curve.steps, curve.values, strict=True) for curve in run.curves if curve.name == metric)
        return cls(
            job_id=job.id,
            number=job.request.trial.number,
            flags=flags_of(job.request),
            state="STOPPED" if job.reason == STOPPED_EARLY else state_name(job),
            is_over=is_over(job),
            score=last if math.isfinite(last) else None,
            curve=tuple(next(curves, ())),
            metric_names=frozenset(summary.name for summary in run.metrics),
        )


def best_of(trials: Iterable[Trial], maximize: bool) -> Trial | None:
    """One that completed beats any that was stopped, whose model may never have been saved. Ties go to the first."""

    def rank(trial: Trial) -> tuple[bool, float, int]:
        assert trial.score is not None
        return trial.state == "COMPLETED", trial.score if maximize else -trial.score, -trial.number

    scored = (trial for trial in trials if trial.score is not None and trial.state in ("COMPLETED", "STOPPED"))
    return max(scored, key=rank, default=None)
