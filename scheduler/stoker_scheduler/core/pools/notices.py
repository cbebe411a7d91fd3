"""A spot machine's notice, which its provider's list or its own agent brings."""

from stoker.jobs import has_ended
from stoker_protos.job_pb2 import REQUEUED
from stoker_protos.pools_pb2 import PoolMachine
from stoker_scheduler.core import eviction
from stoker_scheduler.core.cluster import Cluster
from stoker_scheduler.core.node import NodeState

_REASON = "Its provider takes it back"
# Of a notice, this part is the job's. The rest is for ending it and storing its results.
_GRACE_PART = 0.75


def on_notice(cluster: Cluster, node: NodeState, seconds: float) -> None:
    """Safe to repeat. The node need not be a pool's."""
    if node.drain(_REASON, cluster.now):
        cluster.save_node(node)
    if pool := cluster.pool_of(node.name):
        for machine in pool.record.machines:
            if machine.node == node.name and not machine.reclaimed:
                cluster.change_pool(pool)
                machine.phase, machine.reason, machine.reclaimed = PoolMachine.DRAINING, _REASON, True
    explanation = f"The provider of node {node.name} took it back."
    for job in [cluster.jobs[job_id] for job_id in node.shares]:
        eviction.evict(cluster, job, REQUEUED, "NodeReclaimed", explanation, requeue=True)
        if not has_ended(job):
            job.eviction.deadline = min(job.eviction.deadline, cluster.now + _GRACE_PART * seconds)
            cluster.save(job)
