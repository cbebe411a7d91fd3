"""`stoker check`."""

import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from stoker.checking import Report, check_script
from stoker.errors import StokerError
from stoker.script import MAX_SCRIPT_BYTES
from stoker.text import legible
from stoker.times import zone_of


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
    name = legible(str(path))
    try:
        return check_script(name, _read(path), zone_of(os.environ))
    except StokerError as error:
        return Report(name, error=legible(str(error)))


def _read(path: Path) -> bytes:
    try:
        if path == Path("-"):
            return sys.stdin.buffer.read(MAX_SCRIPT_BYTES + 1)
        with path.open("rb") as file:
            return file.read(MAX_SCRIPT_BYTES + 1)
    except OSError as error:
        raise StokerError(f"Unable to open file: {error.strerror}") from None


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
