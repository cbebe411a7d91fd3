"""Asking the controller for srun's step, and waiting while other steps hold what it needs."""

import asyncio

from stoker import selectors
from stoker.errors import NotFound, StokerError
from stoker.options.job import JobOptions
from stoker_cli.allocation import cancelled_on_failure, remarking, unless_signalled
from stoker_cli.invocation import Invocation
from stoker_cli.progress import Progress
from stoker_cli.submission import NotImmediate
from stoker_protos.controller_pb2 import JobSelector, StepStarted, StepSubmission

# The step before may have ended a moment ago without the controller knowing yet, most of all just after a
# restart. A wait as short as that is not worth a line in the job's log.
SILENT_WAIT_SECONDS = 2.0
# The milestone of having said so.
WAITED = "waited"


async def start_step(call: Invocation, progress: Progress, options: JobOptions, step: StepSubmission) -> StepStarted:
    job = selectors.describe(step.job)
    try:
        async with cancelled_on_failure(call, call.cluster.start_step(step), _selector) as reply:
            started = await unless_signalled(call, reply)
        if not started.HasField("step"):
            started = await _await_turn(call, progress, options, step, started.busy)
    except NotFound as error:
        is_inherited = call.caller.environ.get("SLURM_JOB_ID") == job
        advice = "; unset SLURM_JOB_ID to run as a job of its own" if is_inherited else ""
        raise NotFound(f"Unable to confirm allocation for job {job}: {error}{advice}") from None
    except StokerError as error:
        raise type(error)(f"Unable to create step for job {job}: {error}") from None
    return started


def _selector(started: StepStarted) -> JobSelector | None:
    step = started.step
    return JobSelector(job_id=step.attempt.job_id, step_id=step.id) if started.HasField("step") else None


async def _await_turn(
    call: Invocation, progress: Progress, options: JobOptions, step: StepSubmission, holders: str
) -> StepStarted:
    cause = f"Requested nodes are busy: {holders}"

    async def announce() -> None:
        if not options.quiet:
            job = selectors.describe(step.job)
            await progress.announce(WAITED, f"Job {job} step creation temporarily disabled, retrying ({cause})")

    step.wait = True
    try:
        async with asyncio.timeout(options.immediate_seconds):
            waiting = remarking(call.cluster.patient().start_step(step), SILENT_WAIT_SECONDS, announce)
            return await unless_signalled(call, waiting)
    except TimeoutError:
        raise NotImmediate(cause) from None
