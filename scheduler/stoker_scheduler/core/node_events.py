"""What nodes say, and what follows when one falls silent."""

from stoker.exits import worst
from stoker.jobs import has_ended, node_names, step_name
from stoker.volumes import writes_to_store
from stoker_protos.cluster_pb2 import Inventory, Node
from stoker_protos.job_pb2 import OUT_OF_MEMORY, SUSPENDED, TIMEOUT, Attempt, Job
from stoker_protos.node_pb2 import Hello, Report, Troubles
from stoker_scheduler.core import (
    evidence,
    gpu_faults,
    inventory,
    lifecycle,
    orders,
    pulls,
    recovery,
    retention,
    revocations,
    watchdog,
)
from stoker_scheduler.core.cluster import Cluster
from stoker_scheduler.core.events import NodeConnected, NodeDisconnected, NodeReported
from stoker_scheduler.core.node import SYSTEM_USER, NodeState
from stoker_scheduler.core.pools import notices

NOT_RESPONDING = "Not responding"


def on_node_connected(cluster: Cluster, event: NodeConnected) -> None:
    scope, hello = event.scope, event.hello
    cluster.check_enrolled(scope)
    node = cluster.nodes.get(scope.node) or inventory.add_node(cluster, Node(name=scope.node, weight=1))
    record = node.record
    if record.in_doubt:
        recovery.resolve_doubt(cluster, node, scope, hello)
    has_forgotten = record.incarnation != hello.incarnation
    record.address, record.version, record.incarnation = hello.address, hello.version, hello.incarnation
    record.owner, record.trusted = scope.owner, scope.trusted
    record.responding, record.connected_at = True, cluster.now
    cluster.node_alarms.set(node.name, None)
    restock(cluster, node, hello.inventory)

    node.stale = {_key(attempt) for attempt in hello.active if not _job_on(cluster, node, attempt)}
    for job in _jobs_on(cluster, node):
        pulls.set_pulls(cluster, job, node.name, ())
    for report in event.reports:
        _on_report(cluster, node, report)
    _on_troubles(cluster, node, hello.troubles)
    if has_forgotten:
        listed = {_key(attempt) for attempt in hello.active}
        for job in _jobs_on(cluster, node):
            if (job.id, job.attempt) not in listed:
                _abandon(cluster, node, job, f"Node {node.name} restarted while the job was on it.")
    revocations.repeat_to(cluster, node.name)
    _repeat_orders(cluster, node, hello)


def on_node_reported(cluster: Cluster, event: NodeReported) -> None:
    if _is_shut_out(cluster, event.node):
        return
    for report in event.reports:
        _on_report(cluster, cluster.nodes[event.node], report)


def on_node_disconnected(cluster: Cluster, event: NodeDisconnected) -> None:
    if _is_shut_out(cluster, event.node):
        return
    await_return(cluster, cluster.nodes[event.node])


def _is_shut_out(cluster: Cluster, name: str) -> bool:
    """Revoked or deleted, while this event was on its way."""
    return name not in cluster.nodes or not cluster.nodes[name].record.address


def await_return(cluster: Cluster, node: NodeState) -> None:
    """Its jobs are taken to be running until the timeout, for the agent may only be restarting."""
    node.record.responding = False
    cluster.node_altered(node)
    cluster.node_alarms.set(node.name, cluster.now + cluster.config.controller.node_timeout_seconds)


def on_node_timeout(cluster: Cluster, name: str) -> None:
    node = cluster.nodes[name]
    # A node that was drained keeps the reason for that, but it is not what ended its jobs.
    set_down(cluster, node, node.record.reason or NOT_RESPONDING, node.record.reason_user, cause=NOT_RESPONDING)


def set_down(cluster: Cluster, node: NodeState, reason: str, user: str, *, cause: str = "") -> None:
    """`cause` is what its jobs are told, if that is not the node's reason."""
    node.record.down = True
    set_reason(cluster, node, reason, user)
    for job in _jobs_on(cluster, node):
        node.stale.add((job.id, job.attempt))
        _abandon(cluster, node, job, f"Node {node.name} went down: {cause or reason}.")


def set_reason(cluster: Cluster, node: NodeState, reason: str, user: str) -> None:
    record = node.record
    record.reason, record.reason_user, record.reason_at = reason, user, cluster.now if reason else 0
    cluster.save_node(node)


