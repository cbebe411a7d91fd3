"""Comparing a pool's record with its provider's list, so that no machine runs unseen and none is counted on in vain."""

from collections.abc import Mapping

from stoker.spelling import quoted
from stoker.why.words import length
from stoker_protos.pools_pb2 import PoolMachine
from stoker_scheduler.core.cluster import Cluster
from stoker_scheduler.core.pools import changes, fleet, notices
from stoker_scheduler.core.pools.events import ListMachines
from stoker_scheduler.core.pools.state import MAX_NODES, PoolState

_LONGEST_PAUSE_SECONDS = 300
_ANSWER_SECONDS = 60
# A cloud's list may lag behind what it has made.
_LAG_SECONDS = 60


def ask_when_due(cluster: Cluster, pool: PoolState) -> None:
    if pool.list_at > cluster.now:
        return
    patience = min(pool.spec.start_seconds, _ANSWER_SECONDS)
    if pool.is_listing:
        fleet.report(cluster, pool, f"the provider did not list its machines within {length(patience)}")
    pool.is_listing, pool.list_at = True, cluster.now + patience
    known = {machine.node: machine.serial for machine in pool.record.machines}
    cluster.outcome.effects.append(ListMachines(pool.spec, cluster.now, known))


def on_listed(
    cluster: Cluster, pool: PoolState, call: ListMachines, listing: Mapping[str, float | None] | None, failure: str
) -> None:
    if failure:
        fleet.report(cluster, pool, f"the provider could not list its machines: {failure}")
    elif listing is not None:
        _compare(cluster, pool, call, listing)
    # An empty pool asks ever more rarely, for all that it can find is a machine that came after it was given up.
    is_quiet = not (pool.record.machines or pool.record.deleting or call.known)
    pool.list_pause = max(fleet.LIST_SECONDS, min(2 * pool.list_pause * is_quiet, _LONGEST_PAUSE_SECONDS))
    pool.is_listing, pool.list_at = False, cluster.now + pool.list_pause
    if pool.record.deleting and not pool.record.machines and not failure:
        if call.known:
            pool.list_at = cluster.now
        else:
            changes.drop(cluster, pool)


def _compare(cluster: Cluster, pool: PoolState, call: ListMachines, listing: Mapping[str, float | None]) -> None:
    if foreign := [name for name in listing if not pool.owns(name)]:
        fleet.report(cluster, pool, f"the provider lists {quoted(foreign[0])}, which is no name of this pool's nodes")
    for machine in pool.record.machines:
        if machine.phase == PoolMachine.DELETING or call.known.get(machine.node) != machine.serial:
            continue
        if machine.node not in listing:
            _miss(cluster, pool, machine, call.asked_at)
        elif (seconds := listing[machine.node]) is not None and not machine.reclaimed:
            _on_notice(cluster, pool, machine, seconds)
    seen = {*call.known, *(machine.node for machine in pool.record.machines), *foreign}
    strays = [name for name in listing if name not in seen and name not in cluster.nodes]
    for name in strays[: max(0, MAX_NODES - len(pool.record.machines))]:
        fleet.retire(cluster, pool, fleet.add(cluster, pool, name, PoolMachine.DELETING), "Nobody asked for it")


def _miss(cluster: Cluster, pool: PoolState, machine: PoolMachine, asked_at: float) -> None:
    """An agent that answers is believed before a list."""
    node = cluster.nodes.get(machine.node)
    if node is None:
        if machine.phase == PoolMachine.BOOTING and machine.created_at + _LAG_SECONDS < asked_at:
            fleet.give_up(cluster, pool, machine, f"{machine.node} was gone before it had joined")
    elif not node.record.responding and (machine.reclaimed or not node.shares or node.record.down):
        # With jobs it has the node's whole timeout, or one wrong list after a restart would end them all.
        fleet.retire(cluster, pool, machine, "The provider no longer has it")


def _on_notice(cluster: Cluster, pool: PoolState, machine: PoolMachine, seconds: float) -> None:
    if node := cluster.nodes.get(machine.node):
        notices.on_notice(cluster, node, seconds)
    else:
        fleet.give_up(cluster, pool, machine, f"{machine.node} was taken back before it had joined")
