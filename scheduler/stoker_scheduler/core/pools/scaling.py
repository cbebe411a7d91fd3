"""Looking at the pools afresh: which machines to give up, which to start, and when to look again.

It reads nothing but the state, so a restarted controller simply looks.
"""

from collections.abc import Iterator
from itertools import islice

from stoker.jobs import node_names
from stoker.why.words import length
from stoker_protos.pools_pb2 import PoolMachine
from stoker_scheduler.core.cluster import Cluster, is_over
from stoker_scheduler.core.node import SYSTEM_USER
from stoker_scheduler.core.pools import fleet, needs, reconciling
from stoker_scheduler.core.pools.state import PoolState

# A look costs as much as there are machines and waiting jobs, so a stream of events shares one.
_REST_SECONDS = 0.5


def after_batch(cluster: Cluster) -> None:
    """Once the batch has started all the jobs that it can."""
    changes = cluster.outcome.changes
    if changes:
        cluster.pools_due_at = min(cluster.pools_due_at, max(cluster.now, cluster.pools_seen_at + _REST_SECONDS))
    # A short job may come and go between two looks.
    used = {share.node for job in changes.jobs.values() if not is_over(job) for share in job.allocation}
    for pool in cluster.pools.values() if used else ():
        for machine in pool.record.machines if any(map(pool.owns, used)) else ():
            if machine.node in used:
                _set_idle(cluster, pool, machine, False)
    if cluster.pools_due_at <= cluster.now:
        _review(cluster)


def kept_nodes(cluster: Cluster) -> dict[str, str]:
    """Those that must stay though they may have no job, and why."""
    kept = {name: f"in reservation {each.name}" for each in cluster.reservations.values() for name in each.nodes}
    # A job's window opens as it ends, and it leaves one node before another.
    nodes = (cluster.nodes[name] for pool in cluster.pools for name in cluster.partitions[pool].nodes)
    on_nodes = sorted({job_id for node in nodes for job_id in node.shares})
    for job in (*cluster.retained.values(), *(cluster.jobs[job_id] for job_id in on_nodes)):
        if job.retained_until and not job.retained_by_default:
            kept.update(dict.fromkeys(node_names(job), f"keeps the files of retained job {job.id}"))
    return kept


def _review(cluster: Cluster) -> None:
    now, kept = cluster.now, kept_nodes(cluster)
    for pool in cluster.pools.values():
        _adopt_strangers(cluster, pool)
        for machine in pool.record.machines:
            _follow(cluster, pool, machine, kept)
        _keep_within_allowance(cluster, pool)
    for name, need in needs.by_pool(cluster).items():
        pool = cluster.pools[name]
        cluster.pass_due |= pool.gathered != need.gathered
        pool.gathered = need.gathered
        _shrink(cluster, pool, set(need.nodes))
        _grow(cluster, pool, need.nodes)
        reconciling.ask_when_due(cluster, pool)
    moments = (moment for pool in cluster.pools.values() for moment in _moments(pool, now))
    cluster.pools_seen_at, cluster.pools_due_at = now, min(moment for moment in moments if moment > now)


def _adopt_strangers(cluster: Cluster, pool: PoolState) -> None:
    """Nodes that are in no record, as after the store was restored from a backup."""
    known = {machine.node for machine in pool.record.machines}
    for name in cluster.partitions[pool.name].nodes:
        if name not in known:
            fleet.add(cluster, pool, name, PoolMachine.JOINED)


def _follow(cluster: Cluster, pool: PoolState, machine: PoolMachine, kept: dict[str, str]) -> None:
    """Bring a machine's record in line with its node and the time."""
    node, is_due = cluster.nodes.get(machine.node), machine.due_at <= cluster.now
    if machine.phase == PoolMachine.DELETING:
        if is_due and machine.is_being_deleted:
            fleet.fail_deletion(cluster, pool, machine, f"no answer within {length(pool.spec.start_seconds)}")
        elif is_due:
            fleet.ask_for_deletion(cluster, pool, machine)
    elif node is None and machine.phase >= PoolMachine.JOINED:
        fleet.retire(cluster, pool, machine, "Its node was deleted")
    elif node is None:
        if is_due:
            what = "the provider did not answer for" if machine.phase == PoolMachine.REQUESTED else "no agent joined as"
            fleet.give_up(cluster, pool, machine, f"{what} {machine.node} within {length(pool.spec.start_seconds)}")
    else:
        if machine.phase < PoolMachine.JOINED:
            fleet.welcome(cluster, pool, machine, node)
        elif machine.phase == PoolMachine.DRAINING:
            # Again, if an admin has resumed it.
            fleet.keep_drained(cluster, machine)
        _set_idle(cluster, pool, machine, not node.shares and machine.node not in kept)


