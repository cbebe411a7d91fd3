"""Who may use the cluster, and in what role."""

import re
from dataclasses import dataclass

from stoker.errors import NotPermitted, StokerError
from stoker.spelling import quoted
from stoker_protos.access_pb2 import ADMIN, USER, Member, MemberAddition, MembersRemoved, Revocation, Role
from stoker_protos.controller_pb2 import JobControl
from stoker_scheduler.core import control, retention, revocations, tokens
from stoker_scheduler.core.cluster import Cluster
from stoker_scheduler.core.events import Caller, Event

# Wide enough for a directory service's names, such as ada@lab.example and LAB\ada.
_NAME = re.compile(r"[^\s:,/-][^\s:,/]{0,255}")


@dataclass(frozen=True)
class MembersAdded(Event[None]):
    caller: Caller
    addition: MemberAddition


@dataclass(frozen=True)
class MembersDismissed(Event[MembersRemoved]):
    caller: Caller
    names: list[str]


def role_of(cluster: Cluster, name: str) -> Role.ValueType:
    """Raises NotPermitted for someone who may not use the cluster."""
    member = cluster.members.get(name)
    if member is None and not cluster.config.access.open:
        raise NotPermitted(
            f"Access/permission denied: {name} is not a user of this cluster; an admin can `stoker user add {name}`"
        )
    _check_not_removed(member)
    return member.role if member else USER


def check_still_welcome(cluster: Cluster, caller: Caller) -> None:
    """A call that was let in may reach the core only after its caller's removal."""
    _check_not_removed(cluster.members.get(caller.user.name))
    if token := cluster.tokens.get(caller.token):
        tokens.check_valid(token, cluster.now)


def check_name(name: str) -> None:
    if not _NAME.fullmatch(name) or not name.isprintable():
        raise StokerError(f"Invalid user: {quoted(name)} cannot be a login name")


def on_members_added(cluster: Cluster, event: MembersAdded) -> None:
    addition = event.addition
    for name in addition.names:
        member = _change(cluster, name, event.caller)
        role = addition.role if addition.HasField("role") else member.role
        if member.role == ADMIN and role != ADMIN:
            _void_permits(cluster, member)
            tokens.revoke(cluster, tokens.made_for_others(cluster, name))
        member.role, member.removed = role, False


def on_members_dismissed(cluster: Cluster, event: MembersDismissed) -> MembersRemoved:
    outcome = MembersRemoved()
    for name in event.names:
        member = _change(cluster, name, event.caller)
        member.role, member.removed = USER, True
        _void_permits(cluster, member)
        known_to_them = [*tokens.held_by(cluster, name), *tokens.made_for_others(cluster, name)]
        outcome.tokens_revoked += tokens.revoke(cluster, known_to_them)
        _end_jobs(cluster, event.caller, name, outcome)
    return outcome


def _end_jobs(cluster: Cluster, caller: Caller, name: str, outcome: MembersRemoved) -> None:
    live = [cluster.jobs[job_id] for job_id in sorted(cluster.by_user[name])]
    ended = [job for job in (*cluster.retained.values(), *cluster.just_over.values()) if job.user.name == name]
    for job in (*live, *ended):
        outcome.jobs_released += bool(job.retained_until)
        retention.close_window(cluster, job)
    for job in live:
        if control.can_be_cancelled(job):
            job.request.retain_seconds, job.request.retain_allocation = 0, False
            control.cancel(cluster, caller, job, JobControl.Cancel())
            outcome.jobs_cancelled += 1


def _change(cluster: Cluster, name: str, caller: Caller) -> Member:
    member = cluster.outcome.changes.members[name] = cluster.members.setdefault(name, Member(name=name))
    member.changed_at, member.changed_by = cluster.now, caller.user.name
    return member


def _void_permits(cluster: Cluster, member: Member) -> None:
    member.revoked_at = cluster.now
    revocations.announce(cluster, Revocation(user=member.name, at=cluster.now))


def _check_not_removed(member: Member | None) -> None:
    if member and member.removed:
        raise NotPermitted(f"Access/permission denied: {member.name} was removed from this cluster by an admin")
