"""stoker retain: give a job a retention window, or extend the one that it has."""

import os
import time
from functools import partial
from typing import Annotated

import typer

from stoker import selectors
from stoker.client import find_layout
from stoker.errors import StokerError
from stoker.jobs import has_ended
from stoker.times import format_duration, format_moment, parse_period, zone_of
from stoker_cli.admin.choosing import chosen_job
from stoker_cli.invocation import Invocation
from stoker_cli.process import run_in_process
from stoker_protos.controller_pb2 import JobControl, JobQuery

# A window that ends this much earlier than was asked has been cut short, and not just set a moment ago.
_SLACK_SECONDS = 30


def retain(
    words: Annotated[
        list[str],
        typer.Argument(
            metavar="[JOB] PERIOD", help="As in 7 2h. Default: your latest job that waits, runs or is retained."
        ),
    ],
) -> None:
    """Keep a retained job for this long from now, or any other for this long after it ends."""
    *jobs, period = words
    # Alone, a number is likelier to be a job than minutes.
    if len(jobs) > 1 or (not jobs and period.replace("_", "").isdecimal()):
        raise StokerError("give a job and a length of time, as in: stoker retain 7 2h")
    if not (seconds := parse_period(period)):
        raise StokerError("a window cannot be shortened; `stoker release` ends one")
    keep = partial(_retain, next(iter(jobs), None), seconds)
    raise typer.Exit(run_in_process("stoker", keep, find_layout(os.environ)))


async def _retain(named: str | None, seconds: int, call: Invocation) -> int:
    suitable = JobQuery(), JobQuery(include_ended=True, only_retained=True)
    selector = await chosen_job(call.cluster, named, "job that waits, runs or is retained", *suitable)
    name, asked_until = selectors.describe(selector), time.time() + seconds
    outcome = await call.cluster.control_jobs(JobControl(jobs=[selector], retain=JobControl.Retain(seconds=seconds)))
    if outcome.failures:
        raise StokerError(f"cannot retain job {name}: {outcome.failures[0].message}")
    jobs = (await call.cluster.list_jobs(JobQuery(jobs=[selector], include_ended=True))).jobs
    if until := min((job.retained_until for job in jobs if job.retained_until), default=0):
        limit = ", the most that its partition allows" if until < asked_until - _SLACK_SECONDS else ""
        await call.out(f"Job {name} is retained until {format_moment(until, zone_of(call.caller.environ))}{limit}\n")
    if not all(map(has_ended, jobs)):
        await call.out(f"Job {name} will be retained for {format_duration(seconds)} after it ends\n")
    return 0