def _abandon(cluster: Cluster, node: NodeState, job: Job, cause: str) -> None:
    if has_ended(job) and writes_to_store(job):
        lifecycle.fail_upload(cluster, job, f"{cause} What it wrote to its volumes may not have arrived.")
    lifecycle.fail_node(cluster, job, cause)
    lifecycle.job_left_node(cluster, job, node.name)


def restock(cluster: Cluster, node: NodeState, found: Inventory) -> None:
    record = node.record
    record.inventory.CopyFrom(found)
    lacks = inventory.take_stock(cluster, node) or "; ".join([*_unfit_driver(cluster, node), *record.troubles])
    if not record.reason_user:
        record.down, record.drain = False, bool(lacks)
        set_reason(cluster, node, lacks or found.gpu_fault, "")
    elif lacks:
        record.drain = True
    cluster.save_node(node)


def _unfit_driver(cluster: Cluster, node: NodeState) -> list[str]:
    """Its fault, unless the node is declared to offer no GPU."""
    found, declared = node.record.inventory, cluster.declared.get(node.name)
    return [found.gpu_fault] if found.driver_unfit and not (declared and declared.gpus == ()) else []


def _repeat_orders(cluster: Cluster, node: NodeState, hello: Hello) -> None:
    here = [node.name]
    # One that is stale may be retained too: its agent was killed just as it left, or its node was given up.
    stale = (Attempt(job_id=job_id, number=number) for job_id, number in sorted(node.stale))
    for attempt in (*stale, *hello.retained):
        job = _retained_on(cluster, node, attempt)
        cluster.send(here, orders.end_job(job) if job else orders.disown(attempt))
    for job in _jobs_on(cluster, node):
        if has_ended(job):
            cluster.send(here, orders.end_job(job))
            continue
        cluster.send(here, orders.start_job(cluster, job))
        for step in cluster.steps_of(job):
            if node.name in step.running_nodes and lifecycle.may_launch(job):
                cluster.send(here, orders.start_step(cluster, job, step))
                if step.HasField("cancelled_by") or step.state == TIMEOUT:
                    cluster.send(here, orders.stop_step(step))
                elif job.HasField("eviction") and job.request.HasField("checkpoint"):
                    cluster.send(here, orders.checkpoint_step(job, step))
        if node.name in job.hang.awaited_nodes:
            cluster.send(here, watchdog.ask_for_stacks(job))
        if job.state == SUSPENDED or job.suspended_seconds:
            cluster.send(here, orders.suspend_or_resume(job))


def _on_report(cluster: Cluster, node: NodeState, report: Report) -> None:
    match report.WhichOneof("report"):
        case "job_ready":
            if job := _job_on(cluster, node, report.job_ready.attempt):
                lifecycle.node_ready(cluster, job, node.name)
        case "job_failed":
            _on_job_failed(cluster, node, report.job_failed)
        case "step_ended":
            _on_step_ended(cluster, node, report.step_ended)
        case "job_gone":
            _on_job_gone(cluster, node, report.job_gone)
        case "pulling":
            if (job := _job_on(cluster, node, report.pulling.attempt)) and not has_ended(job):
                pulls.set_pulls(cluster, job, node.name, report.pulling.pulls)
        case "retention_dropped":
            if (job := _retained_on(cluster, node, report.retention_dropped.attempt)) and job.retained_by_default:
                retention.close_window(cluster, job, f"{node.name} is short of room")
        case "troubles":
            _on_troubles(cluster, node, report.troubles)
        case "notice":
            notices.on_notice(cluster, node, report.notice.seconds)
        case "gpu_trouble":
            gpu_faults.on_trouble(cluster, node, report.gpu_trouble)
        case "stillness" if job := _job_on(cluster, node, report.stillness.attempt):
            watchdog.on_stillness(cluster, job, node.name, report.stillness)
        case "rank_failed" if job := _job_on(cluster, node, report.rank_failed.attempt):
            watchdog.on_rank_failed(cluster, job, report.rank_failed)
        case "stacks" if job := _job_on(cluster, node, report.stacks.attempt):
            watchdog.on_stacks(cluster, job, node.name, report.stacks.text)
        case "inventory":
            if _stock(report.inventory) != _stock(node.record.inventory):
                restock(cluster, node, report.inventory)
            else:
                node.note_load(report.inventory)


