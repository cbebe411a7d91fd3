"""`stoker check`."""

import json
import os
import re
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import typer

from stoker import directives, pitfalls
from stoker.errors import StokerError
from stoker.options.job import JobOptions
from stoker.options.job.commands import NO_HETEROGENEOUS_JOBS
from stoker.options.job.summary import summarize
from stoker.pitfalls import Pitfall
from stoker.script import MAX_SCRIPT_BYTES, clean
from stoker.text import legible
from stoker.times import zone_of

_NEXT_COMPONENT = re.compile(rb"^#SBATCH\s+(?:hetjob|packjob)\b", re.MULTILINE)


@dataclass
class Report:
    script: str
    request: dict[str, str] = field(default_factory=dict)
    # Line 0 stands for the header as a whole.
    warnings: list[Pitfall] = field(default_factory=list)
    error: str | None = None


def check(
    scripts: Annotated[list[Path], typer.Argument(metavar="SCRIPT...", help="Job scripts; - is standard input.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print a list with an object for each script.")] = False,
) -> None:
    """Show what a script's #SBATCH lines ask for, and warn of what Slurm would pass over in silence.

    It needs no cluster, and fails only for what sbatch would refuse on any.
    """
    reports = [examine(path) for path in scripts]
    if as_json:
        print(json.dumps([_as_object(report) for report in reports], indent=2))
    else:
        # As bytes, since a script's text need not fit the locale.
        typer.echo("\n\n".join("\n".join(map(legible, _as_lines(report))) for report in reports).encode())
    raise typer.Exit(1 if any(report.error for report in reports) else 0)


def examine(path: Path) -> Report:
    report = Report(legible(str(path)))
    try:
        _fill(report, _read(path))
    except StokerError as error:
        report.error = legible(str(error))
    report.warnings.sort(key=lambda pitfall: pitfall.line)
    return report


def _read(path: Path) -> bytes:
    try:
        if path == Path("-"):
            return sys.stdin.buffer.read(MAX_SCRIPT_BYTES + 1)
        with path.open("rb") as file:
            return file.read(MAX_SCRIPT_BYTES + 1)
    except OSError as error:
        raise StokerError(f"Unable to open file: {error.strerror}") from None


def _fill(report: Report, content: bytes) -> None:
    script = clean(content)
    if script != content:
        report.warnings.append(Pitfall(1, "Stoker reads these line endings and this encoding, but Slurm would not"))
    # A heterogeneous header is well formed, so its first component is still worth checking.
    if component := _NEXT_COMPONENT.search(script, 0, directives.header_length(script)):
        line = script.count(b"\n", 0, component.start()) + 1
        report.warnings.append(Pitfall(line, f"Slurm accepts this, but Stoker will not: {NO_HETEROGENEOUS_JOBS}"))
        script = script[: component.start()]
    report.warnings += pitfalls.in_layout(script)
    options = directives.with_directives(script, JobOptions(time.time(), zone_of(os.environ)))
    report.request = summarize(options)
    report.warnings += pitfalls.in_options(script, options)
    report.warnings += (Pitfall(0, text) for text in options.warnings)


def _as_object(report: Report) -> dict[str, object]:
    warnings = [{"line": line or None, "text": legible(text)} for line, text in report.warnings]
    return {"script": report.script, "request": report.request, "warnings": warnings, "error": report.error}


def _as_lines(report: Report) -> Iterator[str]:
    if report.error is None:
        yield f"{report.script} asks for{':' if report.request else ' nothing, so it gets the defaults.'}"
        width = max(map(len, report.request), default=0)
        yield from (f"  {label:{width}}  {value}" for label, value in report.request.items())
    for line, text in report.warnings:
        yield f"{report.script}: warning: {f'line {line}: ' if line else ''}{text}"
    if report.error:
        yield f"{report.script}: error: {report.error}"
