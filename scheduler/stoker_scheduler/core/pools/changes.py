"""What admins do to pools."""

from collections.abc import Iterable

from stoker.errors import NotFound, StokerError
from stoker.jobs import has_ended, node_names
from stoker.pools import IN_USE, LOCAL
from stoker.spelling import quoted
from stoker.text import counted
from stoker_protos.cluster_pb2 import Partition
from stoker_protos.job_pb2 import CANCELLED, PENDING, Job
from stoker_protos.pools_pb2 import NodePool, NodeSize, PoolChange, PoolMachine, PoolSpec
from stoker_scheduler.core import lifecycle, machine_types, retention
from stoker_scheduler.core.cluster import Cluster
from stoker_scheduler.core.pools import checks, fleet
from stoker_scheduler.core.pools.events import PoolCreated, PoolDeleted, PoolResized
from stoker_scheduler.core.pools.state import PoolState


def named(cluster: Cluster, name: str) -> PoolState:
    if name not in cluster.pools:
        raise NotFound(f"there is no pool {quoted(name)}; there are: {', '.join(cluster.pools) or 'none'}")
    return cluster.pools[name]


def restore(cluster: Cluster, records: Iterable[NodePool]) -> None:
    """Before the nodes are."""
    for record in records:
        pool = PoolState(record, cluster.config.prices)
        checks.check_against_configuration(cluster, pool)
        _install(cluster, pool)


def on_pool_created(cluster: Cluster, event: PoolCreated) -> None:
    record = NodePool(spec=event.spec, found=event.found)
    if record.spec.machine:
        machine = machine_types.of_new_nodes(cluster, record.spec.machine)
        record.spec.machine = machine.name
        size = NodeSize(cpus=machine.cpus, memory_mb=machine.memory_mb, gpus=machine.gpus.count)
        record.declared.CopyFrom(size)
        record.declared.gpu_type = machine.gpus.type.lower()
    elif record.spec.provider == LOCAL:
        # This machine's GPUs are its own node's.
        record.declared.gpus = 0
    pool = PoolState(record, cluster.config.prices)
    checks.check_new(cluster, pool)
    _install(cluster, pool)
    cluster.change_pool(pool)
    cluster.rearranged()


def _install(cluster: Cluster, pool: PoolState) -> None:
    cluster.pools[pool.name] = pool
    availability = Partition.INACTIVE if pool.record.deleting else Partition.UP
    cluster.partitions[pool.name] = Partition(
        name=pool.name, priority_tier=1, volumes=pool.spec.volumes, availability=availability
    )
    cluster.pools_due_at = cluster.now


def resized(cluster: Cluster, resize: PoolChange.Resize) -> PoolSpec:
    spec = PoolSpec()
    spec.CopyFrom(named(cluster, resize.name).spec)
    for field, value in resize.ListFields():
        setattr(spec, field.name, value)
    return spec


def on_pool_resized(cluster: Cluster, event: PoolResized) -> None:
    pool, spec = named(cluster, event.resize.name), resized(cluster, event.resize)
    if pool.record.deleting:
        raise StokerError(f"pool {pool.name} is being deleted")
    checks.check_size(spec, pool.hourly_price)
    cluster.change_pool(pool)
    pool.spec.CopyFrom(spec)
    # The admin may have mended whatever made starts fail.
    pool.record.retry_at = 0
    cluster.pools_due_at = cluster.now


def on_pool_deleted(cluster: Cluster, event: PoolDeleted) -> None:
    deletion = event.deletion
    pool = named(cluster, deletion.name)
    running = [job for job in cluster.jobs.values() if job.partition == pool.name and _is_running(job)]
    waiting = [job for job in cluster.jobs.values() if job.state == PENDING and _has_only(cluster, job, pool)]
    ended = (*cluster.retained.values(), *cluster.jobs.values())
    retained = [job for job in ended if job.retained_until and any(map(pool.owns, node_names(job)))]
    asked_for = [job for job in retained if not job.retained_by_default]
    if not deletion.confirmed:
        _check_unused(pool, {"running job": running, "waiting job": waiting, "retained job": asked_for})
    for reservation in cluster.reservations.values():
        if reservation.partition == pool.name or any(map(pool.owns, reservation.nodes)):
            raise StokerError(f"pool {pool.name} is in reservation {reservation.name}: delete that first")

    cluster.change_pool(pool)
    pool.record.deleting = True
    cluster.partitions[pool.name].availability = Partition.INACTIVE
    for job in (*waiting, *running):
        job.request.retain_seconds = 0
        lifecycle.end(cluster, job, CANCELLED, "PoolDeleted", f"{event.caller.user.name} deleted pool {pool.name}.")
    for job in retained:
        retention.close_window(cluster, job, f"pool {pool.name} was deleted")
    cluster.pools_due_at = cluster.now
    if not pool.is_listing:
        pool.list_at = cluster.now
    if deletion.abandon:
        for machine in pool.record.machines:
            if machine.phase != PoolMachine.DELETING:
                fleet.retire(cluster, pool, machine, f"Pool {pool.name} is deleted")
        drop(cluster, pool)


def drop(cluster: Cluster, pool: PoolState) -> None:
    del cluster.pools[pool.name], cluster.partitions[pool.name]
    cluster.outcome.changes.pools[pool.name] = None
    cluster.rearranged()


def _is_running(job: Job) -> bool:
    return job.state != PENDING and not has_ended(job)


def _has_only(cluster: Cluster, job: Job, pool: PoolState) -> bool:
    """No other partition is left to it."""
    return {name for name in job.request.partitions if name in cluster.partitions} == {pool.name}


def _check_unused(pool: PoolState, jobs: dict[str, list[Job]]) -> None:
    if uses := [counted(len(some), kind) for kind, some in jobs.items() if some]:
        raise StokerError(f"{IN_USE}: pool {pool.name} has {' and '.join(uses)}, which deleting it would end")
