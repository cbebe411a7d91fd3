"""The way into the core: apply a batch of events, then settle it."""

from collections.abc import Callable
from typing import Any

from stoker.errors import StokerError
from stoker.text import legible
from stoker_protos.controller_pb2 import JobControlOutcome
from stoker_scheduler.core import (
    administration,
    control,
    dependencies,
    enrolment,
    events,
    first_steps,
    members,
    node_events,
    reservations,
    steps,
    submission,
    tokens,
)
from stoker_scheduler.core.cluster import Cluster
from stoker_scheduler.core.events import Event, Reply
from stoker_scheduler.core.outcome import Outcome
from stoker_scheduler.core.pools import answers, scaling
from stoker_scheduler.core.pools import changes as pool_changes
from stoker_scheduler.core.pools.events import CallsLost, PoolCreated, PoolDeleted, PoolResized, ProviderAnswered
from stoker_scheduler.core.review import review
from stoker_scheduler.core.scheduling import schedule
from stoker_scheduler.core.sharing import changes

_HANDLERS: dict[type[Event[Any]], Callable[[Cluster, Any], Any]] = {
    events.JobSubmitted: submission.on_job_submitted,
    events.JobsSubmitted: submission.on_jobs_submitted,
    events.StepSubmitted: steps.on_step_submitted,
    events.JobsControlled: control.on_jobs_controlled,
    events.NodesUpdated: administration.on_nodes_updated,
    events.PartitionUpdated: administration.on_partition_updated,
    events.ReservationSaved: reservations.on_reservation_saved,
    events.ReservationDeleted: reservations.on_reservation_deleted,
    members.MembersAdded: members.on_members_added,
    members.MembersDismissed: members.on_members_dismissed,
    tokens.TokenAsked: tokens.on_token_asked,
    tokens.LinkUsed: tokens.on_link_used,
    tokens.TokensRevoked: tokens.on_tokens_revoked,
    events.NodeJoined: enrolment.on_node_joined,
    events.RevocationOrdered: enrolment.on_revocation_ordered,
    changes.AccountsChanged: changes.on_accounts_changed,
    PoolCreated: pool_changes.on_pool_created,
    PoolResized: pool_changes.on_pool_resized,
    PoolDeleted: pool_changes.on_pool_deleted,
    ProviderAnswered: answers.on_provider_answered,
    CallsLost: answers.on_calls_lost,
    events.NodeConnected: node_events.on_node_connected,
    events.NodeReported: node_events.on_node_reported,
    events.NodeDisconnected: node_events.on_node_disconnected,
}


def apply(cluster: Cluster, event: Event[Reply], now: float) -> Reply:
    """The reply may be given only when the batch's changes have been committed."""
    cluster.now = now
    if caller := getattr(event, "caller", None):
        members.check_still_welcome(cluster, caller)
    handler = _on_audited if isinstance(event, events.Audited) else _HANDLERS[type(event)]
    reply: Reply = handler(cluster, event)
    return reply


def _on_audited(cluster: Cluster, audited: Any) -> Any:
    cluster.audit(audited.entry)
    try:
        reply = apply(cluster, audited.event, cluster.now) if audited.event else None
    except StokerError as refusal:
        audited.entry.refusal = legible(str(refusal))
        raise
    if isinstance(reply, JobControlOutcome) and reply.failures:
        audited.entry.refusal = f"{len(reply.failures)} failed. {reply.failures[0].message}"
    return reply


def settle(cluster: Cluster, now: float) -> Outcome:
    """End the batch: do what has come due, and start what can start. However many events it had, that is done once."""
    cluster.now = now
    for name in cluster.node_alarms.take_due(now):
        node_events.on_node_timeout(cluster, name)
    for name in cluster.reservation_alarms.take_due(now):
        reservations.review(cluster, name)
    cluster.to_review.update(cluster.job_alarms.take_due(now))
    cluster.pass_due |= cluster.pass_at is not None and cluster.pass_at <= now

    _work_off(cluster)
    if cluster.pools:
        scaling.after_batch(cluster)
        _work_off(cluster)

    outcome, cluster.outcome = cluster.outcome, Outcome()
    # An emptied set keeps its size, and each pop() would search all of that.
    cluster.to_review.clear()
    cluster.requests.clear()
    cluster.just_over.clear()
    return outcome


def _work_off(cluster: Cluster) -> None:
    while cluster.moved or cluster.to_review or cluster.pass_due or cluster.first_steps:
        if cluster.moved:
            dependencies.wake_dependents(cluster, cluster.moved.pop())
        elif cluster.to_review:
            review(cluster, cluster.to_review.pop())
        elif cluster.pass_due:
            cluster.pass_due = False
            schedule(cluster)
        else:
            first_steps.try_to_start(cluster, *cluster.first_steps.pop())


def next_alarm(cluster: Cluster) -> float | None:
    """When to settle again, if no event comes first."""
    alarms = (cluster.job_alarms, cluster.node_alarms, cluster.reservation_alarms)
    pools_due_at = cluster.pools_due_at if cluster.pools else None
    return min(filter(None, (cluster.pass_at, pools_due_at, *(each.earliest() for each in alarms))), default=None)
