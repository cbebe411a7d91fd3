"""A new step."""

import posixpath

from stoker.errors import StokerError
from stoker.jobs import has_ended, node_names, state_name
from stoker_protos.controller_pb2 import StepSubmission
from stoker_protos.job_pb2 import PENDING, RUNNING, Job, Step, StepSpec
from stoker_scheduler.core import lifecycle, submission, vetting
from stoker_scheduler.core.cluster import Cluster
from stoker_scheduler.core.demand import INVALID_GRES
from stoker_scheduler.core.events import StepBlocked, StepPlaced, StepSubmitted
from stoker_scheduler.core.selection import select_one
from stoker_scheduler.core.step_layout import StepPlanner, holds_resources


def on_step_submitted(cluster: Cluster, event: StepSubmitted) -> StepPlaced | StepBlocked:
    asked = event.submission
    job = select_one(cluster, asked.job, event.caller)
    if earlier := _started_before(cluster, job, asked.request_id):
        return StepPlaced(job, earlier, [])
    if has_ended(job):
        raise StokerError(f"Job/step already completing or completed: job {job.id} is {state_name(job)}")
    if job.state == PENDING:
        raise StokerError(f"Job is pending execution: job {job.id} has no nodes yet")
    if job.request.HasField("sweep"):
        raise StokerError(f"job {job.id} is a sweep, which holds no CPUs; name one of its trials")

    # The script of an attempt that was given up runs until its node is back, and must not reach into the next.
    origin = cluster.nodes.get(event.caller.node)
    if origin and not origin.record.responding and any(job_id == job.id for job_id, _ in origin.stale):
        raise StokerError(f"Job/step already completing or completed: job {job.id} was requeued from {origin.name}")

    step = Step(request=asked.request, spec=asked.spec, request_id=asked.request_id[:64])
    _check(cluster, job, step)
    inheritance = submission.serialized(asked.inheritance)
    planner = StepPlanner(job, step)
    if job.state != RUNNING:
        return StepBlocked(f"job {job.id} is suspended")
    if not lifecycle.may_launch(job):
        return StepBlocked("")
    layout = planner.layout(cluster.steps_of(job))
    if layout is None:
        # A node that is reconnecting may have the end of the last step still to report.
        all_heard = all(cluster.nodes[name].record.responding for name in node_names(job))
        return StepBlocked(_holders(cluster, job) if all_heard else "")

    step.id, job.next_step_id = job.next_step_id, job.next_step_id + 1
    step.layout.extend(layout)
    step.inheritance_digest = cluster.save_blob(inheritance)
    lifecycle.add_step(cluster, job, step)
    cluster.save(job)
    cluster.to_review.add(job.id)
    return StepPlaced(job, step, planner.warnings)


def wants_of(asked: StepSubmission) -> bytes:
    """Equal for steps that can start at the same moments."""
    spec = StepSpec(exact=asked.spec.exact, overlap=asked.spec.overlap, relative=asked.spec.relative)
    wants = StepSubmission(request=asked.request, spec=spec)
    for field in ("name", "comment", "directory", "input", "output", "error"):
        wants.request.ClearField(field)
    return wants.SerializeToString()


def _started_before(cluster: Cluster, job: Job, request_id: bytes) -> Step | None:
    if not request_id:
        return None
    uncommitted = (step for (job_id, _, _), step in cluster.outcome.changes.steps.items() if job_id == job.id)
    fresh = next((step for step in uncommitted if step.request_id == request_id), None)
    return fresh or cluster.history.step_for_request(job.id, request_id)


def _check(cluster: Cluster, job: Job, step: Step) -> None:
    request = step.request
    vetting.check_texts(request)
    request.directory = posixpath.join(job.request.directory, request.directory).rstrip(b"/") or b"/"
    if request.other_gres:
        raise StokerError(f"{INVALID_GRES}: a step can only ask for gpu")
    if any(volume not in job.request.volumes for volume in request.volumes):
        raise StokerError(f"--volume is for a whole job: give it to the sbatch or salloc of job {job.id}")
    if cluster.config.personal:
        vetting.adopt_foreign_gpu_types(cluster, request)


def _holders(cluster: Cluster, job: Job) -> str:
    names = [f"{job.id}.{step.id}" for step in cluster.steps_of(job) if holds_resources(step)]
    listed = ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
    holds = f"step {listed} holds" if len(names) == 1 else f"steps {listed} hold"
    return f"{holds} the CPUs, memory or GPUs that it needs; --overlap would share them"
