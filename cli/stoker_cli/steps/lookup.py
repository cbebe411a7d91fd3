"""Naming jobs and steps to the controller."""

from stoker import selectors
from stoker.client import Cluster
from stoker.errors import NotFound, StokerError
from stoker.jobs import attempt_of
from stoker.spelling import quoted
from stoker_protos.controller_pb2 import JobControl, JobQuery, JobSelector
from stoker_protos.job_pb2 import RUNNING, SUSPENDED, Attempt, Step


def one_selector(text: str) -> JobSelector:
    found = selectors.parse(text)
    if len(found) != 1:
        raise StokerError(f"Invalid job id specified: {quoted(text)}; name one job")
    return found[0]


def job_part(selector: JobSelector) -> JobSelector:
    return JobSelector(job_id=selector.job_id, tasks=selector.tasks)


async def running_step(cluster: Cluster, selector: JobSelector) -> Step:
    page = await cluster.list_jobs(JobQuery(jobs=[job_part(selector)], include_steps=True))
    steps = [step for step in page.steps if step.id == selector.step_id and step.state in (RUNNING, SUSPENDED)]
    if not steps:
        name = selectors.describe(selector)
        raise NotFound(f"Invalid job id specified: step {name} is not running; squeue -s lists those that are")
    # A bare id that is also an array's means the task that has it as its own.
    return next((step for step in steps if step.attempt.job_id == selector.job_id), steps[0])


async def cancel_step(cluster: Cluster, attempt: Attempt, step_id: int) -> bool:
    """Returns whether the step was there to cancel."""
    # An srun that was cut off with its node may outlive its attempt, and the next one numbers its steps from 0 again.
    page = await cluster.list_jobs(JobQuery(jobs=[JobSelector(job_id=attempt.job_id)]))
    if attempt not in map(attempt_of, page.jobs):
        return False
    step = JobSelector(job_id=attempt.job_id, step_id=step_id)
    return not (await cluster.control_jobs(JobControl(jobs=[step], cancel=JobControl.Cancel()))).failures
