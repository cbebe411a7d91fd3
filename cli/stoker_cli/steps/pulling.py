"""One line on srun's terminal that follows the images which its step waits for."""

import asyncio
from contextlib import suppress

from stoker.errors import StokerError
from stoker_cli.format.pulls import describe_pulls
from stoker_cli.invocation import Invocation
from stoker_cli.progress import Progress
from stoker_protos.controller_pb2 import JobQuery, JobSelector

_POLL_SECONDS = 0.4
_USUAL_COLUMNS = 80


async def show_pulls(call: Invocation, progress: Progress, job_id: int) -> None:
    """Until it is cancelled. A step whose image is cached is running before the first look."""
    query = JobQuery(jobs=[JobSelector(job_id=job_id)])
    while True:
        await asyncio.sleep(_POLL_SECONDS)
        with suppress(StokerError):
            jobs = (await call.cluster.list_jobs(query)).jobs
            text = describe_pulls([pull for job in jobs if job.id == job_id for pull in job.pulls])
            _, columns = await call.terminal_size()
            # A line that wraps cannot be erased.
            line = f"{call.caller.command}: {text}"[: (columns or _USUAL_COLUMNS) - 1] if text else ""
            await asyncio.shield(progress.show_status(line))
