"""The report of a sweep."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from stoker.jobs import has_ended
from stoker.reports import parts
from stoker.reports.axes import Axis, duration, number
from stoker.reports.charts import Series, chart, chart_grid
from stoker.reports.contents import Code
from stoker.reports.curves import axis_for, curve_chart, run_name
from stoker.reports.markup import Content, Html, tag
from stoker.reports.run import code_section, facts_of, place_of
from stoker.text import legible
from stoker.tuning.trials import Trial, best_of
from stoker_protos.runs_pb2 import Run

# A flag whose values differ by this much was most likely drawn from a logarithmic range.
_LOG_RATIO = 30
_MOST_CATEGORIES = 6
_SPREAD = 0.04
_BEST, _COMPLETED, _RUNNING = 1, 0, 2


@dataclass(frozen=True)
class SweepRuns:
    own: Run
    # Some have the curve of the sweep's metric.
    trials: Sequence[Run]

    @cached_property
    def ranked(self) -> list[Trial]:
        """The best first, and those without a score last."""
        goal = self.own.job.request.sweep

        def rank(trial: Trial) -> tuple[bool, bool, float, int]:
            score = (trial.score or 0) * (-1 if goal.maximize else 1)
            return trial.score is None, trial.state != "COMPLETED", score, trial.number

        return sorted((Trial.of(run, goal.metric) for run in self.trials), key=rank)

    @cached_property
    def best(self) -> Trial | None:
        return best_of(self.ranked, self.own.job.request.sweep.maximize)


def sweep_report(sweep: SweepRuns, example: Run, code: Code) -> Html:
    """The code is that of `example`."""
    own = sweep.own
    # The sweep's own job writes one as its last act, and that must not say "running" for ever.
    is_closing = not has_ended(own.job) and sweep.trials and all(trial.is_over for trial in sweep.ranked)
    title = legible(own.job.request.name), " ", None if is_closing else parts.state_badge(own.job)
    facts = {"Goal": goal_of(own)} | facts_of(own) | {"Nodes": "", "Machine": ""}
    return parts.document(
        f"Sweep {run_name(own)}",
        parts.heading(place_of(own, "Sweep"), title, parts.facts(facts)),
        sweep_sections(sweep),
        code_section(example, code),
    )


def goal_of(own: Run) -> str:
    goal = own.job.request.sweep
    return f"{'Maximize' if goal.maximize else 'Minimize'} {goal.metric}"


def sweep_sections(sweep: SweepRuns, link: parts.Linker = None, most_rows: int | None = None) -> list[Html]:
    goal = sweep.own.job.request.sweep
    flag_charts = (_flag_chart(sweep, flag) for flag in goal.varied_flags)
    return [
        _figures(sweep),
        parts.section("The best trial", _best(sweep, link)),
        parts.section("Progress", chart_grid((_progress(sweep), _curves(sweep)))),
        parts.section(f"Each flag against {goal.metric}", chart_grid(flag_charts)),
        parts.section("Trials", _table(sweep, link, most_rows) if sweep.trials else parts.remark("None yet.")),
    ]


def _figures(sweep: SweepRuns) -> Html:
    goal, best = sweep.own.job.request.sweep, sweep.best
    states = Counter(parts.state_word(run.job) for run in sweep.trials)
    tally = ", ".join(f"{count} {state}" for state, count in states.most_common())
    gpu_hours = sum(run.gpu_seconds for run in sweep.trials) / 3600
    return parts.figures(
        (
            (f"Best {goal.metric}", _score(best), f"trial {best.number}" if best else ""),
            ("Trials", f"{len(sweep.trials):,} of {goal.trials:,}", tally),
            (
                "Time in trials",
                duration(sum(run.run_seconds for run in sweep.trials)),
                f"{number(gpu_hours, 3)} GPU-hours" if gpu_hours else "",
            ),
        )
    )


def _best(sweep: SweepRuns, link: parts.Linker) -> Content:
    if (best := sweep.best) is None:
        return parts.remark(f"No trial has ended with a value of {sweep.own.job.request.sweep.metric}.")
    varied = sweep.own.job.request.sweep.varied_flags
    flags = sorted(best.flags.items(), key=lambda flag: flag[0] not in varied)
    fetch = parts.code(f"stoker collect {best.job_id}")
    return (
        parts.facts({name: parts.code(value) for name, value in flags}),
        parts.remark(f"Trial {best.number} is job ", parts.job_link(best.job_id, link), ". ", fetch, " downloads it."),
    )


def _progress(sweep: SweepRuns) -> Html:
    goal, leader = sweep.own.job.request.sweep, None
    records = []
    for trial in sorted(sweep.ranked, key=lambda trial: trial.number):
        leader = best_of(filter(None, (leader, trial)), goal.maximize)
        if leader and leader.score is not None:
            records.append((trial.number, leader.score))
    dots = _dots(sweep, {trial.job_id: trial.number for trial in sweep.ranked})
    series = [Series("best so far", records, _BEST, style="steps"), *dots]
    return chart(f"{goal.metric} of each trial", series, Axis("trial"), _score_axis(sweep))


def _curves(sweep: SweepRuns) -> Html:
    drawn = [trial for trial in sweep.ranked if trial.curve]
    colours = (_BEST, _COMPLETED, _RUNNING)
    series = [
        Series(f"trial {trial.number}", trial.curve, colours[place % len(colours)], muted=place >= len(colours))
        for place, trial in enumerate(drawn)
    ]
    return curve_chart(f"{sweep.own.job.request.sweep.metric} during the trials", series)


def _flag_chart(sweep: SweepRuns, flag: str) -> Html:
    texts = {trial.job_id: trial.flags[flag] for trial in sweep.ranked if flag in trial.flags}
    values = {text: _as_number(text) for text in texts.values()}
    are_numbers = all(map(math.isfinite, values.values()))
    is_choice = len(values) <= min(_MOST_CATEGORIES, len(texts) / 2)
    if are_numbers and not is_choice:
        axis = axis_for(values.values(), flag, _LOG_RATIO)
    else:
        categories = sorted(values, key=lambda text: (values[text] if are_numbers else 0, text))
        axis, values = Axis(flag, categories=categories), {text: place for place, text in enumerate(categories)}
    # Trials with the same choice are spread a little, so that they do not hide each other.
    across = {job: values[text] + (job % 7 - 3) * _SPREAD * bool(axis.categories) for job, text in texts.items()}
    return chart(f"{sweep.own.job.request.sweep.metric} by {flag}", _dots(sweep, across), axis, _score_axis(sweep))


def _dots(sweep: SweepRuns, across: dict[int, float]) -> list[Series]:
    """Each trial's score, at the place that `across` has for its job."""
    kinds: dict[str, list[tuple[float, float, str]]] = {"ended early": [], "running": [], "completed": [], "best": []}
    for trial in sweep.ranked:
        if trial.score is not None and trial.job_id in across:
            ending = "completed" if trial.state == "COMPLETED" else "ended early" if trial.is_over else "running"
            kind = "best" if trial is sweep.best else ending
            kinds[kind].append((across[trial.job_id], trial.score, f"trial {trial.number}"))
    colours = {"best": _BEST, "completed": _COMPLETED, "running": _RUNNING}
    return [
        Series(
            kind,
            [(x, score) for x, score, _ in dots],
            colours.get(kind),
            style="dots",
            muted=kind not in colours,
            labels={(x, score): label for x, score, label in dots},
        )
        for kind, dots in kinds.items()
        if dots
    ]


