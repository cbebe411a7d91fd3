"""`stoker compare`."""

import asyncio
import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from stoker.client import Cluster, find_layout
from stoker.jobs import state_name
from stoker.reports import differences
from stoker.reports.axes import number
from stoker.reports.comparison import comparison_report
from stoker.reports.curves import in_order, sparklines
from stoker.reports.differences import CodeChange, Comparison, Values
from stoker.reports.gathering import runs_to_compare
from stoker.runs.table import as_document, for_json
from stoker.text import legible
from stoker_cli.admin.choosing import chosen_run
from stoker_cli.admin.listings import AsJson, print_json, print_table
from stoker_cli.admin.messages import say
from stoker_cli.admin.opening import NoOpen, open_in_browser, save_report
from stoker_protos.runs_pb2 import Run

_CURVE_COLUMNS = 32
# The report and --json have the rest.
_MOST_CODE_LINES = 200
_DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


def compare(
    jobs: Annotated[list[str], typer.Argument(metavar="A B [...]", help="Runs. Code is compared with the first's.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Default: runs/compare-A-B.html.")
    ] = None,
    no_open: NoOpen = False,
    as_json: AsJson = False,
) -> None:
    """Show runs' curves together, and what differs in their flags, packages and code, here and in a report."""
    comparison = asyncio.run(_ask(jobs))
    name = f"compare-{'-'.join(str(run.job.id) for run in comparison.runs)}.html"
    if as_json:
        if output:
            save_report(comparison_report(comparison), output, name)
        print_json(_document(comparison))
        return
    path = save_report(comparison_report(comparison), output, name)
    _print(comparison)
    print()
    say(f"Report: {path}")
    if not no_open:
        open_in_browser(path.as_uri())


async def _ask(named: Sequence[str]) -> Comparison:
    async with Cluster.at(find_layout(os.environ)) as cluster:
        job_ids = [(await chosen_run(cluster, job)).job.id for job in named]
        return await differences.compare(cluster, await runs_to_compare(cluster, job_ids))


def _print(comparison: Comparison) -> None:
    runs = comparison.runs
    print_table(
        ("JOB", "NAME", "STATE"), ((str(r.job.id), legible(r.job.request.name), state_name(r.job)) for r in runs)
    )
    if rows := list(_metric_rows(runs)):
        print()
        print_table(("METRIC", "JOB", "LAST", "STEP", "CURVE"), rows)
    _print_values("FLAG", comparison.flags, runs)
    _print_values("SETTING", comparison.settings, runs)
    _print_values("PACKAGE", comparison.packages, runs, comparison.remark_on_packages)
    for change in comparison.code:
        print()
        lines = list(_code_lines(comparison, change))
        for line, colour in lines[:_MOST_CODE_LINES]:
            typer.secho(legible(line.expandtabs()), fg=colour)
        if len(lines) > _MOST_CODE_LINES:
            say(f"and {len(lines) - _MOST_CODE_LINES} more lines, which the report shows")


def _metric_rows(runs: Sequence[Run]) -> Iterator[Sequence[str]]:
    curves = {(curve.name, run.job.id): curve for run in runs for curve in run.curves if curve.steps}
    for name in in_order(name for name, _ in curves):
        own = {run.job.id: curves[name, run.job.id] for run in runs if (name, run.job.id) in curves}
        lines = sparklines(list(own.values()), _CURVE_COLUMNS)
        for (job_id, curve), line in zip(own.items(), lines, strict=True):
            yield name, str(job_id), number(curve.values[-1]), str(curve.steps[-1]), line


def _print_values(heading: str, values: Values, runs: Sequence[Run], remark: str = "") -> None:
    print()
    if values:
        rows = ([name, *("-" if value is None else value for value in each)] for name, each in values.items())
        print_table((heading, *(str(run.job.id) for run in runs)), rows)
    if remark or not values:
        say(remark or f"No {heading.lower()} differs.")


def _code_lines(comparison: Comparison, change: CodeChange) -> Iterator[tuple[str, str | None]]:
    between = f"from {comparison.runs[0].job.id} to {change.job_id}"
    if twin := comparison.twin_of(change):
        yield f"The code changes {between} as it does to {twin}.", None
        return
    if change.remark:
        yield change.remark, None
    elif not change.files:
        yield f"No code differs {between}.", None
    for file in change.files:
        yield f"{file.path}: {file.change} {between}" + f" ({file.remark})" * bool(file.remark), "yellow"
        yield from ((line, _DIFF_COLOURS.get(line[0])) for line in file.diff.split("\n") if line)


def _document(comparison: Comparison) -> dict[str, object]:
    return {
        "runs": list(map(_run_document, comparison.runs)),
        "flags": comparison.flags,
        "settings": comparison.settings,
        "packages": comparison.packages,
        "code": list(map(asdict, comparison.code)),
    }


def _run_document(run: Run) -> dict[str, object]:
    curves = {each.name: {"steps": list(each.steps), "values": list(map(for_json, each.values))} for each in run.curves}
    return as_document(run) | {"curves": curves}
