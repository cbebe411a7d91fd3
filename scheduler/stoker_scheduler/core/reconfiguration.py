"""The same cluster under another configuration.

It is built as a starting controller builds it, so every key that a start reads is reloaded too.
Only what the store does not hold, and the nodes would say on connecting, is carried over.
"""

from copy import deepcopy

from stoker_scheduler.core import inventory, node_events
from stoker_scheduler.core.cluster import Cluster
from stoker_scheduler.core.node import NodeState


def carry_over(former: Cluster, cluster: Cluster) -> None:
    """Into `cluster`, which has just been restored. `former` must be between two batches, and is left as it is."""
    cluster.stillness = former.stillness
    for node in former.nodes.values():
        if node.record.responding:
            _keep_connected(cluster, node)
        elif node.name in cluster.nodes:
            _keep_waiting(cluster, former, node.name)


def _keep_connected(cluster: Cluster, former: NodeState) -> None:
    node = cluster.nodes.get(former.name) or inventory.add_node(cluster, deepcopy(former.record))
    node.record.responding, node.stale = True, set(former.stale)
    cluster.node_alarms.set(node.name, None)
    node_events.restock(cluster, node, former.record.inventory)


def _keep_waiting(cluster: Cluster, former: Cluster, name: str) -> None:
    """A reload does not give a silent node its whole timeout again."""
    longer = cluster.config.controller.node_timeout_seconds - former.config.controller.node_timeout_seconds
    due = former.node_alarms.time_of(name)
    cluster.node_alarms.set(name, None if due is None else due + longer)
