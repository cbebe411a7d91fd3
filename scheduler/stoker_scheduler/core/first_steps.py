"""Starting srun's step in the batch that starts its job, which saves it a call and a commit."""

from contextlib import suppress

from stoker.errors import StokerError
from stoker_protos.controller_pb2 import JobSelector, StepSubmission
from stoker_protos.job_pb2 import RUNNING
from stoker_scheduler.core import steps
from stoker_scheduler.core.cluster import Cluster
from stoker_scheduler.core.events import Accepted, JobSubmitted, StepPlaced, StepSubmitted


def try_to_start(cluster: Cluster, event: JobSubmitted, accepted: Accepted) -> None:
    """Otherwise srun asks for the step itself, and then waits or is told why it is refused."""
    if accepted.job.state != RUNNING:
        return
    submission = event.submission
    asked = StepSubmission(
        request_id=submission.request_id,
        job=JobSelector(job_id=accepted.job.id),
        request=submission.overrides,
        spec=submission.first_step,
        inheritance=submission.inheritance,
    )
    with suppress(StokerError):
        if isinstance(answer := steps.on_step_submitted(cluster, StepSubmitted(event.caller, asked)), StepPlaced):
            accepted.first_step = answer
