"""Going on from a backup, which knows nothing of what the cluster did after it.

Repeating orders, as after a restart, would run again what has ended since. So each node of the
backup is *in doubt* until it has told what it runs. Those jobs go on, even if the store never had
them, and no other that may have run starts without someone's word.
"""

from collections.abc import Collection
from copy import deepcopy

from stoker.indices import IndexSet
from stoker.jobs import BATCH_STEP, has_ended, node_names
from stoker.trust.scope import Scope
from stoker_protos.job_pb2 import NODE_FAIL, PENDING, RUNNING, Job, JobEvent, JobRequest, Step
from stoker_protos.node_pb2 import Hello, Recount
from stoker_scheduler.core import arrays, lifecycle, retention, tokens
from stoker_scheduler.core.cluster import Cluster, is_over
from stoker_scheduler.core.history import LiveState
from stoker_scheduler.core.node import NodeState
from stoker_scheduler.core.outcome import Changes

# More than the job ids, or one job's step ids, that are taken to have been given out since the backup.
ID_GAP = 1_000_000
_MOST_MISSED_ATTEMPTS = 1000
_HELD = "by the restore of a backup, after which it may have run; `scontrol release` lets it go"
_LOST = "It ended between a backup and its restore, so how is not known; see its log."


def doubt(live: LiveState, now: float, *, is_final: bool) -> Changes:
    """What a restore changes in the store. A backup is final if its controller did nothing after it."""
    changes = Changes()
    for node in live.nodes:
        node.in_doubt = node.HasField("inventory")
        changes.nodes[node.name] = node
    for job in () if is_final else live.jobs:
        if job.state == PENDING and not job.hold:
            job.hold = Job.BY_USER
            changes.events.append(JobEvent(at=now, job_id=job.id, attempt=job.attempt, kind="held", text=_HELD))
        elif job.state != PENDING:
            _skip_step_ids(job)
        changes.jobs[job.id, job.attempt] = job
    for token in () if is_final else live.tokens:
        if tokens.is_valid(token, now):
            token.revoked_at = now
            changes.tokens[token.id] = token
    return changes


def resolve_doubt(cluster: Cluster, node: NodeState, scope: Scope, hello: Hello) -> None:
    """At the node's first hello. Its pool must be rebuilt afterwards, for old and new jobs have overlapped in it."""
    holdings = {(holding.job.id, holding.job.attempt): holding for holding in hello.recount.holdings}
    for holding in holdings.values():
        if scope.covers(holding.job.user.name) and _can_adopt(cluster, node, holding.job):
            _adopt(cluster, holding)
    active = {(attempt.job_id, attempt.number) for attempt in hello.active}
    for job in [cluster.jobs[job_id] for job_id in node.shares]:
        key = job.id, job.attempt
        if has_ended(job) and key in active:
            continue
        if key in holdings and not has_ended(job):
            _keep_script(cluster, job, node, holdings[key])
            _resume(cluster, job, node, holdings[key].step_ids)
        elif key in active and not hello.HasField("recount"):
            # An agent that is too old to say more.
            _resume(cluster, job, node, [_main_step(job)])
        else:
            _lose(cluster, job)
            lifecycle.job_left_node(cluster, job, node.name)
    for job_id in sorted(node.kept.keys() - {attempt.job_id for attempt in hello.retained}):
        retention.close_window(cluster, cluster.retained.get(job_id) or cluster.jobs[job_id])
    node.record.in_doubt = False


def _can_adopt(cluster: Cluster, node: NodeState, job: Job) -> bool:
    """A node that has spoken, and did not name the job, does not run it."""
    names = node_names(job)
    if node.name not in names or not all(
        name in cluster.nodes and cluster.nodes[name].record.in_doubt for name in names
    ):
        return False
    if job.state != RUNNING or len(set(names)) < len(names) or not 0 < job.id < cluster.next_job_id:
        return False
    if (known := cluster.find(job.id)) is None:
        return True
    missed = job.attempt - known.attempt
    is_later = 0 < missed <= _MOST_MISSED_ATTEMPTS or (missed == 0 and known.state == PENDING)
    return is_later and known.user.name == job.user.name


