"""Whole nodes set aside for some users for a time."""

from itertools import count

from stoker import hostlist
from stoker.errors import NotFound, StokerError
from stoker.jobs import time_limit_at
from stoker.spelling import quoted
from stoker_protos.cluster_pb2 import Reservation
from stoker_protos.controller_pb2 import ReservationUpdate
from stoker_protos.job_pb2 import RUNNING, SUSPENDED, TIMEOUT
from stoker_scheduler.core import lifecycle
from stoker_scheduler.core.administration import named_nodes
from stoker_scheduler.core.cluster import Cluster
from stoker_scheduler.core.events import ReservationDeleted, ReservationSaved
from stoker_scheduler.core.forecast import OVERLAPPING_FLAGS, expected_seconds
from stoker_scheduler.core.node import NodeState

FLAGS = ("IGNORE_JOBS", "MAINT", "OVERLAP")


def on_reservation_saved(cluster: Cluster, event: ReservationSaved) -> Reservation:
    update = event.update
    draft = Reservation(name=update.name, starts_at=cluster.now)
    if not update.create:
        draft.CopyFrom(_named(cluster, update.name))
    elif update.name in cluster.reservations:
        raise StokerError(f"Duplicate reservation name: {quoted(update.name)} exists; update it, or choose another")
    _set_times(cluster, draft, update)
    _set_access(draft, update)
    _set_nodes(cluster, draft, update)
    if not draft.name:
        names = (f"{[*draft.users, *draft.accounts][0]}_{number}" for number in count(1))
        draft.name = next(name for name in names if name not in cluster.reservations)
    cluster.reservations[draft.name] = cluster.outcome.changes.reservations[draft.name] = draft
    review(cluster, draft.name)
    return draft


def on_reservation_deleted(cluster: Cluster, event: ReservationDeleted) -> None:
    reservation = _named(cluster, event.name)
    for job in cluster.jobs.values():
        if job.request.reservation == reservation.name and not job.ended_at:
            raise StokerError(f"Requested reservation is in use: job {job.id} names it; end that job first")
    _remove(cluster, reservation.name)


def review(cluster: Cluster, name: str) -> None:
    reservation = cluster.reservations[name]
    if reservation.ends_at <= cluster.now:
        for job in list(cluster.jobs.values()):
            if job.request.reservation == name and job.state in (RUNNING, SUSPENDED):
                lifecycle.end(cluster, job, TIMEOUT, "TimeLimit", f"Its reservation, {name}, has ended.")
        _remove(cluster, name)
        return
    has_begun = reservation.starts_at <= cluster.now
    cluster.reservation_alarms.set(name, reservation.ends_at if has_begun else reservation.starts_at)
    cluster.rearranged()


def _named(cluster: Cluster, name: str) -> Reservation:
    if name not in cluster.reservations:
        raise NotFound(f"Requested reservation is invalid: there is no {quoted(name)}")
    return cluster.reservations[name]


def _remove(cluster: Cluster, name: str) -> None:
    del cluster.reservations[name]
    cluster.outcome.changes.reservations[name] = None
    cluster.reservation_alarms.set(name, None)
    cluster.rearranged()


def _set_times(cluster: Cluster, draft: Reservation, update: ReservationUpdate) -> None:
    length = draft.ends_at - draft.starts_at
    if update.HasField("duration_minutes"):
        length = expected_seconds(update.duration_minutes)
    if update.HasField("starts_at"):
        draft.starts_at = update.starts_at
    draft.ends_at = update.ends_at if update.HasField("ends_at") else draft.starts_at + length
    if draft.ends_at <= max(draft.starts_at, cluster.now):
        raise StokerError("Invalid time specified: give a Duration, or an EndTime after both the start and now")


def _set_access(draft: Reservation, update: ReservationUpdate) -> None:
    if update.HasField("users"):
        draft.users[:] = update.users.names
    if update.HasField("accounts"):
        draft.accounts[:] = update.accounts.names
    if update.HasField("flags"):
        draft.flags[:] = sorted({flag.upper() for flag in update.flags.names})
    if unknown := set(draft.flags).difference(FLAGS):
        raise StokerError(f"Invalid reservation flag {quoted(min(unknown))}: there are {', '.join(FLAGS)}")
    if not draft.users and not draft.accounts:
        raise StokerError("Either Users or Accounts must be specified: say whom the reservation is for")


def _set_nodes(cluster: Cluster, draft: Reservation, update: ReservationUpdate) -> None:
    if update.HasField("partition"):
        draft.partition = update.partition
    if draft.partition and draft.partition not in cluster.partitions:
        raise NotFound(f"Invalid partition name specified: there is no {quoted(draft.partition)}")
    pool = cluster.partitions[draft.partition].nodes if draft.partition else cluster.nodes
    if update.node_count and not update.nodes.names:
        free = [node for node in cluster.in_order(pool) if node.in_service and not _is_busy(cluster, node, draft)]
        if len(free) < update.node_count:
            raise StokerError(f"Requested nodes are busy: only {len(free)} are free for that time")
        draft.nodes[:] = [node.name for node in free[: update.node_count]]
    elif update.HasField("nodes"):
        names = pool if update.nodes.names == ["ALL"] else update.nodes.names
        draft.nodes[:] = [node.name for node in named_nodes(cluster, names)]
    if not draft.nodes:
        raise StokerError("A reservation needs nodes: give Nodes or NodeCnt")
    if busy := [
        name for name in draft.nodes if name in cluster.nodes and _is_busy(cluster, cluster.nodes[name], draft)
    ]:
        raise StokerError(
            f"Requested nodes are busy: jobs or another reservation have {hostlist.fold(busy)} at that time; "
            "Flags=IGNORE_JOBS and Flags=OVERLAP allow that"
        )


def _is_busy(cluster: Cluster, node: NodeState, draft: Reservation) -> bool:
    for other in cluster.reservations.values():
        overlaps = other.name != draft.name and other.starts_at < draft.ends_at and draft.starts_at < other.ends_at
        if overlaps and node.name in other.nodes and not OVERLAPPING_FLAGS & {*draft.flags, *other.flags}:
            return True
    if {"IGNORE_JOBS", "MAINT"}.intersection(draft.flags):
        return False
    others = (
        job for job_id in node.shares if (job := cluster.jobs[job_id]).request.reservation != (draft.name or None)
    )
    return any(not job.ended_at and (time_limit_at(job) or draft.ends_at) > draft.starts_at for job in others)
