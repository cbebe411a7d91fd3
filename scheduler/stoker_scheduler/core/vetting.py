"""Whether the cluster will take a request, new or changed, and what follows from it."""

from stoker import hostlist
from stoker.errors import NotPermitted, StokerError
from stoker.spelling import nearest, quoted
from stoker_protos.cluster_pb2 import Partition
from stoker_protos.job_pb2 import Job, JobRequest, Totals
from stoker_scheduler.core import mail, retention, retries, sweep_jobs, volumes, webhooks
from stoker_scheduler.core.cluster import Cluster
from stoker_scheduler.core.demand import GPU_FIELDS, INVALID_GRES, Per
from stoker_scheduler.core.events import Caller
from stoker_scheduler.core.prospects import Prospect, prospects_of
from stoker_scheduler.core.shape import licenses_of, shape_of
from stoker_scheduler.core.sharing import admission
from stoker_scheduler.core.sharing.priority import BASE_PRIORITY

MAX_TEXT_BYTES = 4096
# Host lists and dependencies are bounded by their own parsers, in items.
_LONG_FIELDS = frozenset({"nodelist", "exclude", "dependency", "array"})
_UINT32_MAX = 2**32 - 1


def vet(cluster: Cluster, job: Job) -> list[str]:
    """Complete a pending job's draft, or refuse it. Returns hints for its owner."""
    request = job.request
    check_texts(request)
    sweep_jobs.check(cluster, job)
    hints = _adopt_foreign_names(cluster, request) if cluster.config.personal else []
    _check_partitions(cluster, request)
    admission.assign(cluster, job)
    _check_names(cluster, job)
    _check_policy(cluster, request)
    retention.check_length(cluster, job, request.retain_seconds)
    webhooks.check(cluster, job)
    volumes.check(cluster, job)
    volumes.resolve(cluster, job)

    shape = shape_of(job)
    if shape.constraint and (unknown := shape.constraint.features - _features(cluster)):
        known = ", ".join(sorted(_features(cluster))) or "none"
        raise StokerError(f"Invalid feature specification: no node has {quoted(min(unknown))}; there are: {known}")
    prospects = prospects_of(cluster, shape)
    best = min(prospects, key=lambda prospect: (prospect.hopeless, prospect.outline is None, bool(prospect.obstacle)))
    if best.obstacle:
        if _must_refuse(cluster, job, best):
            explanation = best.obstacle.explanation
            raise StokerError(f"Requested node configuration is not available. {explanation}")
        hints.append(f"It will wait. {best.obstacle.explanation}")

    job.wanted.CopyFrom(_wanted(best))
    job.time_limit_minutes = best.minutes
    by_default = best.demand.memory_per is Per.CPU and shape.demand.memory_per is Per.PROPORTION
    job.default_memory_per_cpu_mb = best.demand.memory_mb if by_default else 0
    return hints + admission.check_limits(cluster, job, shape, best) + _mail_hints(cluster, job) + retries.hints(job)


def priority_of(job: Job) -> int:
    return 0 if job.hold else max(1, BASE_PRIORITY - job.request.nice)


def check_texts(request: JobRequest) -> None:
    for field, value in request.ListFields():
        if isinstance(value, str | bytes) and len(value) > MAX_TEXT_BYTES and field.name not in _LONG_FIELDS:
            raise StokerError(f"the {field.name} is too long: the limit is {MAX_TEXT_BYTES} bytes")
        if isinstance(value, bytes) and b"\0" in value:
            raise StokerError(f"the {field.name} holds a NUL byte")


def check_nice(request: JobRequest, caller: Caller) -> None:
    if request.nice < 0 and not caller.is_operator:
        raise NotPermitted("Access/permission denied: only an operator or an admin may give a negative --nice")


def _must_refuse(cluster: Cluster, job: Job, best: Prospect) -> bool:
    if cluster.config.personal:
        # No further node is going to join.
        return best.outline is None and bool(cluster.nodes)
    # Like Slurm, take a held job: it can be changed before it is released.
    return best.hopeless and not job.hold


def _adopt_foreign_names(cluster: Cluster, request: JobRequest) -> list[str]:
    """Scripts name their home site's partitions and GPUs. On someone's own machine, any name means this one."""
    hints = []
    if foreign := [name for name in request.partitions if name not in cluster.partitions]:
        own = [name for name in request.partitions if name in cluster.partitions]
        request.partitions[:] = own or [_default_partition(cluster)]
        hints.append(f"This cluster has no partition {quoted(foreign[0])}, so the job is in {request.partitions[0]}.")
    hints += adopt_foreign_gpu_types(cluster, request)
    for kind, name in (("accounts", request.account), ("QOS", request.qos)):
        if name and not cluster.books.tree.in_use:
            hints.append(f"This cluster has no {kind}, so {quoted(name)} is only recorded.")
    return hints


