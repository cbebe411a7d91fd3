"""Getting a job for srun or salloc, and never leaving it behind."""

import asyncio
import signal
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import NoReturn, TypeVar

from stoker.errors import StokerError
from stoker.jobs import has_ended, state_name
from stoker.options.job import JobOptions
from stoker_cli.background import in_background
from stoker_cli.invocation import Invocation
from stoker_cli.progress import Progress
from stoker_cli.submission import NotImmediate, give_hints, refused_as
from stoker_protos.controller_pb2 import JobControl, JobSelector, JobWait, Submission, Submitted
from stoker_protos.job_pb2 import CANCELLED, PENDING, RUNNING, Job

Result = TypeVar("Result")

# What is granted within this time was never waited for, as far as the user can tell.
PROMPT_SECONDS = 0.25
# How long a command that is leaving waits for the controller.
PARTING_SECONDS = 3.0
# The milestone after which the end of the job no longer means that it never ran.
GRANTED = "granted"
# What Slurm says first of a job that waits for more than other jobs, by the start of its reason.
_OBSTACLES = {
    "JobHeld": "Job is in held state, pending scheduler release",
    "PartitionDown": "Partition in DOWN state",
    "Partition": "Requested partition configuration not available now",
    "ReqNodeNotAvail": "Required node not available (down, drained or reserved)",
}


async def unless_signalled(call: Invocation, work: Awaitable[Result]) -> Result:
    """Do the work, but give it up at a signal.

    Signals are left waiting for a moment first. A request that is answered at once is thus never cut
    off halfway, and the signal goes to whatever it has started.
    """

    async def watch() -> NoReturn:
        await asyncio.sleep(PROMPT_SECONDS)
        while (number := await call.next_signal()) in (signal.SIGWINCH, signal.SIGPIPE):
            pass
        raise StokerError(f"aborted by signal {number} ({signal.strsignal(number)}) while waiting")

    async with in_background(watch()):
        return await work


async def remarking(work: Awaitable[Result], after_seconds: float, remark: Callable[[], Awaitable[None]]) -> Result:
    """Do the work, and make the remark if it is slow."""

    async def remark_later() -> None:
        await asyncio.sleep(after_seconds)
        await asyncio.shield(remark())

    async with in_background(remark_later()):
        return await work


@asynccontextmanager
async def cancelled_on_failure(
    call: Invocation, request: Awaitable[Result], made: Callable[[Result], JobSelector | None]
) -> AsyncIterator[Awaitable[Result]]:
    """Send the request and give its reply to await. If the block fails, the job or step that it `made` is cancelled.

    That holds even if the block was cut off before the reply came.
    """
    reply = asyncio.ensure_future(request)
    try:
        yield asyncio.shield(reply)
    except BaseException:
        with suppress(TimeoutError, StokerError):
            async with asyncio.timeout(PARTING_SECONDS):
                if selector := made(await reply):
                    await call.cluster.control_jobs(JobControl(jobs=[selector], cancel=JobControl.Cancel()))
        raise


@asynccontextmanager
async def own_job(call: Invocation, message: Submission, refusal: str) -> AsyncIterator[Submitted]:
    """A job that is cancelled if the block fails. `refusal` is Slurm's phrase for one that is not accepted."""
    request = call.cluster.submit(message)
    async with cancelled_on_failure(call, request, lambda reply: JobSelector(job_id=reply.job.id)) as reply:
        with refused_as(refusal):
            submitted = await unless_signalled(call, reply)
        # From here on, giving up on the controller would leave the job behind.
        call.cluster = call.cluster.patient()
        yield submitted


async def await_start(call: Invocation, progress: Progress, options: JobOptions, submitted: Submitted) -> Job:
    """The job once its nodes are ready."""
    job, immediate = submitted.job, options.immediate_seconds
    if submitted.hints and not progress.has_reached("hints"):
        await progress.reach("hints")
        await give_hints(call, options, submitted)

    async def announce_queued() -> None:
        if job.state != PENDING or options.quiet or immediate in (0, 1):
            return
        lines = [line for reason, line in _OBSTACLES.items() if job.reason.startswith(reason)][:1]
        lines += [f"Pending job allocation {job.id}"] if job.kind == Job.ALLOCATION else []
        await progress.reach("queued", map(progress.note, [*lines, f"job {job.id} queued and waiting for resources"]))
        if job.explanation or job.reason:
            await call.hint(job.explanation or f"its reason is {job.reason}")

    # A lone node holds a step back by itself until it is ready.
    started = job
    if job.state != RUNNING or (len(job.allocation) > 1 and job.preparing_nodes):
        waiting = remarking(call.cluster.await_job(job.id, JobWait.STARTED), PROMPT_SECONDS, announce_queued)
        patience = None if immediate is None or job.state != PENDING else max(immediate, PROMPT_SECONDS)
        try:
            async with asyncio.timeout(patience):
                started = await unless_signalled(call, waiting)
        except TimeoutError:
            raise NotImmediate(_unable("Requested nodes are busy", job.explanation or job.reason)) from None
    # A resumed srun may find that its job has ended, and still has that step's output to fetch.
    if has_ended(started) and not started.next_step_id and not progress.has_reached(GRANTED):
        if job.kind == Job.ALLOCATION:
            await call.note(f"Job allocation {job.id} has been revoked.")
        how = "Job has been cancelled" if started.state == CANCELLED else f"job {job.id} is {state_name(started)}"
        raise StokerError(_unable(how, started.explanation))
    if progress.has_reached("queued"):
        await progress.announce("allocated", f"job {job.id} has been allocated resources")
    return started


def _unable(phrase: str, explanation: str) -> str:
    return f"Unable to allocate resources: {phrase}{f'. {explanation}' if explanation else ''}"
