"""`scontrol update job`."""

import posixpath

from stoker.errors import NotPermitted, StokerError
from stoker.options.merge import overlay
from stoker.runs import RUN_FIELDS
from stoker_protos.controller_pb2 import JobControl
from stoker_protos.job_pb2 import PENDING, Job
from stoker_scheduler.core import dependencies, vetting
from stoker_scheduler.core.cluster import Cluster
from stoker_scheduler.core.events import Caller

_CHANGEABLE_ONCE_STARTED = frozenset(
    {"name", "comment", "time_limit_minutes", "requeue", "mail_types", "mail_user", "nice", "wckey"}
)
# What an operator may change in another's job. The rest could steer what it runs, or where its output goes.
_SCHEDULING = frozenset(
    {"partitions", "account", "qos", "wckey", "reservation", "nodelist", "exclude", "constraint", "licenses"}
    | {"dependency", "time_limit_minutes", "min_time_minutes", "begin_at", "deadline", "nice", "requeue", "comment"}
    | {"min_nodes", "max_nodes", "tasks", "tasks_per_node", "cpus_per_task", "min_cpus_per_node", "exclusive"}
    | {"memory_per_node_mb", "memory_per_cpu_mb", "gpus", "gpus_per_node", "gres_gpus", "gres_shards"}
    | {"other_gres"}
)
_NEVER_CHANGEABLE = frozenset({"array", "hold", "machine", "rendezvous", *RUN_FIELDS})


def update(cluster: Cluster, caller: Caller, job: Job, action: JobControl.Update) -> None:
    draft = drafted(cluster, caller, job, action)
    cluster.forget(job)
    job.CopyFrom(draft)
    cluster.remember(job)
    cluster.log(job, "updated", f"by {caller.user.name}")
    cluster.save(job)
    cluster.to_review.add(job.id)
    cluster.pass_due = True
    if action.changes.HasField("dependency"):
        dependencies.split_for_ended_pairs(cluster, job)


def drafted(cluster: Cluster, caller: Caller, job: Job, action: JobControl.Update) -> Job:
    """The job as the update would leave it. Nothing is changed yet."""
    changed = {field.name for field, _ in action.changes.ListFields()}
    allowed = changed - _NEVER_CHANGEABLE if job.state == PENDING or job.will_requeue else _CHANGEABLE_ONCE_STARTED
    if fixed := changed - allowed:
        why = "Requested operation not supported" if job.state == PENDING else "Job is no longer pending execution"
        raise StokerError(f"{why}: the {min(fixed).replace('_', ' ')} of job {job.id} cannot be changed")
    if not caller.may_touch(job) and (private := changed - _SCHEDULING):
        what = min(private).replace("_", " ")
        raise NotPermitted(f"Access/permission denied: only its owner or an admin may change a job's {what}")

    draft = Job()
    draft.CopyFrom(job)
    draft.request.CopyFrom(overlay(job.request, action.changes))
    if "gres_gpus" in changed and draft.request.HasField("gpus_per_node"):
        # It would outweigh the change, and scontrol has no other key for it.
        draft.request.gpus_per_node.CopyFrom(action.changes.gres_gpus)
        draft.request.ClearField("gres_gpus")
    draft.request.directory = posixpath.normpath(posixpath.join(job.request.directory, action.changes.directory))
    if action.add_minutes:
        draft.request.time_limit_minutes = _moved_limit(job, action.add_minutes)
    if action.HasField("array_throttle"):
        if not job.HasField("array"):
            raise StokerError(f"job {job.id} is not an array")
        draft.array.throttle = action.array_throttle
    _set_priority(cluster, caller, job, draft, action)
    if "dependency" in changed:
        dependencies.assign(cluster, draft, action.changes.dependency)
    if job.state == PENDING or job.will_requeue:
        vetting.vet(cluster, draft)
    else:
        vetting.check_texts(draft.request)
        if action.add_minutes or "time_limit_minutes" in changed:
            _set_running_limit(caller, job, draft)
    return draft


def _moved_limit(job: Job, minutes: int) -> int:
    if not job.time_limit_minutes or not 0 < job.time_limit_minutes + minutes < 2**31:
        raise StokerError(f"Requested time limit is invalid: job {job.id} has no limit, or would be left no time")
    return job.time_limit_minutes + minutes


def _set_priority(cluster: Cluster, caller: Caller, job: Job, draft: Job, action: JobControl.Update) -> None:
    if action.changes.HasField("nice"):
        vetting.check_nice(draft.request, caller)
        draft.priority, draft.fixed_priority = vetting.priority_of(draft), 0
    if action.HasField("priority"):
        if not caller.is_operator and action.priority > cluster.priorities.of(job):
            raise NotPermitted("Access/permission denied: only an operator or an admin may raise a job's priority")
        draft.priority = action.priority
        if caller.is_operator or job.fixed_priority or not action.priority or not cluster.priorities.is_multifactor:
            draft.fixed_priority = action.priority
        else:
            # A fixed priority would not fall with its owner's fair share.
            draft.request.nice = min(draft.request.nice + cluster.priorities.of(job) - action.priority, 2**31 - 1)
        by_whom = Job.BY_ADMIN if caller.is_operator else job.hold or Job.BY_USER
        draft.hold = Job.NOT_HELD if action.priority else by_whom


def _set_running_limit(caller: Caller, job: Job, draft: Job) -> None:
    old, new = job.time_limit_minutes, draft.request.time_limit_minutes
    if old and not 0 < new <= old:
        if not caller.is_operator:
            raise NotPermitted(
                "Access/permission denied: only an operator or an admin may give a running job more time"
            )
        del draft.notices_sent[:]
    draft.time_limit_minutes = new
