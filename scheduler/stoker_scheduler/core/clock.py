"""What follows when the controller's clock is set.

Records hold times of day, and lengths are their differences. So the times of all that is under way
move with the clock, and no job gains or loses a second of its limit. What was asked for by the
calendar stays where it is: --begin, --deadline, and reservations that have not begun.
"""

from google.protobuf.message import Message

from stoker_protos.job_pb2 import Job
from stoker_protos.node_pb2 import Order
from stoker_scheduler.core import node_events, reservations
from stoker_scheduler.core.cluster import Cluster
from stoker_scheduler.core.history import ClockSetting
from stoker_scheduler.core.pools.state import PoolState

# Less than this is left until more has gathered.
_LEAST_JUMP_SECONDS = 2
_JOB_TIMES = (
    *("submitted_at", "eligible_at", "started_at", "ended_at", "suspended_at", "pulling_since"),
    *("retained_until", "gpus_kept_until", "retry_at"),
)


def jump(before: ClockSetting | None, after: ClockSetting) -> float:
    """By how many seconds the clock has been set forward. Across a reboot there is no telling."""
    if before is None or before.boot_id != after.boot_id:
        return 0
    seconds = after.booted_at - before.booted_at
    return seconds if abs(seconds) >= _LEAST_JUMP_SECONDS else 0


def follow(cluster: Cluster, setting: ClockSetting, now: float) -> float:
    """Before each batch of events. Returns the jump, if there was one."""
    seconds = jump(cluster.clock, setting)
    if seconds or cluster.clock is None or cluster.clock.boot_id != setting.boot_id:
        cluster.clock = cluster.outcome.changes.clock = setting
    if seconds:
        cluster.now = now
        _move_everything(cluster, seconds)
    return seconds


def _move_everything(cluster: Cluster, seconds: float) -> None:
    for job in (*cluster.jobs.values(), *cluster.retained.values()):
        _move_job(cluster, job, seconds)
    cluster.books.move_times(seconds)
    for name, reservation in list(cluster.reservations.items()):
        if reservation.starts_at <= cluster.now - seconds:
            _move(reservation, seconds, "starts_at", "ends_at")
            cluster.outcome.changes.reservations[name] = reservation
        reservations.review(cluster, name)
    for node in cluster.nodes.values():
        if not node.record.responding:
            node_events.await_return(cluster, node)
    for pool in cluster.pools.values():
        _move_pool(cluster, pool, seconds)
    cluster.send(list(cluster.nodes), Order(clock_set=Order.ClockSet()))
    cluster.rearranged()


def _move_job(cluster: Cluster, job: Job, seconds: float) -> None:
    _move(job, seconds, *_JOB_TIMES)
    _move(job.eviction, seconds, "since", "deadline")
    _move(job.hang, seconds, "since", "flagged_at")
    for step in cluster.steps_of(job):
        _move(step, seconds, "started_at", "ended_at")
        _move(step.failed_rank, seconds, "at")
        cluster.save_step(step)
    if job.started_at:
        cluster.log(job, "clock_set", f"by {seconds:+.0f} s on the controller; the job's times have moved with it")
    cluster.save(job)
    cluster.to_review.add(job.id)


def _move_pool(cluster: Cluster, pool: PoolState, seconds: float) -> None:
    _move(pool.record, seconds, "retry_at", "billed_at")
    for machine in pool.record.machines:
        _move(machine, seconds, "due_at", "idle_since", "created_at")
    pool.list_at += seconds
    cluster.outcome.changes.pools[pool.name] = pool.record
    cluster.pools_due_at = cluster.now


def _move(record: Message, seconds: float, *times: str) -> None:
    for name in times:
        if at := getattr(record, name):
            setattr(record, name, at + seconds)
