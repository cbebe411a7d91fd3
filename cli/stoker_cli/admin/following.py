"""Submitting a run from a terminal, and staying with it: through its wait, its log and its collection."""

import asyncio
import os
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress

from stoker.artifacts.collecting import collect
from stoker.client import Cluster, find_layout
from stoker.errors import StokerError
from stoker.exits import shell_status
from stoker.jobs import state_name
from stoker.training.origin import Origin
from stoker_cli.admin.logs import print_log
from stoker_cli.admin.messages import note
from stoker_cli.invocation import Invocation
from stoker_cli.process import run_in_process
from stoker_cli.transfers import progress_bar
from stoker_protos.controller_pb2 import JobSelector, JobWait, Submission, Submitted
from stoker_protos.job_pb2 import COMPLETED

# A wait shorter than this is not worth a line.
_SILENT_SECONDS = 1
_ASKING_SECONDS = 5


def launch(prepare: Callable[[Cluster, Origin], Awaitable[Submission]], detach: bool, parsable: bool = False) -> int:
    """Submit what `prepare` returns. The status is the run's, if it is followed."""
    layout = find_layout(os.environ)

    async def run(call: Invocation) -> int:
        submission = await prepare(call.cluster, Origin.here(layout, words=("stoker", *sys.argv[1:])))
        job_id = await _submit(call.cluster, submission, parsable)
        if not detach:
            return await _follow(job_id, call)
        if not parsable:
            note(_reattaching(job_id))
        return 0

    return run_in_process("stoker", run, layout)


async def _submit(cluster: Cluster, submission: Submission, parsable: bool) -> int:
    def announce(submitted: Submitted) -> int:
        print(submitted.job.id if parsable else f"Submitted batch job {submitted.job.id}", flush=True)
        for hint in submitted.hints:
            note(hint)
        return submitted.job.id

    sending = asyncio.ensure_future(cluster.submit(submission))
    try:
        return announce(await asyncio.shield(sending))
    except asyncio.CancelledError:
        # The controller may have the job already, and then its id must not be lost.
        note(_reattaching(announce(await sending)))
        raise


async def _follow(job_id: int, call: Invocation) -> int:
    cluster, selector = call.cluster.patient(), JobSelector(job_id=job_id)
    note(f"following it; after Ctrl-C it goes on, and `stoker logs -f {job_id}` re-attaches")
    try:
        await _await_start(cluster, job_id)
        await print_log(call, selector, follow=True)
        job = await cluster.await_job(job_id, JobWait.CLEANED_UP)
        is_collected = not job.started_at or await _collect(call.cluster, job_id)
    except asyncio.CancelledError:
        note(_reattaching(job_id))
        raise
    if job.state == COMPLETED:
        return int(not is_collected)
    headline = (await cluster.explain(selector)).headline
    note(f"job {job_id} is {state_name(job)}: {headline} See `stoker why {job_id}`")
    return shell_status(job.exit) or 1


async def _await_start(cluster: Cluster, job_id: int) -> None:
    told, patience = None, _SILENT_SECONDS
    while True:
        with suppress(TimeoutError):
            await asyncio.wait_for(cluster.await_job(job_id, JobWait.STARTED), patience)
            return
        answer, patience = await cluster.explain(JobSelector(job_id=job_id)), _ASKING_SECONDS
        if (answer.verdict, answer.reason) == told:
            continue
        told = answer.verdict, answer.reason
        if answer.verdict == answer.RUNNING:
            note(f"job {job_id} is being prepared; `stoker logs -f --file execution.log {job_id}` shows how that goes")
        else:
            note(f"job {job_id} is waiting ({answer.reason or 'None'}): {answer.headline}")


async def _collect(cluster: Cluster, job_id: int) -> bool:
    try:
        with progress_bar("collecting") as progress:
            collected = await collect(cluster, job_id, progress=progress)
    except (StokerError, OSError) as error:
        note(f"job {job_id} was not collected: {error}. `stoker collect {job_id}` tries again")
        return False
    for remark in (*collected.warnings, collected.summary()):
        note(remark)
    return True


def _reattaching(job_id: int) -> str:
    return (
        f"`stoker logs -f {job_id}` follows job {job_id}, `stoker collect {job_id}` fetches its results, "
        f"and `scancel {job_id}` ends it"
    )