def _adopt(cluster: Cluster, holding: Recount.Holding) -> None:
    job = deepcopy(holding.job)
    if known := cluster.find(job.id):
        while known.attempt < job.attempt:
            known = _next_attempt(cluster, known)
        cluster.queue.discard(known.id)
        cluster.forget(known)
    _take_from_array(cluster, job)
    _name_gpus(cluster, job)
    del job.preparing_nodes[:]
    _skip_step_ids(job)
    job.inheritance_digest = cluster.save_blob(holding.inheritance.SerializeToString())
    if job.kind == Job.BATCH:
        # Until its first node has brought the script.
        job.script_digest, job.request.requeue = cluster.save_blob(b""), False
    cluster.remember(job)
    lifecycle.hold_resources(cluster, job)
    if job.kind == Job.BATCH:
        lifecycle.add_batch_step(cluster, job)
        cluster.steps[job.id][BATCH_STEP].started_at = job.started_at
    cluster.log(job, "adopted", "it started after the backup that the controller was restored from")
    cluster.save(job)
    cluster.moved.append(job)
    cluster.to_review.add(job.id)


def _name_gpus(cluster: Cluster, job: Job) -> None:
    """A node of a wide job is not told the UUIDs of the others' GPUs."""
    for share in job.allocation:
        known = {gpu.index: gpu for gpu in cluster.nodes[share.node].record.gpus}
        for gpu in share.gpus:
            if not gpu.uuid and gpu.index in known:
                gpu.uuid, gpu.parent_uuid = known[gpu.index].uuid, known[gpu.index].parent_uuid


def _next_attempt(cluster: Cluster, job: Job) -> Job:
    if is_over(job):
        return lifecycle.begin_next_attempt(cluster, job)
    job.will_requeue = True
    _lose(cluster, job)
    for name in list(job.completing_nodes):
        lifecycle.job_left_node(cluster, job, name)
    return cluster.jobs[job.id]


def _take_from_array(cluster: Cluster, task: Job) -> None:
    for job_id in sorted(arrays.waiting_records(cluster, task.array.job_id)):
        record = cluster.jobs[job_id]
        rest = arrays.tasks_of(record) - IndexSet.of([task.array.task_id])
        if rest and record.user.name == task.user.name:
            arrays.set_tasks(record, rest)
            cluster.save(record)


def _keep_script(cluster: Cluster, job: Job, node: NodeState, holding: Recount.Holding) -> None:
    if holding.script and node.name == job.allocation[0].node and not cluster.blob(job.script_digest):
        job.script_digest, job.request.requeue = cluster.save_blob(holding.script), holding.job.request.requeue
        cluster.save(job)


def _resume(cluster: Cluster, job: Job, node: NodeState, step_ids: Collection[int]) -> None:
    """Other steps that began after the backup run on unlisted, and end with the job."""
    lifecycle.node_ready(cluster, job, node.name)
    if job.kind == Job.SINGLE_STEP and not job.next_step_id and 0 in step_ids:
        job.next_step_id = ID_GAP
        layout = [share for share in job.allocation if cluster.nodes[share.node].record.in_doubt]
        request = JobRequest(name=job.request.name, directory=job.request.directory)
        lifecycle.add_step(
            cluster, job, Step(request=request, layout=layout, inheritance_digest=job.inheritance_digest)
        )
        cluster.save(job)
    for step in cluster.steps_of(job):
        if step.id != BATCH_STEP and step.id not in step_ids and node.name in step.running_nodes:
            if step.id != _main_step(job):
                step.state = NODE_FAIL
            elif step.running_nodes == [node.name]:
                _lose(cluster, job)
            lifecycle.step_left_node(cluster, job, step, node.name)


def _lose(cluster: Cluster, job: Job) -> None:
    if not has_ended(job):
        job.exit.code = 1
        lifecycle.end(cluster, job, NODE_FAIL, "NodeDown", _LOST)


def _main_step(job: Job) -> int:
    return 0 if job.kind == Job.SINGLE_STEP else BATCH_STEP


def _skip_step_ids(job: Job) -> None:
    """A lone srun's job is known by its step 0."""
    if job.next_step_id or job.kind != Job.SINGLE_STEP:
        job.next_step_id += ID_GAP
