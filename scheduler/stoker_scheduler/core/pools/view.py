"""The pools as `stoker pool` shows them."""

from stoker.why.words import length
from stoker_protos.pools_pb2 import NodePool, NodePools, PoolMachine
from stoker_scheduler.core.cluster import Cluster
from stoker_scheduler.core.events import Caller
from stoker_scheduler.core.pools import changes, fleet, scaling
from stoker_scheduler.core.pools.state import PoolState


def describe(cluster: Cluster, name: str, caller: Caller, now: float) -> NodePools:
    pools = [changes.named(cluster, name)] if name else [cluster.pools[each] for each in sorted(cluster.pools)]
    kept = scaling.kept_nodes(cluster) if pools else {}
    listing = NodePools(pools=[pool.record for pool in pools], currency=cluster.config.prices.currency)
    for pool, shown in zip(pools, listing.pools, strict=True):
        _fill_in(cluster, pool, shown, kept, now)
        if not caller.is_admin:
            shown.spec.ClearField("options")
            shown.spec.ClearField("setup_script")
            shown.spec.ClearField("ssh_keys")
    return listing


def _fill_in(cluster: Cluster, pool: PoolState, shown: NodePool, kept: dict[str, str], now: float) -> None:
    shown.spent, shown.billed_at, shown.hourly_price = pool.spent_by(now), now, pool.hourly_price
    for machine in shown.machines:
        machine.state, reason = _state(cluster, machine)
        machine.reason = "; ".join(filter(None, (reason, kept.get(machine.node))))
    if shown.deleting and shown.trouble:
        shown.hindrance = "It stays until its provider has no machine; `stoker pool delete --abandon` forgets it now."
    elif pool.is_capped(now):
        shown.hindrance = "It has reached its spending cap for this month."
    elif shown.retry_at > now:
        shown.hindrance = f"It starts no machine for {length(max(1, shown.retry_at - now))}, after a failure."
    is_moving = any(machine.state in (PoolMachine.PREPARING, PoolMachine.LEAVING) for machine in shown.machines)
    is_short = len(shown.machines) < min(shown.spec.min_nodes, pool.allowance(now))
    shown.resizing = is_moving or is_short or shown.deleting


def _state(cluster: Cluster, machine: PoolMachine) -> tuple[PoolMachine.State.ValueType, str]:
    if machine.phase >= PoolMachine.DRAINING:
        return PoolMachine.LEAVING, machine.reason
    if (node := cluster.nodes.get(machine.node)) is None:
        return PoolMachine.PREPARING, ""
    fault = fleet.fault_of(node) or ("" if node.record.responding else "Not responding")
    return PoolMachine.RUNNING if node.shares else PoolMachine.UNUSABLE if fault else PoolMachine.IDLE, fault
