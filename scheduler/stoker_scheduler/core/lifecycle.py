"""A job's way from its start to its last node's cleanup, and round again if it is requeued.

Ending and freeing are separate: a job has its end state at once, and holds each node until that
node reports it gone. The first cause of an end is the one that is kept.
"""

from stoker import hostlist
from stoker.exits import worst
from stoker.jobs import BATCH_STEP, LAUNCH_FAILURE, attempt_of, has_ended, node_names
from stoker_protos.job_pb2 import (
    CANCELLED,
    COMPLETED,
    FAILED,
    NODE_FAIL,
    OUT_OF_MEMORY,
    PENDING,
    REQUEUED,
    RUNNING,
    SUSPENDED,
    Exit,
    Job,
    State,
    Step,
    Usage,
)
from stoker_scheduler.core import arrays, mail, orders, ports, retention, retries, volumes, webhooks
from stoker_scheduler.core.cluster import Cluster
from stoker_scheduler.core.forecast import Plan
from stoker_scheduler.core.shape import licenses_of

# What belongs to one attempt, and is not handed on to the next.
_PER_ATTEMPT = (
    *("state", "reason", "explanation", "eligible_at", "started_at", "ended_at", "expected_start", "notices_sent"),
    *("suspended_at", "suspended_seconds", "pulling_since", "pulled_seconds", "step_out_of_memory"),
    *("partition", "allocation", "completing_nodes", "next_step_id", "master_address", "master_port", "workers"),
    *("exit", "derived_exit", "cancelled_by", "usage", "gpus_kept_until", "retention_closed", "will_requeue"),
    *("eviction", "preempted_by", "gpu_fault", "uncharged", "application_xid", "hang", "times_flagged"),
)


def start(cluster: Cluster, job: Job, plan: Plan) -> None:
    cluster.queue.discard(job.id)
    cluster.preemptors.pop(job.id, None)
    job.priority = cluster.priorities.of(job)
    job.state, job.started_at, job.partition = RUNNING, cluster.now, plan.prospect.partition
    job.reason = job.explanation = ""
    job.time_limit_minutes = _granted_minutes(cluster, job, plan.minutes)
    volumes.resolve(cluster, job)
    retries.name_checkpoint_directory(cluster, job)
    demand = plan.prospect.demand
    for portion in sorted(plan.portions, key=lambda portion: hostlist.sort_key(portion.node)):
        job.allocation.append(cluster.nodes[portion.node].pool.carve(portion, demand.gpu_type, demand.shards))
    names = node_names(job)
    job.preparing_nodes.extend(names)
    ports.assign(cluster, job)
    hold_resources(cluster, job)
    cluster.log(job, "started", f"on {hostlist.fold(names)}")
    cluster.send(names, orders.start_job(cluster, job))
    if job.kind == Job.BATCH:
        add_batch_step(cluster, job)
    _moved(cluster, job)
    mail.on_start(cluster, job)


def hold_resources(cluster: Cluster, job: Job) -> None:
    for share in job.allocation:
        if not has_ended(job) or share.node in job.completing_nodes:
            cluster.nodes[share.node].hold(job.id, share)
    cluster.books.hold(job)
    for name, count in licenses_of(job):
        cluster.licenses_in_use[name] += count
    cluster.master_ports.update(ports.held_by(job))
    if job.HasField("array"):
        cluster.array_started.add(job.array.job_id, job.id)


def may_launch(job: Job) -> bool:
    """No task starts until every node is ready. A lone node sees to that itself, which saves a round trip."""
    return not job.preparing_nodes or len(job.allocation) == 1


def add_step(cluster: Cluster, job: Job, step: Step) -> None:
    step.attempt.CopyFrom(attempt_of(job))
    step.state, step.started_at = RUNNING, cluster.now
    step.running_nodes.extend(share.node for share in step.layout)
    cluster.steps.setdefault(job.id, {})[step.id] = step
    cluster.save_step(step)
    if may_launch(job):
        cluster.send(step.running_nodes, orders.start_step(cluster, job, step))


def node_ready(cluster: Cluster, job: Job, node: str) -> None:
    if node not in job.preparing_nodes:
        return
    held_back = not may_launch(job)
    job.preparing_nodes.remove(node)
    cluster.save(job)
    if held_back and may_launch(job):
        for step in cluster.steps_of(job):
            cluster.send(step.running_nodes, orders.start_step(cluster, job, step))


