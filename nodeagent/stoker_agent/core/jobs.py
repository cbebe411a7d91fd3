"""A job's life on one node, phase by phase."""

import hashlib

from stoker.text import legible
from stoker_agent.core import early_leave, steps, usage
from stoker_agent.core.events import (
    Clean,
    Cleaned,
    Discard,
    Effect,
    PreparationFailed,
    Prepare,
    Prepared,
    Save,
    Send,
)
from stoker_agent.core.state import JobKey, JobRecord, LocalJob, Node, Phase
from stoker_protos.node_pb2 import Order, Report

# Programs put sockets in TMPDIR, and a socket's whole path may have 107 bytes.
MAX_SCRATCH_BYTES = 40
_SCRATCH_DIGEST_BYTES = 5
LONGEST_SCRATCH_NAME = len(f"/stoker-{2**32}-") + 2 * _SCRATCH_DIGEST_BYTES


def on_start(node: Node, order: Order.StartJob) -> list[Effect]:
    key = JobKey(order.job.id, order.job.attempt)
    if key in node.jobs:
        return []
    scratch = _scratch_path(node, order)
    record = JobRecord(order.job, order.inheritance, node.settings, node.keeper, scratch, list(order.volumes))
    node.jobs[key] = LocalJob(record)
    return [Prepare(record)]


def _scratch_path(node: Node, order: Order.StartJob) -> str:
    """Not to be guessed by others, yet the same on each machine, so that `sbcast data $TMPDIR/data` works."""
    job = order.job
    digest = hashlib.blake2b(job.request_id, digest_size=_SCRATCH_DIGEST_BYTES)
    digest.update(f"{node.scratch_salt} {job.attempt} {job.submitted_at} {job.started_at}".encode())
    digest.update(b"\0".join(order.inheritance.environment))
    return f"{node.scratch_root}/stoker-{job.id}-{digest.hexdigest()}"


def on_prepared(node: Node, event: Prepared) -> list[Effect]:
    job = node.jobs[event.job]
    job.phase = Phase.RUNNING
    job.record.account = event.account
    effects: list[Effect] = [Save(job.record)]
    if not job.failed and not job.record.end:
        effects += [effect for step in node.steps_of(event.job) for effect in steps.launch(node, job, step)]
        effects.append(ready(job))
    return effects + advance(node, job)


def ready(job: LocalJob) -> Effect:
    report = Report(job_ready=Report.JobReady(attempt=job.record.key.message()))
    return Send(report, can_wait=len(job.record.job.allocation) == 1)


def on_preparation_failed(node: Node, event: PreparationFailed) -> list[Effect]:
    job = node.jobs[event.job]
    job.phase = Phase.RUNNING
    drain = event.node_fault and not event.passing
    if drain:
        # The controller may have ended the job meanwhile, and then it heeds only JobGone.
        job.drain_reason = event.cause if job.record.end else ""
    return fail(job, event.cause, node_fault=event.node_fault, drain=drain) + advance(node, job)


def fail(job: LocalJob, cause: str, *, node_fault: bool, drain: bool) -> list[Effect]:
    already_over = job.failed or job.record.end
    job.failed = True
    attempt = job.record.key.message()
    failed = Report.JobFailed(attempt=attempt, cause=legible(cause), node_fault=node_fault, drain=drain)
    return [] if already_over else [Send(Report(job_failed=failed))]


def on_suspend(node: Node, order: Order.SuspendJob) -> list[Effect]:
    job = node.jobs.get(JobKey.of(order.attempt))
    if not job or job.record.end:
        return []
    job.suspended = order.suspended
    return [effect for step in node.steps_of(job.record.key) for effect in steps.suspend(step, order.suspended)]


def on_end(node: Node, order: Order.EndJob) -> list[Effect]:
    job = node.jobs.get(JobKey.of(order.attempt))
    if not job or job.phase > Phase.RETAINED:
        return [Send(Report(job_gone=Report.JobGone(attempt=order.attempt)))]
    is_first, held_gpus = job.record.end is None, job.record.holds_gpus
    job.record.end = job.record.end or order
    job.record.end.retain_until = order.retain_until
    job.record.end.retained_by_default, job.record.end.keeps_gpus = order.retained_by_default, order.keeps_gpus
    effects: list[Effect] = [Save(job.record)]
    if is_first or (held_gpus and not order.keeps_gpus):
        effects += stop_steps(node, job)
    if job.phase is Phase.RETAINED:
        effects.append(_gone(node, job))
    return effects + expire(node, job) + advance(node, job)


def stop_steps(node: Node, job: LocalJob) -> list[Effect]:
    # The script is last, so that its sruns are there to pass on why their steps ended.
    ordered = sorted(node.steps_of(job.record.key), key=lambda step: step.key, reverse=True)
    ordered += [step for step in node.all_steps() if step.lender == job.record.key]
    notice = job.record.end.notice if job.record.end else ""
    # An interactive shell ignores TERM, and would hold the job's resources for the whole grace.
    return [effect for step in ordered for effect in steps.stop(node, step, step.key.is_shell, notice)]


def on_cleaned(node: Node, event: Cleaned) -> list[Effect]:
    job = node.jobs[event.job]
    job.phase, job.drain_reason, job.failure = Phase.LEAVING, job.drain_reason or event.drain_reason, event.failure
    return [_gone(node, job)]


def _gone(node: Node, job: LocalJob) -> Effect:
    gone = Report.JobGone(
        attempt=job.record.key.message(),
        usage=usage.of_job(node, job),
        drain_reason=legible(job.drain_reason),
        failure=legible(job.failure),
    )
    return Send(Report(job_gone=gone), early_leave.is_in_no_hurry(node, job))


def on_gone_acknowledged(node: Node, gone: Report.JobGone) -> list[Effect]:
    job = node.jobs.get(JobKey.of(gone.attempt))
    if not job or job.phase is not Phase.LEAVING:
        return []
    job.phase, job.record.gone, job.drain_reason, job.failure = Phase.RETAINED, True, "", ""
    return [Save(job.record), *expire(node, job)]


def expire(node: Node, job: LocalJob) -> list[Effect]:
    """Only the controller closes a window, so that no wrong clock on a node removes a user's files."""
    if job.phase is not Phase.RETAINED or job.record.retain_until:
        return []
    job.phase = Phase.EXPIRED
    return stop_steps(node, job) + advance(node, job)


def advance(node: Node, job: LocalJob) -> list[Effect]:
    """Move on, if the job waited only for its last process."""
    if job.phase is Phase.RUNNING and job.record.end:
        job.phase = Phase.STOPPING
    if job.phase not in (Phase.STOPPING, Phase.EXPIRED):
        return []
    if not all(step.ended and not step.lingers for step in node.steps_of(job.record.key)):
        return []
    if job.phase is Phase.STOPPING:
        job.phase = Phase.CLEANING
        return [Clean(job.record)]
    job.phase = Phase.DISCARDING
    return [Discard(job.record)]
