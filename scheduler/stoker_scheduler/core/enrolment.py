"""Which machine holds a node's name, and taking the name from it.

Each invitation has a serial, which rises with time and passes to every certificate that follows from
it. One number for each name, the lowest serial that is still good, is the whole revocation list: a
join raises it to the joiner's own, and a revocation beyond all that have been given out.
"""

from stoker.errors import StokerError, Untrusted
from stoker.jobs import has_ended, node_names
from stoker.trust.scope import serial_at
from stoker_protos.controller_pb2 import NodesRevoked
from stoker_scheduler.core import node_events, retention, tokens
from stoker_scheduler.core.administration import named_nodes
from stoker_scheduler.core.cluster import Cluster
from stoker_scheduler.core.events import NodeJoined, RevocationOrdered
from stoker_scheduler.core.node import NodeState
from stoker_scheduler.core.outcome import HangUp


def next_serial(cluster: Cluster, name: str, now: float) -> int:
    """Good for this name even if the clock has been set back."""
    return max(serial_at(now), cluster.lowest_serials.get(name, 0) + 1)


def on_node_joined(cluster: Cluster, event: NodeJoined) -> None:
    scope = event.scope
    if scope.serial < cluster.lowest_serials.get(scope.node, 0):
        raise Untrusted(
            f"{scope.node} has been revoked or has joined since this invitation: ask for another with `stoker invite`"
        )
    _raise_serial(cluster, scope.node, scope.serial)
    if (node := cluster.nodes.get(scope.node)) and node.record.responding:
        node_events.await_return(cluster, node)
        cluster.rearranged()


def on_revocation_ordered(cluster: Cluster, event: RevocationOrdered) -> NodesRevoked:
    names = sorted(set(event.revocation.nodes))
    if not names:
        raise StokerError("Invalid node name specified: name the nodes to revoke")
    # One that has joined and never connected has a key, and no record.
    keyholders = [name for name in names if name in cluster.lowest_serials and name not in cluster.nodes]
    nodes = [_named(cluster, name) for name in names if name not in keyholders]
    if event.revocation.delete:
        for node in nodes:
            _check_unneeded(cluster, node)
    jobs = [cluster.jobs[job_id] for job_id in {job_id for node in nodes for job_id in node.shares}]
    running = [job for job in jobs if not has_ended(job)]
    for name in names:
        _raise_serial(cluster, name, next_serial(cluster, name, cluster.now))
    for node in nodes:
        _shut_out(cluster, node, f"Revoked by {event.caller.user.name}")
    if event.revocation.delete:
        _delete(cluster, {node.name for node in nodes})
    else:
        # A machine that is no longer trusted may have made them in anyone's name.
        tokens.revoke(cluster, [token for token in cluster.tokens.values() if token.node in names])
    requeued = sum(job.will_requeue for job in running)
    return NodesRevoked(jobs_requeued=requeued, jobs_failed=len(running) - requeued)


def forget(cluster: Cluster, name: str, serial: int, reason: str) -> None:
    """For a machine that was invited with this serial and is going for good, whether or not it has joined."""
    _raise_serial(cluster, name, max(serial + 1, next_serial(cluster, name, cluster.now)))
    if node := cluster.nodes.get(name):
        _shut_out(cluster, node, reason)
        _delete(cluster, {name})
    for reservation in cluster.reservations.values():
        if name in reservation.nodes:
            reservation.nodes.remove(name)
            cluster.outcome.changes.reservations[reservation.name] = reservation


def _named(cluster: Cluster, name: str) -> NodeState:
    if name == "ALL" and name not in cluster.nodes:
        raise StokerError("Invalid node name specified: ALL cannot be revoked, so name each node")
    return named_nodes(cluster, [name])[0]


def _raise_serial(cluster: Cluster, name: str, serial: int) -> None:
    cluster.lowest_serials[name] = cluster.outcome.changes.lowest_serials[name] = serial
    cluster.outcome.effects.append(HangUp(name))


def _shut_out(cluster: Cluster, node: NodeState, reason: str) -> None:
    """Unless an admin had taken it out before, it returns to service by itself when a machine joins under its name."""
    node.record.responding, node.record.address = False, ""
    cluster.node_alarms.set(node.name, None)
    node_events.set_down(cluster, node, reason, node.record.reason_user)


def _check_unneeded(cluster: Cluster, node: NodeState) -> None:
    name = node.name
    if name in cluster.declared or any(name in (partition.nodes or ()) for partition in cluster.config.partitions):
        raise StokerError(f"Invalid node name specified: stoker.toml names {name}; take it out there and reload first")
    if node.shares:
        raise StokerError(f"Requested nodes are busy: drain {name} and wait, or end its jobs with `stoker revoke`")
    for reservation in cluster.reservations.values():
        if name in reservation.nodes:
            raise StokerError(f"Requested nodes are busy: {name} is in reservation {reservation.name}")


def _delete(cluster: Cluster, names: set[str]) -> None:
    # A pool deletes nodes all day, and the queue may be long.
    started = sorted({job_id for node in cluster.nodes.values() for job_id in node.shares})
    for job in [*cluster.retained.values(), *(cluster.jobs[job_id] for job_id in started)]:
        if job.retained_until and names.intersection(node_names(job)):
            retention.close_window(cluster, job, "one of its nodes was deleted")
    for partition in cluster.partitions.values():
        partition.nodes[:] = [name for name in partition.nodes if name not in names]
    for name in names:
        del cluster.nodes[name]
        cluster.outcome.changes.nodes[name] = None
    cluster.rearranged()
