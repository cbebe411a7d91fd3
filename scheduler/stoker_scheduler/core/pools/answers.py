"""What follows from a provider's answers."""

from stoker_protos.pools_pb2 import PoolMachine
from stoker_scheduler.core.cluster import Cluster
from stoker_scheduler.core.pools import fleet, reconciling
from stoker_scheduler.core.pools.events import CallsLost, CreateMachine, ListMachines, ProviderAnswered
from stoker_scheduler.core.pools.state import PoolState


def on_provider_answered(cluster: Cluster, event: ProviderAnswered) -> None:
    call = event.call
    if (pool := cluster.pools.get(call.spec.name)) is None:
        return
    cluster.pools_due_at = cluster.now
    if isinstance(call, ListMachines):
        reconciling.on_listed(cluster, pool, call, event.listing, event.failure)
    elif machine := pool.machine(call.node, call.serial):
        (_on_created if isinstance(call, CreateMachine) else _on_deleted)(cluster, pool, machine, event.failure)


def _on_created(cluster: Cluster, pool: PoolState, machine: PoolMachine, failure: str) -> None:
    if machine.phase != PoolMachine.REQUESTED or machine.node in cluster.nodes:
        return
    if failure:
        fleet.give_up(cluster, pool, machine, f"{machine.node} did not start: {failure}")
    else:
        cluster.change_pool(pool)
        machine.phase, machine.created_at = PoolMachine.BOOTING, cluster.now


def _on_deleted(cluster: Cluster, pool: PoolState, machine: PoolMachine, failure: str) -> None:
    if failure:
        fleet.fail_deletion(cluster, pool, machine, failure)
        return
    cluster.change_pool(pool)
    pool.record.machines.remove(machine)
    if pool.record.deleting and not pool.record.machines and not pool.is_listing:
        pool.list_at = cluster.now


def on_calls_lost(cluster: Cluster, _: CallsLost) -> None:
    """A machine whose start was cut off may be anything from absent to ready, so another takes its place."""
    cluster.pools_due_at = cluster.now
    for pool in cluster.pools.values():
        for machine in pool.record.machines:
            if machine.phase == PoolMachine.DELETING:
                fleet.ask_for_deletion(cluster, pool, machine)
            elif machine.phase == PoolMachine.REQUESTED and machine.node not in cluster.nodes:
                fleet.retire(cluster, pool, machine, "The controller stopped while it was being started")
