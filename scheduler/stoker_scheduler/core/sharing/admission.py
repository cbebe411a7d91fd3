"""Whether a job may use the account and the QOS that it names, and what it gets if it names none."""

from stoker.errors import StokerError
from stoker.quotas import DENY_ON_LIMIT, ROOT
from stoker.spelling import quoted
from stoker_protos.job_pb2 import Job
from stoker_scheduler.core.cluster import Cluster
from stoker_scheduler.core.prospects import Prospect
from stoker_scheduler.core.queue import Wait
from stoker_scheduler.core.shape import Shape
from stoker_scheduler.core.sharing import limits
from stoker_scheduler.core.sharing.books import payer_of, task_count

_INVALID_ACCOUNT = "Invalid account or account/partition combination specified"
_VIOLATION = "Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)"


def assign(cluster: Cluster, job: Job) -> None:
    tree, request, user = cluster.books.tree, job.request, job.user.name
    required = cluster.config.sharing.require_association
    if not tree.in_use and not required:
        return
    account = request.account.lower() or tree.defaults.get(user, ROOT)
    if (account, user) not in tree.associations and (required or account != ROOT or user in tree.defaults):
        own = ", ".join(name for name, member in tree.associations if member == user)
        advice = f"give --account as one of {own}" if own else f"an admin can `sacctmgr add user {user} account=NAME`"
        raise StokerError(f"{_INVALID_ACCOUNT}: {user} is not in account {quoted(account)}; {advice}")
    qos, allowed = request.qos.lower() or tree.default_qos((account, user)), tree.allowed_qos((account, user))
    if qos not in allowed:
        problem = f"{user} may not use {qos} in account {account}" if qos in tree.qos else f"there is no {quoted(qos)}"
        raise StokerError(f"Invalid qos specification: {problem}; give --qos as one of {', '.join(allowed)}")
    request.account, request.qos = account, qos


def check_limits(cluster: Cluster, job: Job, shape: Shape, prospect: Prospect) -> list[str]:
    """Refuse it, or return hints."""
    payer = payer_of(job)
    if not (rules := limits.rules_of(cluster.books, payer)):
        return []
    # A job that is being changed has been counted already.
    counted = limits.rules_of(cluster.books, payer_of(cluster.jobs[job.id])) if job.id in cluster.jobs else ()
    for rule in rules:
        is_new = "Submit" in rule.name and all(rule.tally is not other.tally for other in counted)
        if is_new and rule.tally.submitted + task_count(job) > rule.bound:
            raise _violation(rule.breach(f"this would make {rule.tally.submitted + task_count(job)}"))
        if rule.name == "MaxWall" and shape.minutes is None and not shape.demand.weightless:
            job.time_limit_minutes = min(job.time_limit_minutes or rule.bound, rule.bound)
    wait = limits.lasting_obstacle(cluster, shape, prospect)
    if wait and DENY_ON_LIMIT in cluster.books.tree.qos_named(payer.qos).flags:
        raise _violation(wait)
    return [f"It will wait. {wait.explanation}"] if wait else []


def _violation(wait: Wait) -> StokerError:
    return StokerError(f"{_VIOLATION}: {wait.reason}. {wait.explanation}")