def _set_idle(cluster: Cluster, pool: PoolState, machine: PoolMachine, is_idle: bool) -> None:
    if is_idle != bool(machine.idle_since):
        cluster.change_pool(pool)
        machine.idle_since = cluster.now if is_idle else 0


def _keep_within_allowance(cluster: Cluster, pool: PoolState) -> None:
    def worth(machine: PoolMachine) -> tuple[bool, ...]:
        node = cluster.nodes.get(machine.node)
        is_busy = bool(node) and not machine.idle_since
        return is_busy, machine.phase == PoolMachine.JOINED, bool(node and not fleet.fault_of(node))

    machines = (each for each in pool.record.machines if each.phase != PoolMachine.DELETING and not each.reclaimed)
    allowance = pool.allowance(cluster.now)
    cause = "has reached its spending cap" if pool.is_capped(cluster.now) else "shrinks"
    reason = f"Pool {pool.name} {'is deleted' if pool.record.deleting else cause}"
    for place, machine in enumerate(sorted(machines, key=worth, reverse=True)):
        if place < allowance:
            if machine.phase == PoolMachine.DRAINING:
                fleet.reprieve(cluster, pool, machine)
        elif machine.phase < PoolMachine.JOINED:
            fleet.retire(cluster, pool, machine, reason)
        elif machine.phase == PoolMachine.JOINED:
            fleet.drain(cluster, pool, machine, reason)
    for machine in pool.record.machines:
        if machine.phase == PoolMachine.DRAINING and machine.idle_since:
            fleet.retire(cluster, pool, machine, machine.reason)


def _shrink(cluster: Cluster, pool: PoolState, needed: set[str]) -> None:
    spec, spare = pool.spec, []
    for machine in pool.record.machines:
        if machine.phase == PoolMachine.JOINED and machine.idle_since and _idle_until(pool, machine) <= cluster.now:
            node = cluster.nodes[machine.node]
            # What an admin has taken out of service is no failure, and is not replaced behind their back.
            if (fault := fleet.fault_of(node)) and node.record.reason_user in ("", SYSTEM_USER):
                fleet.give_up(cluster, pool, machine, f"{machine.node} was unusable: {fault}")
            elif machine.node not in needed:
                spare.append(machine)
    spare.sort(key=lambda machine: (not fleet.fault_of(cluster.nodes[machine.node]), machine.idle_since))
    for machine in spare[: max(0, _staying(pool) - spec.min_nodes)]:
        fleet.retire(cluster, pool, machine, f"It was idle for {length(spec.idle_seconds)}")


def _grow(cluster: Cluster, pool: PoolState, needed: list[str]) -> None:
    machines = pool.record.machines
    if pool.record.retry_at > cluster.now:
        return
    taken = {machine.node for machine in machines}
    for name in needed:
        if name not in taken:
            fleet.start(cluster, pool, name)
    taken.update(needed)
    lacking = min(pool.spec.min_nodes - _staying(pool), pool.allowance(cluster.now) - len(machines))
    for name in islice((name for name in pool.names() if name not in taken), max(0, lacking)):
        fleet.start(cluster, pool, name)


def _staying(pool: PoolState) -> int:
    return sum(machine.phase < PoolMachine.DRAINING for machine in pool.record.machines)


def _moments(pool: PoolState, now: float) -> Iterator[float]:
    yield from (pool.list_at, pool.record.retry_at, pool.cap_changes_at(now))
    for machine in pool.record.machines:
        yield from (machine.due_at, _idle_until(pool, machine))


def _idle_until(pool: PoolState, machine: PoolMachine) -> float:
    return machine.idle_since + pool.spec.idle_seconds
