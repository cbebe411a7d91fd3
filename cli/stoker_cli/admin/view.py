"""`stoker view`."""

import asyncio
import os
from pathlib import Path
from typing import Annotated

import typer

from stoker.client import Cluster, find_layout
from stoker.reports.gathering import report_of
from stoker_cli.admin.choosing import chosen_run
from stoker_cli.admin.messages import say
from stoker_cli.admin.opening import NoOpen, open_in_browser, save_report


def view(
    job: Annotated[str | None, typer.Argument(help="A run or a sweep. Default: your latest.")] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Default: runs/view-JOB.html.")
    ] = None,
    no_open: NoOpen = False,
) -> None:
    """Write a report of a run's curves, flags, code and output, or of a sweep's trials, and open it."""
    job_id, report = asyncio.run(_ask(job))
    path = save_report(report, output, f"view-{job_id}.html")
    say(str(path))
    if not no_open:
        open_in_browser(path.as_uri())


async def _ask(named: str | None) -> tuple[int, str]:
    async with Cluster.at(find_layout(os.environ)) as cluster:
        job_id = (await chosen_run(cluster, named)).job.id
        return job_id, await report_of(cluster, job_id)
