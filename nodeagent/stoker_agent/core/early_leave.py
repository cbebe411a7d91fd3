"""Leaving without waiting for EndJob, which for a short job is a round trip and a commit of its three.

The controller is sure to end a job whose work is done, and all that it could add is to retain it. So a job with nothing
to keep, and no epilog to tell of its end, is cleaned up at once. That is not recorded: the next agent waits for EndJob.
"""

from stoker.jobs import BATCH_STEP
from stoker_agent.core.events import Clean, Effect, FoundEmpty, Inspect
from stoker_agent.core.state import JobKey, LocalJob, Node, Phase, StepKey
from stoker_protos.job_pb2 import Job

# Those that have only just left count too.
_FEW_JOBS = 3


def consider(node: Node, key: JobKey) -> list[Effect]:
    job = node.jobs.get(key)
    return [Inspect(job.record)] if job and _has_succeeded(node, job) and _is_plain(job) else []


def on_found_empty(node: Node, event: FoundEmpty) -> list[Effect]:
    if not (job := node.jobs.get(event.job)) or not _has_succeeded(node, job):
        return []
    job.phase = Phase.CLEANING
    return [Clean(job.record)]


def is_in_no_hurry(node: Node, job: LocalJob) -> bool:
    """In a stream of small jobs that find room at once, nobody waits for it, and several ends can share a commit."""
    record = job.record
    found_room = record.job.kind == Job.BATCH and record.job.started_at == record.job.submitted_at
    is_busy = len(node.jobs) > _FEW_JOBS
    return found_room and is_busy and not record.end and record.failed_step is None and _is_plain(job)


def _has_succeeded(node: Node, job: LocalJob) -> bool:
    key, kind = job.record.key, job.record.job.kind
    if job.phase is not Phase.RUNNING or job.failed or kind == Job.ALLOCATION:
        return False
    main = node.step(StepKey(key, 0 if kind == Job.SINGLE_STEP else BATCH_STEP))
    return bool(main and not main.failed) and all(step.ended and not step.lingers for step in node.steps_of(key))


def _is_plain(local: LocalJob) -> bool:
    record = local.record
    job, request = record.job, record.job.request
    wants_retention = request.HasField("retain_seconds") or request.HasField("retain_only_on_failure")
    has_more_to_undo = record.settings.epilog or record.run or job.volumes or job.allocation[0].gpus
    return len(job.allocation) == 1 and not (wants_retention or request.retain_allocation or has_more_to_undo)
