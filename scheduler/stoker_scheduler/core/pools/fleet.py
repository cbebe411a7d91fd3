"""The steps in a machine's life. Each is on record before the provider is asked for it."""

from stoker.text import legible
from stoker_protos.pools_pb2 import NodeSize, PoolMachine
from stoker_scheduler.core import enrolment, node_events
from stoker_scheduler.core.cluster import Cluster
from stoker_scheduler.core.node import NodeState
from stoker_scheduler.core.pools.events import CreateMachine, DeleteMachine
from stoker_scheduler.core.pools.state import PoolState

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 5, 600
_LONGEST_TROUBLE = 500
LIST_SECONDS = 10


def start(cluster: Cluster, pool: PoolState, node: str) -> None:
    machine = add(cluster, pool, node, PoolMachine.REQUESTED)
    machine.due_at = cluster.now + pool.spec.start_seconds
    cluster.outcome.effects.append(CreateMachine(pool.spec, node, machine.serial))


def add(cluster: Cluster, pool: PoolState, node: str, phase: PoolMachine.Phase.ValueType) -> PoolMachine:
    cluster.change_pool(pool)
    if not pool.is_listing:
        pool.list_at = min(pool.list_at, cluster.now + LIST_SECONDS)
    serial = enrolment.next_serial(cluster, node, cluster.now)
    return pool.record.machines.add(node=node, serial=serial, phase=phase)


def welcome(cluster: Cluster, pool: PoolState, machine: PoolMachine, node: NodeState) -> None:
    cluster.change_pool(pool)
    machine.phase, machine.due_at = PoolMachine.JOINED, 0
    if not fault_of(node):
        record, gpus = pool.record, node.record.gpus
        record.failed_starts, record.retry_at = 0, 0
        record.shunned[:] = [name for name in record.shunned if name != node.name]
        size = NodeSize(cpus=node.record.cpus, memory_mb=node.record.memory_mb, gpus=len(gpus))
        size.gpu_type = gpus[0].type if gpus else ""
        record.found.CopyFrom(size)


def fault_of(node: NodeState) -> str:
    """Why it is of no use. One that is only silent may be back in a moment."""
    record = node.record
    return (record.reason or "It is out of service") if record.down or record.drain else record.inventory.gpu_fault


def drain(cluster: Cluster, pool: PoolState, machine: PoolMachine, reason: str) -> None:
    cluster.change_pool(pool)
    machine.phase, machine.reason = PoolMachine.DRAINING, reason
    keep_drained(cluster, machine)


def keep_drained(cluster: Cluster, machine: PoolMachine) -> None:
    if (node := cluster.nodes[machine.node]).drain(machine.reason, cluster.now):
        cluster.save_node(node)


def reprieve(cluster: Cluster, pool: PoolState, machine: PoolMachine) -> None:
    """It was to leave, and may stay after all."""
    cluster.change_pool(pool)
    node = cluster.nodes[machine.node]
    if node.record.reason == machine.reason:
        node.record.reason_user = ""
        node_events.restock(cluster, node, node.record.inventory)
    machine.phase, machine.reason = PoolMachine.JOINED, ""


def retire(cluster: Cluster, pool: PoolState, machine: PoolMachine, reason: str) -> None:
    """Its invitation and its certificate are void from here on, and any job that it has is requeued or fails."""
    cluster.change_pool(pool)
    machine.phase, machine.reason = PoolMachine.DELETING, reason
    enrolment.forget(cluster, machine.node, machine.serial, reason)
    ask_for_deletion(cluster, pool, machine)


def ask_for_deletion(cluster: Cluster, pool: PoolState, machine: PoolMachine) -> None:
    cluster.change_pool(pool)
    machine.is_being_deleted, machine.due_at = True, cluster.now + pool.spec.start_seconds
    cluster.outcome.effects.append(DeleteMachine(pool.spec, machine.node, machine.serial))


def fail_deletion(cluster: Cluster, pool: PoolState, machine: PoolMachine, cause: str) -> None:
    report(cluster, pool, f"{machine.node} could not be deleted: {cause}")
    machine.is_being_deleted, machine.due_at = False, cluster.now + _pause(machine.failed_deletions)
    machine.failed_deletions += 1


def give_up(cluster: Cluster, pool: PoolState, machine: PoolMachine, trouble: str) -> None:
    """On a machine that has been of no use. Those that fail together count as one failure."""
    report(cluster, pool, trouble)
    record = pool.record
    if record.retry_at <= cluster.now:
        record.retry_at = cluster.now + _pause(record.failed_starts)
        record.failed_starts += 1
    if pool.spec.node_names:
        record.shunned[:] = [*(name for name in record.shunned if name != machine.node), machine.node]
    retire(cluster, pool, machine, record.trouble)


def report(cluster: Cluster, pool: PoolState, trouble: str) -> None:
    cluster.change_pool(pool)
    pool.record.trouble, pool.record.trouble_at = legible(trouble[:_LONGEST_TROUBLE]), cluster.now


def _pause(failures: int) -> int:
    return min(_FIRST_PAUSE_SECONDS << min(failures, 10), _LONGEST_PAUSE_SECONDS)
