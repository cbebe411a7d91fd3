"""What admins do to nodes and partitions."""

from collections.abc import Iterable

from stoker.errors import NotFound, StokerError
from stoker.spelling import quoted
from stoker_protos.cluster_pb2 import Partition
from stoker_protos.controller_pb2 import NodeUpdate, PartitionUpdate
from stoker_protos.job_pb2 import REQUEUED
from stoker_scheduler.core import eviction, gpu_faults, inventory, node_events
from stoker_scheduler.core.cluster import Cluster
from stoker_scheduler.core.events import NodesUpdated, PartitionUpdated
from stoker_scheduler.core.node import NodeState

_RETURNS_TO_SERVICE = (NodeUpdate.RESUME, NodeUpdate.UNDRAIN, NodeUpdate.IDLE)
_PARTITION_SETTINGS = frozenset(Partition.DESCRIPTOR.fields_by_name) - {"name", "nodes"}


def named_nodes(cluster: Cluster, names: Iterable[str]) -> list[NodeState]:
    wanted = set(names)
    if wanted == {"ALL"}:
        return cluster.in_order(cluster.nodes)
    if unknown := wanted - cluster.nodes.keys():
        raise NotFound(f"Invalid node name specified: there is no {quoted(min(unknown))}")
    return cluster.in_order(wanted)


def on_nodes_updated(cluster: Cluster, event: NodesUpdated) -> None:
    update = event.update
    nodes = named_nodes(cluster, update.nodes)
    for node in nodes:
        _check_node_update(cluster, node, update)
    for node in nodes:
        _update_node(cluster, node, update, event.caller.user.name)


def _check_node_update(cluster: Cluster, node: NodeState, update: NodeUpdate) -> None:
    record = node.record
    if update.state in (NodeUpdate.DRAIN, NodeUpdate.DOWN) and not update.reason.strip():
        raise StokerError("You must specify a reason when DOWNING or DRAINING a node: add Reason=TEXT")
    if update.force and update.state != NodeUpdate.DRAIN:
        raise StokerError("Force=yes evicts the jobs of a node that is drained: add State=DRAIN")
    gpu_faults.check_return(node, update.return_gpus)
    healthy = not record.drain and not (record.down and update.state == NodeUpdate.RESUME)
    if update.state in (NodeUpdate.RESUME, NodeUpdate.UNDRAIN) and healthy:
        raise StokerError(f"Invalid node state transition: {node.name} is neither down nor drained")
    is_revoked = record.HasField("inventory") and not record.address
    if is_revoked and update.state in (NodeUpdate.RESUME, NodeUpdate.IDLE):
        raise StokerError(f"Invalid node state transition: {node.name} is revoked; `stoker invite` lets it join again")
    if update.state in _RETURNS_TO_SERVICE and (lacks := inventory.take_stock(cluster, node)):
        raise StokerError(f"Invalid node state transition: mend {node.name} or its declaration first. {lacks}")
    if update.state in _RETURNS_TO_SERVICE and record.responding and record.troubles:
        raise StokerError(f"Invalid node state transition: this must pass on {node.name} first. {record.troubles[0]}")
    available = update.features.names if update.HasField("features") else record.features
    if foreign := set(update.active_features.names) - set(available):
        raise StokerError(f"Invalid feature specification: {quoted(min(foreign))} is not available on {node.name}")


def _update_node(cluster: Cluster, node: NodeState, update: NodeUpdate, user: str) -> None:
    record = node.record
    if update.HasField("features"):
        record.features[:] = record.active_features[:] = update.features.names
    if update.HasField("active_features"):
        record.active_features[:] = update.active_features.names
    if update.HasField("weight"):
        record.weight = update.weight
    if update.HasField("comment"):
        record.comment = update.comment
    if update.state == NodeUpdate.DOWN:
        node_events.set_down(cluster, node, update.reason, user)
    elif update.state in _RETURNS_TO_SERVICE:
        record.drain = False
        record.down &= update.state == NodeUpdate.UNDRAIN
        if not record.down:
            node_events.set_reason(cluster, node, record.inventory.gpu_fault, "")
        if not record.responding:
            node_events.await_return(cluster, node)
    elif update.HasField("reason"):
        record.drain |= update.state == NodeUpdate.DRAIN
        node_events.set_reason(cluster, node, update.reason, user if record.drain or record.down else "")
    if update.return_gpus:
        gpu_faults.return_to_service(cluster, node, update.return_gpus, user)
    cluster.save_node(node)
    for job_id in list(node.shares) if update.force else ():
        explanation = f"Node {node.name} was drained by {user}: {update.reason}."
        eviction.evict(cluster, cluster.jobs[job_id], REQUEUED, "NodeDrained", explanation, requeue=True)


def on_partition_updated(cluster: Cluster, event: PartitionUpdated) -> None:
    """As in Slurm, such a change lasts until the controller next reads its configuration."""
    update, name = event.update, event.update.name
    if update.action == PartitionUpdate.CREATE:
        if name in cluster.partitions or not name:
            raise StokerError(f"Duplicate partition name: {quoted(name)} exists, or is empty")
    elif name not in cluster.partitions:
        raise NotFound(f"Invalid partition name specified: there is no {quoted(name)}")
    if name in cluster.pools and (update.action == PartitionUpdate.DELETE or update.HasField("nodes")):
        raise StokerError(f"Partition {name} is a pool: use `stoker pool resize` or `stoker pool delete`")
    if update.action == PartitionUpdate.DELETE:
        _delete_partition(cluster, name)
    else:
        _set_partition(cluster, update)
    cluster.rearranged()


def _delete_partition(cluster: Cluster, name: str) -> None:
    if any(name in job.request.partitions for job in cluster.jobs.values()):
        raise StokerError(f"Partition is in use: {name} has jobs; cancel or move them first")
    del cluster.partitions[name]
    cluster.open_partitions.discard(name)


def _set_partition(cluster: Cluster, update: PartitionUpdate) -> None:
    nodes = named_nodes(cluster, update.nodes.names)
    partition = cluster.partitions.setdefault(update.name, Partition(name=update.name, priority_tier=1))
    if update.HasField("nodes"):
        partition.nodes[:] = [node.name for node in nodes]
        cluster.open_partitions.discard(update.name)
    if update.is_default:
        for other in cluster.partitions.values():
            other.is_default = False
    for field, value in update.ListFields():
        if field.name in _PARTITION_SETTINGS:
            setattr(partition, field.name, value)
    if update.HasField("priority_tier"):
        cluster.to_review.update(cluster.jobs)
