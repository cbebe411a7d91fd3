"""What a report does to a run's record."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from stoker import hostlist
from stoker.errors import StokerError
from stoker.runs.names import checked_tree
from stoker.spelling import quoted
from stoker.text import legible
from stoker_protos.runs_pb2 import Curve, Results, Run, RunReport
from stoker_scheduler.runs.curves import extended, summary_of

MAX_POINTS_IN_REPORT = 200_000
MAX_METRICS = 200
MAX_PACKAGES = 5000
_LONGEST_NAME = 256


@dataclass
class Draft:
    """A run's record, and those of its other parts that have changed."""

    run: Run
    curves: dict[str, Curve] = field(default_factory=dict)
    packages: list[str] = field(default_factory=list)


def check(report: RunReport) -> None:
    if max(len(report.curves), sum(len(curve.steps) for curve in report.curves)) > MAX_POINTS_IN_REPORT:
        raise StokerError(f"a report has at most {MAX_POINTS_IN_REPORT} points; send several")
    for curve in report.curves:
        if len(curve.values) != len(curve.steps) or len(curve.times) not in (0, len(curve.steps)):
            raise StokerError(f"the curve {quoted(curve.name)} needs a value and a time for each of its steps")
    if report.HasField("results"):
        checked_tree(report.results.tree)


def apply(draft: Draft, report: RunReport, stored_curve: Callable[[str], Curve]) -> list[str]:
    """Returns what was left out. Nothing is refused for a limit that the sender could not see."""
    warnings = _add_curves(draft, report, stored_curve)
    if report.HasField("results"):
        _add_results(
            draft.run, Results(attempt=report.attempt.number, node=report.results.node, tree=report.results.tree)
        )
    if report.git_commit:
        draft.run.git_commit = _short(report.git_commit)
    if report.packages:
        draft.packages = [_short(package) for package in report.packages[:MAX_PACKAGES]]
    if len(report.packages) > MAX_PACKAGES:
        warnings.append(f"only the first {MAX_PACKAGES} packages are recorded")
    return warnings


def _add_curves(draft: Draft, report: RunReport, stored_curve: Callable[[str], Curve]) -> list[str]:
    summaries, left_out = {summary.name: summary for summary in draft.run.metrics}, []
    for name, news in _by_name(report.curves).items():
        if not 0 < len(name) <= _LONGEST_NAME or (name not in summaries and len(summaries) >= MAX_METRICS):
            left_out.append(name)
            continue
        curve = draft.curves[name] = extended(draft.curves.get(name) or stored_curve(name), news, report.attempt.number)
        summaries[name] = summary_of(curve)
    ordered = Run(metrics=[summaries[name] for name in sorted(summaries)])
    del draft.run.metrics[:]
    draft.run.MergeFrom(ordered)
    limits = f"a run has at most {MAX_METRICS} metrics, with names of 1 to {_LONGEST_NAME} characters"
    return [f"the metric {quoted(name)} is not recorded: {limits}" for name in left_out[:1]]


def _by_name(curves: Iterable[Curve]) -> dict[str, Curve]:
    """Each addition goes over the whole of a curve, so a report makes one for each name."""
    joined: dict[str, Curve] = {}
    for part in (curve for curve in curves if curve.steps):
        name, times = legible(part.name), part.times or [0.0] * len(part.steps)
        joined.setdefault(name, Curve(name=name)).MergeFrom(Curve(steps=part.steps, values=part.values, times=times))
    return joined


def _add_results(run: Run, new: Results) -> None:
    for results in run.results:
        if (results.attempt, results.node) == (new.attempt, new.node):
            results.tree = new.tree
            return
    run.results.append(new)
    # An allocation has its nodes in this order.
    run.results.sort(key=lambda results: (results.attempt, hostlist.sort_key(results.node)))


def _short(text: str) -> str:
    return legible(text[:_LONGEST_NAME])