def _on_job_failed(cluster: Cluster, node: NodeState, report: Report.JobFailed) -> None:
    job = _job_on(cluster, node, report.attempt)
    if job is None:
        return
    if report.drain:
        _drain(cluster, node, report.cause)
    cause = f"On {node.name}: {report.cause}"
    if report.node_fault:
        lifecycle.fail_node(cluster, job, cause)
    elif not has_ended(job):
        cluster.log(job, "launch_failed", cause)
        lifecycle.fail_launch(cluster, job, cause)


def _on_step_ended(cluster: Cluster, node: NodeState, report: Report.StepEnded) -> None:
    job = _job_on(cluster, node, report.attempt)
    step = cluster.steps.get(report.attempt.job_id, {}).get(report.step_id)
    if not job or not step or node.name not in step.running_nodes:
        return
    step.exit.CopyFrom(worst(step.exit, report.exit))
    step.ended_at = max(step.started_at, step.ended_at, min(report.ended_at, cluster.now))
    lifecycle.add_usage(step.usage, report.usage)
    if report.HasField("evidence"):
        evidence.add(step.evidence, report.evidence, node.name)
    if report.out_of_memory:
        step.state = OUT_OF_MEMORY
    if report.launch_error and not step.launch_error:
        step.launch_error = report.launch_error
        cluster.log(job, "launch_failed", f"step {step_name(step.id)} on {node.name}: {report.launch_error}")
    lifecycle.step_left_node(cluster, job, step, node.name)


def _on_job_gone(cluster: Cluster, node: NodeState, report: Report.JobGone) -> None:
    job = _job_on(cluster, node, report.attempt)
    if report.drain_reason and (job or _key(report.attempt) in node.stale):
        _drain(cluster, node, report.drain_reason)
    if job:
        lifecycle.add_usage(job.usage, report.usage)
        if report.failure:
            lifecycle.fail_upload(cluster, job, f"On {node.name}: {report.failure}")
        lifecycle.fail_node(cluster, job, f"Node {node.name} dropped the job.")
        lifecycle.job_left_node(cluster, job, node.name)
    node.stale.discard(_key(report.attempt))
    cluster.pass_due = True


def _on_troubles(cluster: Cluster, node: NodeState, troubles: Troubles) -> None:
    if node.record.troubles != troubles.reasons:
        node.record.troubles[:] = troubles.reasons
        restock(cluster, node, node.record.inventory)
    for attempt in troubles.stuck:
        # Its requeue, and the jobs that depend on it, need not wait for what may never happen.
        if (job := _job_on(cluster, node, attempt)) and has_ended(job):
            cause = f"A process that cannot be killed is left on {node.name}."
            cluster.log(job, "unkillable", cause)
            node.stale.add(_key(attempt))
            _abandon(cluster, node, job, cause)


def _drain(cluster: Cluster, node: NodeState, reason: str) -> None:
    if not node.record.drain:
        node.record.drain = True
        set_reason(cluster, node, reason, SYSTEM_USER)


def _job_on(cluster: Cluster, node: NodeState, attempt: Attempt) -> Job | None:
    """A node is believed only about attempts that it holds."""
    job = cluster.jobs[attempt.job_id] if attempt.job_id in node.shares else None
    return job if job and job.attempt == attempt.number else None


def _retained_on(cluster: Cluster, node: NodeState, attempt: Attempt) -> Job | None:
    job = cluster.retained.get(attempt.job_id) or cluster.jobs.get(attempt.job_id)
    is_kept = job and job.attempt == attempt.number and job.retained_until and node.name in node_names(job)
    return job if is_kept else None


def _jobs_on(cluster: Cluster, node: NodeState) -> list[Job]:
    return [cluster.jobs[job_id] for job_id in node.shares]


def _key(attempt: Attempt) -> tuple[int, int]:
    return attempt.job_id, attempt.number


def _stock(found: Inventory) -> tuple[object, ...]:
    """An inventory without its load figures."""
    return found.cpus, found.memory_mb, found.gpu_fault, found.driver_unfit, [device.gpu for device in found.gpus]
