"""Waiting for what a job has written to its volumes to reach their stores."""

from collections.abc import Coroutine
from typing import Any

from stoker.text import defused
from stoker_cli import allocation
from stoker_cli.invocation import Invocation
from stoker_protos.controller_pb2 import JobSelector, JobWait

_SILENT_SECONDS = 2


async def await_uploads(call: Invocation, job_id: int) -> bool:
    """Whether all of it arrived. If not, the cause has been told."""
    await await_with_remark(call, job_id, call.cluster.await_job(job_id, JobWait.CLEANED_UP))
    events = (await call.cluster.patient().get_events(JobSelector(job_id=job_id))).events
    causes = [event.text for event in events if event.kind == "upload_failed"]
    for cause in causes:
        await call.error(defused(f"job {job_id} has failed. {cause}"))
    return not causes


async def await_with_remark(call: Invocation, job_id: int, uploading: Coroutine[Any, Any, object]) -> None:
    async def remark() -> None:
        await call.hint(f"waiting for job {job_id} to upload its writes; that goes on if you press Ctrl-C")

    await allocation.unless_signalled(call, allocation.remarking(uploading, _SILENT_SECONDS, remark))
