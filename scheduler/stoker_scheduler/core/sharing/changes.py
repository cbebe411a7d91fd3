"""Changing accounts, users and QOS. The tree that a change would leave is checked whole, before any of it is made."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from stoker import quotas
from stoker.accounts import Tree
from stoker.errors import StokerError
from stoker.quotas import DEFAULT_QOS, ROOT
from stoker.spelling import quoted
from stoker_protos.job_pb2 import PENDING
from stoker_protos.sharing_pb2 import Accounts, AccountsChange, Association, Qos
from stoker_scheduler.core.cluster import Cluster
from stoker_scheduler.core.events import Event

MOST_ASSOCIATIONS = 30_000
MOST_QOS = 1000
MOST_LEVELS = 32
_NAME = re.compile(r"[a-z0-9_][a-z0-9_.@-]{0,63}")
_USER = re.compile(r"[^\s,|=:]{1,64}")
_LONGEST_TEXT = 256


@dataclass(frozen=True)
class AccountsChanged(Event[bool]):
    """The reply is False, and nothing is changed, if the change was worked out from an older revision."""

    change: AccountsChange


def on_accounts_changed(cluster: Cluster, event: AccountsChanged) -> bool:
    change, books = event.change, cluster.books
    old = books.tree
    if change.HasField("revision") and change.revision != old.record.revision:
        return False
    new = _changed(old, change)
    _check(new)
    _check_unused(cluster, old, new)

    was_multifactor = cluster.priorities.is_multifactor
    forgiven = {(each.account, each.user) for each in (*change.reset_usage, *change.remove)}
    for payer in books.payers() if forgiven or change.reset_qos_usage else ():
        lineage = old.lineage(old.place_of(payer.account, payer.user))
        in_qos = old.qos_named(payer.qos).name in change.reset_qos_usage
        if in_qos or any((each.account, each.user) in forgiven for each in lineage):
            books.forgive(payer)
    books.open(new.record)
    cluster.outcome.changes.accounts = new.record
    if cluster.priorities.is_multifactor != was_multifactor:
        cluster.to_review.update(job.id for job in cluster.jobs.values() if job.state == PENDING)
    cluster.queue.touched |= dict.fromkeys(cluster.queue.lines.values())
    cluster.pass_due = True
    return True


def _changed(old: Tree, change: AccountsChange) -> Tree:
    associations = old.associations | {(each.account, each.user): each for each in change.save}
    qos = old.qos | {each.name: each for each in change.save_qos}
    for each in change.remove:
        associations.pop((each.account, each.user), None)
    for name in change.remove_qos:
        qos.pop(name, None)
    record = Accounts(revision=old.record.revision + 1, associations=associations.values(), qos=qos.values())
    # Each user has exactly one default account: the one just chosen, or the former, or the first.
    users = [each for each in record.associations if each.user]
    defaults = {each.user: each.account for each in reversed(users)}
    for each in (*users, *change.save):
        if each.is_default and (each.account, each.user) in associations:
            defaults[each.user] = each.account
    for each in record.associations:
        each.is_default = bool(each.user) and defaults[each.user] == each.account
    return Tree(record)


def _check(tree: Tree) -> None:
    if len(tree.associations) > MOST_ASSOCIATIONS or len(tree.qos) > MOST_QOS:
        raise StokerError(f"a cluster has at most {MOST_ASSOCIATIONS} associations and {MOST_QOS} QOS")
    if not {(ROOT, ""), (ROOT, "root")} <= tree.associations.keys() or DEFAULT_QOS not in tree.qos:
        raise StokerError(f"the account {ROOT}, its user root and the QOS {DEFAULT_QOS} cannot be deleted")
    for qos in tree.qos.values():
        _check_qos(tree, qos)
    if looped := next((name for name, above in tree.preempted_by.items() if name in above), None):
        raise StokerError(f"QOS Preemption loop detected: {looped} would preempt itself, directly or through others")
    for association in tree.associations.values():
        _check_association(tree, association)
    for association in tree.associations.values():
        if not association.user:
            _check_ancestry(tree, association.account)
    for place, association in tree.associations.items():
        if association.default_qos and association.default_qos not in tree.allowed_qos(place):
            who, default = association.user or association.account, association.default_qos
            raise StokerError(f"{who} may not use its default QOS {default}: add QOS+={default}, or change DefaultQOS")


def _check_qos(tree: Tree, qos: Qos) -> None:
    _check_name("a QOS", qos.name)
    _check_common(tree, qos.limits, quotas.QOS_LIMITS, qos.preempts, qos.description)
    if not set(qos.flags) <= set(quotas.QOS_FLAGS) or qos.preempt_mode not in ("", *quotas.PREEMPT_MODES):
        flags, modes = ", ".join(quotas.QOS_FLAGS), ", ".join(quotas.PREEMPT_MODES)
        raise StokerError(f"the flags of a QOS are {flags}, and its preempt modes are {modes}")
    if not math.isfinite(qos.usage_factor) or not 0 <= qos.usage_factor <= 1e6:
        raise StokerError("a usage factor is from 0 to 1000000")


def _check_association(tree: Tree, each: Association) -> None:
    _check_name("an account", each.account)
    if each.user and not (_USER.fullmatch(each.user) and each.user.isprintable()):
        raise StokerError(f"{quoted(each.user)} is no name for a user")
    named_qos = [*each.qos, *filter(None, [each.default_qos])]
    _check_common(tree, each.limits, quotas.ASSOCIATION_LIMITS, named_qos, each.description, each.organization)
    above = each.account if each.user else each.parent
    if (each.account, each.user) == (ROOT, ""):
        if each.parent or each.shares_of_parent:
            raise StokerError(f"the account {ROOT} has no parent: that would be a cycle")
    elif (above, "") not in tree.associations:
        raise StokerError(f"the account {quoted(above)} doesn't exist, and {each.user or each.account} needs it")


def _check_common(
    tree: Tree, limits: Mapping[str, int], known: tuple[str, ...], qos: Iterable[str], *texts: str
) -> None:
    if unknown := [key for key in limits if not quotas.is_limit(key, known)]:
        raise StokerError(f"there is no limit {quoted(min(unknown))}; there are {', '.join(known)}")
    if unknown := [name for name in qos if name not in tree.qos]:
        raise StokerError(f"You gave a bad qos {quoted(unknown[0])}. Valid QOS's are {','.join(tree.qos)}")
    if any(len(text) > _LONGEST_TEXT or not text.isprintable() for text in texts):
        raise StokerError(f"a description or an organization is one line of at most {_LONGEST_TEXT} characters")


def _check_name(what: str, name: str) -> None:
    if not _NAME.fullmatch(name):
        raise StokerError(f"{quoted(name)} is no name for {what}: use up to 64 letters, digits and any of _ . @ -")


def _check_ancestry(tree: Tree, account: str) -> None:
    path: list[str] = []
    for each in tree.lineage((account, "")):
        if each.account in path:
            cycle = " under ".join([*path[path.index(each.account) :], each.account])
            raise StokerError(f"an account cannot be its own ancestor, and this would make a cycle: {cycle}")
        if len(path) == MOST_LEVELS:
            raise StokerError(f"accounts are at most {MOST_LEVELS} levels deep")
        path.append(each.account)


def _check_unused(cluster: Cluster, old: Tree, new: Tree) -> None:
    for account, user, qos in cluster.books.live_payers():
        if (account, user) in old.associations and (account, user) not in new.associations:
            raise StokerError(f"{user} has jobs in account {account}: wait for them, or scancel -u {user} -A {account}")
        if qos in old.qos and qos not in new.qos:
            raise StokerError(f"{user} has jobs in QOS {qos}: wait for them, or scancel -q {qos}")
