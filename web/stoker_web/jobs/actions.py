"""What a user can do to a job, in its row or on its page."""

from nicegui import ui

from stoker import selectors
from stoker.client import Cluster
from stoker.errors import StokerError
from stoker.jobs import has_ended
from stoker_protos.access_pb2 import OPERATOR
from stoker_protos.controller_pb2 import JobControl, JobSelector
from stoker_protos.job_pb2 import PENDING, Job
from stoker_web import widgets
from stoker_web.view import View

# The change, and the word for it once it is made.
_CONTROLS = {
    "Cancel": (JobControl(cancel=JobControl.Cancel()), "cancelled"),
    "Hold": (JobControl(hold=JobControl.Hold()), "held"),
    "Release hold": (JobControl(release=JobControl.Release()), "released"),
    "Requeue": (JobControl(requeue=JobControl.Requeue()), "requeued"),
}
_CONSEQUENCES = {
    "Cancel": "It leaves the queue, and if it is running, its processes are ended.",
    "Requeue": "It starts again from the beginning of its script. If it is running, its processes are ended first.",
}


def actions_for(view: View, job: Job) -> list[str]:
    is_own, is_batch, waits = job.user.name == view.user, job.kind == Job.BATCH, job.state == PENDING
    may_control = is_own or view.role >= OPERATOR
    offered = {
        "Hold": may_control and waits and not job.hold,
        "Release hold": may_control and waits and bool(job.hold),
        "Cancel": may_control and not has_ended(job),
        "Requeue": may_control and is_batch and not waits and job.request.requeue and not job.will_requeue,
        "Clone": is_own and is_batch and not job.request.HasField("sweep"),
    }
    return [action for action, is_offered in offered.items() if is_offered]


async def perform(view: View, action: str, selector: JobSelector) -> None:
    name = selectors.describe(selector)
    if action == "Clone":
        ui.navigate.to(f"/jobs/new?clone={name}")
        return
    consequence = _CONSEQUENCES.get(action)
    if not consequence or await widgets.confirm(f"{action} job {name}?", consequence, f"{action} job"):
        change, done = _CONTROLS[action]
        await view.act(control(view.cluster, selector, change), f"Job {name} is {done}")


async def control(cluster: Cluster, selector: JobSelector, change: JobControl) -> None:
    request = JobControl(jobs=[selector])
    request.MergeFrom(change)
    if failures := (await cluster.control_jobs(request)).failures:
        raise StokerError(failures[0].message)