def _score_axis(sweep: SweepRuns) -> Axis:
    return axis_for(trial.score for trial in sweep.ranked if trial.score is not None)


def _table(sweep: SweepRuns, link: parts.Linker, most_rows: int | None) -> Content:
    goal, runs = sweep.own.job.request.sweep, {run.job.id: run for run in sweep.trials}

    def cells(trial: Trial) -> Iterator[Content]:
        run = runs[trial.job_id]
        last = next((metric.last for metric in run.metrics if metric.name == goal.metric), None)
        score = number(last.value) if last else parts.ABSENT
        yield from (str(trial.number), parts.job_link(trial.job_id, link), parts.state_badge(run.job))
        yield tag("b", score) if trial is sweep.best else score
        yield from (parts.code(trial.flags.get(flag)) for flag in goal.varied_flags)
        yield from (f"{last.step:,}" if last else parts.ABSENT, duration(run.run_seconds))

    listed = sweep.ranked[:most_rows]
    headings = ("Trial", "Job", "State", goal.metric, *goal.varied_flags, "Last step", "Ran for")
    return (
        parts.table(headings, (list(cells(trial)) for trial in listed), numeric=range(3, len(headings))),
        parts.remark(f"The best {len(listed)} of {len(runs):,}.") if len(listed) < len(runs) else None,
    )


def _score(trial: Trial | None) -> Content:
    return parts.ABSENT if trial is None or trial.score is None else number(trial.score)


def _as_number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan
