"""Finding the job or step that a user has named."""

from stoker import selectors
from stoker.client import Cluster
from stoker.errors import NotFound, StokerError
from stoker.spelling import quoted
from stoker_protos.controller_pb2 import JobQuery, JobSelector
from stoker_protos.job_pb2 import RUNNING, SUSPENDED, Step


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
