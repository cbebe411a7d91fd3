"""The cluster of a controller that is starting: its configuration, and what the store holds."""

from stoker import hostlist
from stoker.config.model import Config, PartitionConfig
from stoker.jobs import node_names
from stoker.volumes import parse_volume
from stoker_protos.cluster_pb2 import Node, Partition
from stoker_scheduler.core import inventory, lifecycle, node_events, reservations, retention
from stoker_scheduler.core.cluster import Cluster, is_over
from stoker_scheduler.core.history import History, LiveState
from stoker_scheduler.core.pools import changes as pools


def restore(config: Config, history: History, live: LiveState, now: float) -> Cluster:
    cluster = Cluster(config, history, now, next_job_id=max(config.jobs.first_id, live.highest_job_id + 1))
    cluster.clock = live.clock
    cluster.lowest_serials = live.lowest_serials
    cluster.declared = {node.name: node for node in config.nodes}
    cluster.partitions = {partition.name: _partition(partition) for partition in config.partitions}
    cluster.open_partitions = {partition.name for partition in config.partitions if partition.nodes is None}
    cluster.members = {member.name: member for member in live.members}
    cluster.tokens = {token.id: token for token in live.tokens}
    cluster.books.open(live.accounts or cluster.books.tree.record, live.meters)
    pools.restore(cluster, live.pools)
    _restore_nodes(cluster, live)

    for job in live.jobs:
        cluster.to_review.add(job.id)
        retention.keep_gpus(cluster, job)
        if is_over(job):
            cluster.retained[job.id] = job
            continue
        cluster.remember(job)
        if node_names(job):
            lifecycle.hold_resources(cluster, job)
    for step in live.steps:
        cluster.steps.setdefault(step.attempt.job_id, {})[step.id] = step
    for reservation in live.reservations:
        cluster.reservations[reservation.name] = reservation
        reservations.review(cluster, reservation.name)
    return cluster


def _restore_nodes(cluster: Cluster, live: LiveState) -> None:
    records = {record.name: record for record in live.nodes}
    listed = (name for partition in cluster.partitions.values() for name in partition.nodes)
    # One machine plays the declared nodes, so any other is left from an earlier play and will not come back.
    is_played = cluster.config.placeholders and cluster.declared
    joined = records.keys() & {*_nodes_in_use(live), *filter(cluster.pool_of, records)} if is_played else records.keys()
    for name in sorted({*joined, *cluster.declared, *listed}, key=hostlist.sort_key):
        record = records.get(name) or Node(name=name, weight=1)
        if declared := cluster.declared.get(name):
            record.features[:] = record.active_features[:] = declared.features
            record.weight = declared.weight
        inventory.add_node(cluster, record)
    for node in cluster.nodes.values():
        inventory.take_stock(cluster, node)
        node_events.await_return(cluster, node)


def _nodes_in_use(live: LiveState) -> set[str]:
    reserved = (name for reservation in live.reservations for name in reservation.nodes)
    return {*reserved, *(name for job in live.jobs for name in node_names(job))}


def _partition(config: PartitionConfig) -> Partition:
    return Partition(
        name=config.name,
        nodes=sorted(config.nodes or (), key=hostlist.sort_key),
        is_default=config.default,
        availability=Partition.Availability.Value(config.state.upper()),
        max_time_minutes=config.max_time_minutes,
        default_time_minutes=config.default_time_minutes,
        max_nodes=config.max_nodes,
        default_memory_per_cpu_mb=config.default_memory_per_cpu_mb,
        default_gpus_per_node=config.default_gpus_per_node,
        priority_tier=config.priority_tier,
        volumes=map(parse_volume, config.volumes),
        max_retain_seconds=config.max_retain_seconds,
    )
