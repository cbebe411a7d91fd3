"""A new job."""

import posixpath
from datetime import timedelta, timezone
from functools import lru_cache

from stoker import directives, script
from stoker.errors import StokerError
from stoker.indices import parse_array
from stoker.text import legible
from stoker_protos.controller_pb2 import Receipt, Submission
from stoker_protos.job_pb2 import Inheritance, Job, JobRequest
from stoker_scheduler.core import arrays, dependencies, machine_types, rehearsal, retries, runs, vetting
from stoker_scheduler.core.cluster import Cluster
from stoker_scheduler.core.events import Accepted, JobsSubmitted, JobSubmitted
from stoker_scheduler.core.prospects import prospects_of
from stoker_scheduler.core.shape import shape_of

MAX_INHERITANCE_BYTES = 4 << 20
_MAX_UTC_OFFSET = 18 * 3600


def on_job_submitted(cluster: Cluster, event: JobSubmitted) -> Accepted:
    submission, user = event.submission, event.caller.user
    if earlier := _submitted_before(cluster, user.name, submission.request_id):
        return Accepted(earlier, [])

    _check_room(cluster, user.name)
    content = script.clean(submission.script) if submission.kind == Job.BATCH else b""
    inheritance = serialized(submission.inheritance)
    job = _draft(cluster, event, _request(cluster, submission, content))
    vetting.check_nice(job.request, event.caller)
    runs.check(cluster, job, test_only=submission.test_only)
    hints = machine_types.fill_in(cluster, job.request) + vetting.vet(cluster, job)
    dependencies.assign(cluster, job, job.request.dependency)
    if submission.test_only:
        _foretell(cluster, job)
        return Accepted(job, hints)

    job.id = cluster.new_job_id()
    if job.HasField("array"):
        job.array.job_id = job.id
    job.inheritance_digest = cluster.save_blob(inheritance)
    job.script_digest = cluster.save_blob(content) if content else b""
    cluster.requests[user.name, job.request_id] = job.id
    cluster.remember(job)
    cluster.save(job)
    cluster.to_review.add(job.id)
    cluster.log(job, "submitted", f"from {job.submit_host}")
    if job.request.nice < 0:
        cluster.audit(event.caller.did("Submit", f"job_id: {job.id} nice: {job.request.nice}"))
    for hint in hints:
        cluster.log(job, "hint", hint)
    dependencies.split_for_ended_pairs(cluster, job)
    accepted = Accepted(job, hints)
    if job.kind == Job.SINGLE_STEP and submission.HasField("first_step"):
        cluster.first_steps.append((event, accepted))
    return accepted


def on_jobs_submitted(cluster: Cluster, event: JobsSubmitted) -> list[Receipt]:
    receipts = []
    for submission in event.submissions:
        try:
            accepted = on_job_submitted(cluster, JobSubmitted(event.caller, submission))
            receipts.append(Receipt(job_id=accepted.job.id, hints=accepted.hints))
        except StokerError as refusal:
            receipts.append(Receipt(refusal=legible(str(refusal))))
    return receipts


def serialized(inheritance: Inheritance) -> bytes:
    content = inheritance.SerializeToString()
    if len(content) > MAX_INHERITANCE_BYTES:
        raise StokerError(
            f"the environment and arguments come to {len(content) >> 10} KiB, and the limit is "
            f"{MAX_INHERITANCE_BYTES >> 10} KiB; pass fewer variables with --export"
        )
    return content


def _check_room(cluster: Cluster, user: str) -> None:
    if len(cluster.by_user[user]) >= (most := cluster.config.limits.jobs_per_user):
        raise StokerError(
            f"Job violates accounting/QOS policy (job submit limit): you have {most} jobs queued or running, which is "
            "the limit; wait for some to end, or use --array"
        )


def _submitted_before(cluster: Cluster, user: str, request_id: bytes) -> Job | None:
    if not request_id:
        return None
    job_id = cluster.requests.get((user, request_id)) or cluster.history.job_id_for_request(user, request_id)
    return cluster.find(job_id) if job_id else None


def _request(cluster: Cluster, submission: Submission, content: bytes) -> JobRequest:
    if not content or submission.skip_directives:
        return submission.overrides
    offset = max(-_MAX_UTC_OFFSET, min(submission.utc_offset, _MAX_UTC_OFFSET))
    header = content[: directives.header_length(content)]
    return _read_header(header, submission.overrides.SerializeToString(), cluster.now, offset)


@lru_cache(maxsize=32)
def _read_header(header: bytes, overrides: bytes, now: float, utc_offset: int) -> JobRequest:
    """Jobs that are submitted together tend to have few between them."""
    return directives.job_request(
        header, JobRequest.FromString(overrides), now, timezone(timedelta(seconds=utc_offset))
    )


def _draft(cluster: Cluster, event: JobSubmitted, request: JobRequest) -> Job:
    submission = event.submission
    job = Job(
        kind=submission.kind,
        user=event.caller.user,
        request=request,
        command=submission.command[: vetting.MAX_TEXT_BYTES],
        submit_directory=submission.submit_directory,
        submit_host=submission.submit_host[:255],
        submit_line=submission.submit_line[: vetting.MAX_TEXT_BYTES],
        submitted_at=cluster.now,
        hold=Job.BY_USER if request.hold else Job.NOT_HELD,
        request_id=submission.request_id[:64],
    )
    job.priority = vetting.priority_of(job)
    if not request.HasField("requeue"):
        job.request.requeue = cluster.config.jobs.requeue or retries.expects_restarts(request)
    job.request.name = request.name or submission.default_name
    job.request.directory = posixpath.normpath(posixpath.join(submission.submit_directory, request.directory))
    if not job.request.directory.startswith(b"/"):
        raise StokerError("the working directory no longer exists: change to another, or give an absolute --chdir")
    if request.array:
        if job.kind != Job.BATCH:
            raise StokerError("Invalid job array specification: only sbatch makes arrays")
        array = job.array
        tasks, array.throttle = parse_array(request.array, cluster.config.jobs.max_array_size)
        array.count, array.min, array.max, array.step = len(tasks), tasks.min, tasks.max, tasks.step
        arrays.set_tasks(job, tasks)
    return job


def _foretell(cluster: Cluster, job: Job) -> None:
    """Fill in when and where the job would start, behind everything that is queued now."""
    shape, (future, _) = shape_of(job), rehearsal.foretell(cluster)
    prospects = prospects_of(cluster, shape)
    not_before = max(cluster.now, job.request.begin_at)
    if reservation := cluster.reservations.get(shape.reservation):
        not_before = max(not_before, reservation.starts_at)
    plan = future.soonest(shape, prospects, not_before)
    if plan is None:
        explanation = next((prospect.obstacle.explanation for prospect in prospects if prospect.obstacle), "")
        raise StokerError(f"Requested node configuration is not available. {explanation}".strip())
    job.id, job.expected_start, job.partition = cluster.next_job_id, plan.start, plan.prospect.partition
    for portion in plan.portions:
        job.allocation.add(
            node=portion.node, tasks=portion.tasks, cpus=range(portion.cpus), memory_mb=portion.memory_mb
        )
