"""stoker release: end a job's retention window."""

import os
from functools import partial
from typing import Annotated

import typer

from stoker import selectors
from stoker.client import find_layout
from stoker.errors import StokerError
from stoker_cli.admin.choosing import chosen_job
from stoker_cli.invocation import Invocation
from stoker_cli.process import run_in_process
from stoker_protos.controller_pb2 import JobControl, JobQuery


def release(
    job: Annotated[
        str | None, typer.Argument(help="A job, array or array task. Default: your latest retained.")
    ] = None,
) -> None:
    """Remove what a retained job has kept on its nodes."""
    raise typer.Exit(run_in_process("stoker", partial(_release, job), find_layout(os.environ)))


async def _release(named: str | None, call: Invocation) -> int:
    job = await chosen_job(call.cluster, named, "retained job", JobQuery(include_ended=True, only_retained=True))
    outcome = await call.cluster.control_jobs(JobControl(jobs=[job], end_retention=JobControl.EndRetention()))
    if outcome.failures:
        raise StokerError(f"cannot release job {selectors.describe(job)}: {outcome.failures[0].message}")
    await call.out(f"Released job {selectors.describe(job)}\n")
    return 0