def step_left_node(cluster: Cluster, job: Job, step: Step, node: str) -> None:
    step.running_nodes.remove(node)
    cluster.save_step(step)
    if step.state == OUT_OF_MEMORY:
        job.step_out_of_memory = True
        cluster.save(job)
    if step.running_nodes:
        return
    del cluster.steps[job.id][step.id]
    step.ended_at = step.ended_at or cluster.now
    if step.state == RUNNING:
        interrupted = step.exit.signal or step.HasField("cancelled_by") or job.state in orders.NOTICES
        step.state = CANCELLED if interrupted else FAILED if step.exit.code or step.launch_error else COMPLETED
    if step.id != BATCH_STEP:
        job.derived_exit.CopyFrom(worst(job.derived_exit, step.exit))
        cluster.save(job)
    if step.id == BATCH_STEP or (job.kind == Job.SINGLE_STEP and step.id == 0):
        _end_with_step(cluster, job, step)


def finish(cluster: Cluster, job: Job, exit: Exit) -> None:
    """The job's own work has ended by itself."""
    job.exit.CopyFrom(exit)
    if job.HasField("eviction"):
        end_evicted(cluster, job)
    elif job.step_out_of_memory and (exit.signal or exit.code):
        end(cluster, job, OUT_OF_MEMORY, "OutOfMemory", "A step used more memory than it asked for; raise --mem.")
    elif exit.signal:
        end(cluster, job, FAILED, "RaisedSignal", f"It was killed by signal {exit.signal}.")
    elif exit.code:
        end(cluster, job, FAILED, "NonZeroExitCode", f"It exited with status {exit.code}.")
    else:
        end(cluster, job, COMPLETED)


def end_evicted(cluster: Cluster, job: Job) -> None:
    eviction = job.eviction
    job.will_requeue = eviction.requeue and may_requeue(job)
    state = CANCELLED if eviction.state == REQUEUED and not job.will_requeue else eviction.state
    end(cluster, job, state, eviction.reason, eviction.explanation)


def may_requeue(job: Job) -> bool:
    return job.request.requeue and job.kind == Job.BATCH


def fail_launch(cluster: Cluster, job: Job, cause: str) -> None:
    job.exit.code = job.exit.code or 1
    end(cluster, job, FAILED, LAUNCH_FAILURE, cause)


def fail_node(cluster: Cluster, job: Job, cause: str) -> None:
    if not has_ended(job):
        job.will_requeue = may_requeue(job)
        job.exit.code = 1
        end(cluster, job, NODE_FAIL, "NodeDown", cause)


def fail_upload(cluster: Cluster, job: Job, cause: str) -> None:
    """The one thing that changes an end state. Nothing has reported the job ended yet, for it is still on a node."""
    cluster.log(job, "upload_failed", cause)
    job.explanation = f"{job.explanation} {cause}".strip()
    if job.state == COMPLETED:
        reason = "VolumeUploadFailure" if job.volumes else "ResultsNotStored"
        job.state, job.reason, job.exit.code = FAILED, reason, 1
        retries.consider(cluster, job)


def end(cluster: Cluster, job: Job, state: State.ValueType, reason: str = "", explanation: str = "") -> None:
    if job.state == SUSPENDED:
        set_suspended(cluster, job, False)
    if job.id in cluster.queue:
        cluster.queue.discard(job.id)
        cluster.pass_due = True
    job.state, job.reason, job.explanation, job.ended_at = state, reason, explanation, cluster.now
    del job.preparing_nodes[:]
    del job.pulls[:]
    cluster.stillness.pop(job.id, None)
    job.completing_nodes.extend(node_names(job))
    cluster.log(job, "ended", f"{State.Name(state)}. {explanation}".strip())
    retries.consider(cluster, job)
    retention.open_window(cluster, job)
    cluster.save(job)
    cluster.to_review.add(job.id)
    if job.completing_nodes:
        cluster.send(job.completing_nodes, orders.end_job(job))
    else:
        _retire(cluster, job)


