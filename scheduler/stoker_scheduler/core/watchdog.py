"""Flagging a job that hangs, gathering its stacks, and then doing what it or its partition asked for.

Each node says whether the job shows life there. That is not stored, since nodes say it again on connecting.
"""

from math import inf

from stoker.hangs import HANG_ACTIONS
from stoker.jobs import HUNG, attempt_of, has_ended, node_names
from stoker.text import defused
from stoker.times import format_clock
from stoker_protos.job_pb2 import (
    FAILED,
    HANG_CANCEL,
    HANG_FLAG,
    HANG_IGNORE,
    HANG_REQUEUE,
    REQUEUED,
    RUNNING,
    Hang,
    HangAction,
    Job,
    JobEvent,
    Step,
)
from stoker_protos.node_pb2 import Order, Report
from stoker_scheduler.core import eviction, lifecycle
from stoker_scheduler.core.cluster import Cluster

# A job that hangs every time has a bug that another try will not mend.
MOST_REQUEUES = 3
# For a job that only pauses again and again, these are enough to show where.
_MOST_DUMPS = 3
_STACKS_AWAITED_SECONDS = 60
# One dump has this much of the timeline, shared among the job's nodes.
_DUMP_CHARACTERS, _LEAST_NODE_CHARACTERS = 128_000, 1000


def on_stillness(cluster: Cluster, job: Job, node: str, told: Report.Stillness) -> None:
    if has_ended(job):
        return
    known = cluster.stillness.setdefault(job.id, {}).setdefault(node, Report.Stillness())
    known.MergeFrom(told)
    for step_id in known.waiting.keys() - cluster.steps.get(job.id, {}).keys():
        del known.waiting[step_id]
    cluster.to_review.add(job.id)


def on_rank_failed(cluster: Cluster, job: Job, report: Report.RankFailed) -> None:
    step = cluster.steps.get(job.id, {}).get(report.step_id)
    if step and not step.HasField("failed_rank"):
        step.failed_rank.CopyFrom(report.failed)
        step.failed_rank.at = cluster.now
        cluster.save_step(step)
        cluster.to_review.add(job.id)


def on_stacks(cluster: Cluster, job: Job, node: str, text: str) -> None:
    if node not in job.hang.awaited_nodes:
        return
    job.hang.awaited_nodes.remove(node)
    lines = [f"on {node}", *map(defused, text[: _characters_per_node(job)].split("\n"))]
    event = JobEvent(at=cluster.now, job_id=job.id, attempt=job.attempt, kind="stacks", text="\n".join(lines))
    cluster.outcome.changes.events.append(event)
    cluster.save(job)
    cluster.to_review.add(job.id)


def ask_for_stacks(job: Job) -> Order:
    return Order(dump_stacks=Order.DumpStacks(attempt=attempt_of(job), most_characters=_characters_per_node(job)))


def review(cluster: Cluster, job: Job) -> float:
    """For a running job, which it may end. Returns when to look again."""
    if job.HasField("eviction") or not (job.id in cluster.stillness or job.HasField("hang")):
        return inf
    if job.HasField("hang") and _has_recovered(cluster, job):
        job.ClearField("hang")
        cluster.log(job, "recovered", "It shows life again.")
        cluster.save(job)
    if not job.HasField("hang"):
        if _action(cluster, job) == HANG_IGNORE:
            return inf
        if not (hang := _failed_rank(cluster, job) or _idleness(cluster, job)):
            return min(
                (due for step in cluster.steps_of(job) if (due := _due(cluster, step)) > cluster.now), default=inf
            )
        _flag(cluster, job, hang)
    if job.hang.awaited_nodes and (stacks_due := job.hang.flagged_at + _STACKS_AWAITED_SECONDS) > cluster.now:
        return stacks_due
    _act(cluster, job)
    return inf


def _idleness(cluster: Cluster, job: Job) -> Hang | None:
    told, steps = cluster.stillness.get(job.id, {}), cluster.steps_of(job)
    # An allocation with nothing in it, or with someone at a terminal, is idle by its owner's choice.
    if not steps or any(step.spec.HasField("terminal") for step in steps):
        return None
    if not all(name in told and told[name].idle and cluster.nodes[name].record.responding for name in node_names(job)):
        return None
    seconds = cluster.config.health.idle_after_seconds
    description = f"Its GPUs have been idle and its output silent for {format_clock(seconds)}."
    return Hang(kind=Hang.IDLE, since=cluster.now - seconds, description=description)


def _failed_rank(cluster: Cluster, job: Job) -> Hang | None:
    told, seconds = cluster.stillness.get(job.id, {}), cluster.config.health.waiting_after_seconds
    for step in cluster.steps_of(job):
        if _due(cluster, step) > cluster.now or step.spec.HasField("terminal"):
            continue
        if all(name in told and told[name].waiting.get(step.id) for name in step.running_nodes):
            rank, exit = step.failed_rank.rank, step.failed_rank.exit
            how = f"was killed by signal {exit.signal}" if exit.signal else f"exited with status {exit.code}"
            description = (
                f"Rank {rank} of step {step.id} {how}, and the others have waited for {format_clock(seconds)}."
            )
            since = cluster.now - seconds
            return Hang(
                kind=Hang.RANK_FAILED, since=since, step_id=step.id, rank=rank, exit=exit, description=description
            )
    return None


def _due(cluster: Cluster, step: Step) -> float:
    """When its other ranks have had their time to notice the failure."""
    if not step.HasField("failed_rank") or step.state != RUNNING:
        return inf
    return step.failed_rank.at + cluster.config.health.waiting_after_seconds


def _has_recovered(cluster: Cluster, job: Job) -> bool:
    told, step_id = cluster.stillness.get(job.id, {}).values(), job.hang.step_id
    if job.hang.kind == Hang.IDLE:
        return any(node.HasField("idle") and not node.idle for node in told)
    return step_id not in cluster.steps.get(job.id, {}) or any(node.waiting.get(step_id) is False for node in told)


def _flag(cluster: Cluster, job: Job, hang: Hang) -> None:
    job.hang.CopyFrom(hang)
    job.hang.flagged_at = cluster.now
    job.times_flagged += 1
    cluster.log(job, "hung", hang.description)
    if job.times_flagged <= _MOST_DUMPS or _action(cluster, job) != HANG_FLAG:
        job.hang.awaited_nodes.extend(node_names(job))
        cluster.send(node_names(job), ask_for_stacks(job))
    cluster.save(job)


def _act(cluster: Cluster, job: Job) -> None:
    if (action := _action(cluster, job)) not in (HANG_CANCEL, HANG_REQUEUE):
        return
    explanation = job.hang.description
    requeue = action == HANG_REQUEUE and lifecycle.may_requeue(job)
    if requeue and job.hang_requeues >= MOST_REQUEUES:
        requeue, explanation = False, f"{explanation} It has been requeued for that {MOST_REQUEUES} times already."
    job.hang_requeues += requeue
    job.exit.code = 1
    eviction.evict(cluster, job, REQUEUED if requeue else FAILED, HUNG, explanation, requeue=requeue)


def _action(cluster: Cluster, job: Job) -> HangAction.ValueType:
    if job.request.HasField("on_hang"):
        return job.request.on_hang
    configured = (partition.on_hang for partition in cluster.config.partitions if partition.name == job.partition)
    return HANG_ACTIONS[next(configured, "flag")]


def _characters_per_node(job: Job) -> int:
    return max(_DUMP_CHARACTERS // len(job.allocation), _LEAST_NODE_CHARACTERS)