def adopt_foreign_gpu_types(cluster: Cluster, request: JobRequest) -> list[str]:
    hints = []
    types = {gpu.type for node in cluster.nodes.values() for gpu in node.record.gpus}
    # A pool's machines are not this one.
    for field in GPU_FIELDS if cluster.pools.keys().isdisjoint(request.partitions) else ():
        if (gpus := getattr(request, field)).type and gpus.type.lower() not in types:
            hints.append(f"This cluster has no GPU of type {quoted(gpus.type)}, so any type will do.")
            gpus.type = ""
    return hints


def _default_partition(cluster: Cluster) -> str:
    for partition in cluster.partitions.values():
        if partition.is_default:
            return partition.name
    choices = ", ".join(cluster.partitions)
    raise StokerError(f"No partition specified or system default partition: give --partition as one of {choices}")


def _check_partitions(cluster: Cluster, request: JobRequest) -> None:
    if not request.partitions:
        reservation = cluster.reservations.get(request.reservation)
        request.partitions.append((reservation and reservation.partition) or _default_partition(cluster))
    for name in request.partitions:
        if name not in cluster.partitions:
            close = nearest(name, cluster.partitions)
            advice = f"did you mean {close}?" if close else f"there are: {', '.join(cluster.partitions)}"
            raise StokerError(f"Invalid partition name specified: {quoted(name)}; {advice}")
    closed = (Partition.DRAIN, Partition.INACTIVE)
    if all(cluster.partitions[name].availability in closed for name in request.partitions):
        raise StokerError(
            f"Required partition not available (inactive or drain): {request.partitions[0]} takes no jobs at present"
        )


def _check_names(cluster: Cluster, job: Job) -> None:
    request = job.request
    if request.other_gres:
        raise StokerError(f"{INVALID_GRES}: there is no {quoted(request.other_gres[0])} here, only gpu and shard")
    for hosts in filter(None, (request.nodelist, request.exclude)):
        if unknown := [name for name in hostlist.expand(hosts) if not _is_node(cluster, name)]:
            known = hostlist.fold(node.name for node in cluster.in_order(cluster.nodes)) or "none"
            raise StokerError(f"Invalid node name specified: {quoted(unknown[0])}; the nodes are: {known}")
    for name, count in licenses_of(job):
        if count > (total := cluster.config.licenses.get(name, 0)):
            raise StokerError(f"Invalid license specification: the cluster has {total} of {quoted(name)}")
    if request.reservation:
        reservation = cluster.reservations.get(request.reservation)
        if reservation is None:
            raise StokerError(f"Requested reservation is invalid: there is no {quoted(request.reservation)}")
        if job.user.name not in reservation.users and request.account not in reservation.accounts:
            raise NotPermitted(f"Access denied to requested reservation: {reservation.name} is for others")


def _is_node(cluster: Cluster, name: str) -> bool:
    return name in cluster.nodes or cluster.pool_of(name) is not None


def _check_policy(cluster: Cluster, request: JobRequest) -> None:
    if 0 < request.time_limit_minutes < request.min_time_minutes:
        raise StokerError("Requested time limit is invalid: --time-min is longer than --time")
    minutes = request.min_time_minutes or request.time_limit_minutes
    if request.deadline and request.deadline < max(cluster.now, request.begin_at) + 60 * minutes:
        raise StokerError("Requested time limit is invalid: the job could not end by its --deadline")


def _mail_hints(cluster: Cluster, job: Job) -> list[str]:
    if job.request.mail_types and not cluster.config.controller.mail_program:
        return ["This cluster has no mail program, so --mail-type sends nothing."]
    if job.request.mail_types and not mail.recipients(job):
        return [f"--mail-user={quoted(job.request.mail_user)} is no address, so --mail-type sends nothing."]
    return []


def _features(cluster: Cluster) -> set[str]:
    return {feature for node in cluster.nodes.values() for feature in node.record.features}


def _wanted(prospect: Prospect) -> Totals:
    demand, outline = prospect.demand, prospect.outline or []
    nodes = demand.min_nodes if demand.wide else max(demand.min_nodes, len(outline))
    tasks = demand.tasks or nodes * demand.least_tasks()
    gpus = max(demand.gpus, nodes * demand.gpus_per_node, tasks * demand.gpus_per_task)
    cpus = max(demand.cpus_for(tasks, gpus), nodes * demand.cpus_for(1, 0))
    counts = {Per.NODE: nodes, Per.CPU: cpus, Per.GPU: gpus}
    memory_mb = counts.get(demand.memory_per, 0) * demand.memory_mb or sum(p.memory_mb for p in outline[:nodes])
    tasks, cpus, gpus = (min(count, _UINT32_MAX) for count in (tasks, cpus, gpus))
    gpus, shards = (0, min(nodes * demand.shards, _UINT32_MAX)) if demand.shards else (gpus, 0)
    return Totals(nodes=nodes, tasks=tasks, cpus=cpus, memory_mb=min(memory_mb, 2**63), gpus=gpus, shards=shards)