def job_left_node(cluster: Cluster, job: Job, node: str) -> None:
    """The node has cleaned up after an ended job, or is no longer expected to."""
    for step in cluster.steps_of(job):
        if node in step.running_nodes:
            step.state = NODE_FAIL if job.state == NODE_FAIL else CANCELLED
            step_left_node(cluster, job, step, node)
    job.completing_nodes.remove(node)
    cluster.nodes[node].free(job.id)
    retention.keep_gpus(cluster, job)
    cluster.save(job)
    cluster.pass_due = True
    if not job.completing_nodes:
        cluster.books.release(job)
        for name, count in licenses_of(job):
            cluster.licenses_in_use[name] -= count
        cluster.master_ports.difference_update(ports.held_by(job))
        cluster.array_started.discard(job.array.job_id, job.id)
        _retire(cluster, job)


def begin_next_attempt(cluster: Cluster, last: Job) -> Job:
    retention.close_window(cluster, last)
    job = Job()
    job.CopyFrom(last)
    for name in _PER_ATTEMPT:
        job.ClearField(name)  # type: ignore[arg-type]
    job.attempt, job.state = last.attempt + 1, PENDING
    cluster.remember(job)
    cluster.log(job, "requeued")
    cluster.save(job)
    cluster.to_review.add(job.id)
    return job


def set_suspended(cluster: Cluster, job: Job, suspended: bool) -> None:
    if suspended:
        job.state, job.suspended_at = SUSPENDED, cluster.now
    else:
        job.suspended_seconds += cluster.now - job.suspended_at
        job.state, job.suspended_at = RUNNING, 0
    cluster.log(job, "suspended" if suspended else "resumed")
    cluster.send(node_names(job), orders.suspend_or_resume(job))
    cluster.save(job)
    cluster.to_review.add(job.id)


def add_usage(total: Usage, more: Usage) -> None:
    total.user_seconds += more.user_seconds
    total.system_seconds += more.system_seconds
    total.gpu_busy_seconds += more.gpu_busy_seconds
    total.peak_memory_bytes = max(total.peak_memory_bytes, more.peak_memory_bytes)
    total.peak_gpu_memory_bytes = max(total.peak_gpu_memory_bytes, more.peak_gpu_memory_bytes)


def add_batch_step(cluster: Cluster, job: Job) -> None:
    step = Step(id=BATCH_STEP)
    step.request.name, step.request.directory = b"batch", job.request.directory
    share = step.layout.add()
    share.CopyFrom(job.allocation[0])
    share.tasks = 1
    share.ranks.append(0)
    add_step(cluster, job, step)


def _end_with_step(cluster: Cluster, job: Job, step: Step) -> None:
    if has_ended(job):
        return
    job.exit.CopyFrom(step.exit)
    if job.HasField("eviction") and not step.HasField("cancelled_by"):
        end_evicted(cluster, job)
    elif step.launch_error:
        fail_launch(cluster, job, step.launch_error)
    elif step.state == OUT_OF_MEMORY:
        end(cluster, job, OUT_OF_MEMORY, "OutOfMemory", "It used more memory than it asked for; raise --mem.")
    elif step.HasField("cancelled_by"):
        job.cancelled_by.CopyFrom(step.cancelled_by)
        end(cluster, job, CANCELLED, explanation=f"It was cancelled by {step.cancelled_by.name}.")
    else:
        finish(cluster, job, step.exit)


def _retire(cluster: Cluster, job: Job) -> None:
    cluster.steps.pop(job.id, None)
    cluster.forget(job)
    if job.array.throttle:
        cluster.to_review |= arrays.waiting_records(cluster, job.array.job_id)
    mail.on_over(cluster, job)
    webhooks.on_over(cluster, job)
    if job.will_requeue:
        begin_next_attempt(cluster, job)
        return
    if job.retained_until:
        cluster.retained[job.id] = job
    _moved(cluster, job)


def _moved(cluster: Cluster, job: Job) -> None:
    cluster.save(job)
    cluster.moved.append(job)
    cluster.to_review.add(job.id)


def _granted_minutes(cluster: Cluster, job: Job, minutes: int) -> int:
    """The time limit, cut so that the job ends by its deadline."""
    if not job.request.deadline:
        return minutes
    left = max(1, int(job.request.deadline - cluster.now) // 60)
    return min(minutes or left, left)
