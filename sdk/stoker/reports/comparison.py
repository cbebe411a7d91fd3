"""The report of several runs side by side."""

from collections.abc import Sequence

from stoker.reports import parts
from stoker.reports.axes import duration, number
from stoker.reports.charts import swatch
from stoker.reports.curves import in_order, metric_charts
from stoker.reports.differences import CodeChange, Comparison, FileChange, Values
from stoker.reports.markup import Content, Html, markup, tag
from stoker.text import counted, legible
from stoker_protos.runs_pb2 import Run

_MOST_FILES, _OPEN_FILES = 200, 5


def comparison_report(comparison: Comparison) -> Html:
    ids = [str(run.job.id) for run in comparison.runs]
    title = f"Runs {', '.join(ids[:-1])} and {ids[-1]}"
    return parts.document(title, parts.heading("Comparison", title), comparison_sections(comparison))


def comparison_sections(comparison: Comparison, link: parts.Linker = None) -> list[Html]:
    runs = comparison.runs
    names = [markup(swatch(colour), parts.job_link(run.job.id, link)) for colour, run in enumerate(runs)]

    def side_by_side(heading: str, values: Values, otherwise: str) -> Html:
        rows = ([parts.code(name), *map(parts.code, each)] for name, each in values.items())
        return _columns(parts.table((heading, *names), rows)) if values else parts.remark(otherwise)

    packages, unknown = comparison.packages, comparison.remark_on_packages
    return [
        parts.section("Results", _columns(parts.table(("Run", *names), _results(runs)))),
        parts.section("Curves", metric_charts(runs)),
        parts.section("Flags that differ", side_by_side("Flag", comparison.flags, "They have the same flags.")),
        parts.section("Code that differs", (_code(comparison, change) for change in comparison.code)),
        parts.section(
            "Packages that differ",
            side_by_side("Package", packages, unknown or "They have the same packages."),
            parts.remark(unknown) if packages and unknown else None,
        ),
        parts.section("Settings that differ", side_by_side("Setting", comparison.settings, "They asked for the same.")),
    ]


def _columns(table: Html) -> Html:
    """A run has the same column in every table."""
    return tag("div", table, class_="side-by-side")


def _results(runs: Sequence[Run]) -> list[list[Content]]:
    last = [{metric.name: number(metric.last.value) for metric in run.metrics} for run in runs]
    rows: list[list[Content]] = [
        ["Name", *(legible(run.job.request.name) for run in runs)],
        ["State", *(parts.state_badge(run.job) for run in runs)],
        ["Ran for", *(duration(run.run_seconds) for run in runs)],
    ]
    if any(run.gpu_seconds for run in runs):
        rows.append(["GPU-hours", *(number(run.gpu_seconds / 3600, 3) for run in runs)])
    for name in in_order(name for values in last for name in values):
        rows.append([parts.code(name), *(values.get(name, parts.ABSENT) for values in last)])
    return rows


def _code(comparison: Comparison, change: CodeChange) -> Content:
    title = tag("h3", f"From {comparison.runs[0].job.id} to {change.job_id}")
    if twin := comparison.twin_of(change):
        return title, parts.remark(f"The same changes as to {twin}.")
    left_out = len(change.files) - _MOST_FILES
    return (
        title,
        parts.remark(change.remark or "They have the same code.") if change.remark or not change.files else None,
        (_file(file, is_open=place < _OPEN_FILES) for place, file in enumerate(change.files[:_MOST_FILES])),
        parts.remark(f"And {counted(left_out, 'more file')}.") if left_out > 0 else None,
    )


def _file(file: FileChange, is_open: bool) -> Html:
    if file.diff:
        return parts.fold(parts.code(file.path), file.change, parts.diff(file.diff), is_open=is_open)
    return tag("div", parts.code(file.path), tag("small", f"{file.change}: {file.remark}"), class_="unfolded")
