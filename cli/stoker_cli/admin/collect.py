"""stoker collect: download a run's output folder."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from stoker.artifacts import collecting
from stoker.client import find_layout
from stoker.errors import NotFound
from stoker_cli.admin.choosing import chosen_run
from stoker_cli.admin.messages import note, say
from stoker_cli.invocation import Invocation
from stoker_cli.process import run_in_process
from stoker_cli.transfers import progress_bar


def collect(
    jobs: Annotated[
        list[str] | None, typer.Argument(metavar="[JOB]...", help="Runs' jobs. Default: your latest run.")
    ] = None,
    into: Annotated[Path, typer.Option(metavar="FOLDER", help="Where each run gets a folder.")] = collecting.RUNS,
) -> None:
    """Download a run's logs and results into runs/JOB. Run again, it fetches what is new, and keeps your edits."""
    raise typer.Exit(run_in_process("stoker", partial(_collect, jobs or [None], into), find_layout(os.environ)))


async def _collect(named: Sequence[str | None], into: Path, call: Invocation) -> int:
    status = 0
    for job_id in [(await chosen_run(call.cluster, name)).job.id for name in named]:
        try:
            with progress_bar(f"collecting job {job_id}") as progress:
                collected = await collecting.collect(call.cluster, job_id, into, progress)
        except NotFound as error:
            await call.error(str(error))
            status = 1
            continue
        for warning in collected.warnings:
            note(warning)
            status = 1
        say(f"Job {job_id}: {collected.summary()}.{'' if collected.is_final else ' It is not over yet.'}")
    return status
