"""Taking back permits. A node cannot ask whether one still holds, so it is told when one does not."""

from collections.abc import Iterator

from stoker_protos.access_pb2 import Revocation
from stoker_protos.node_pb2 import Order
from stoker_scheduler.core.cluster import Cluster

# Long after its permits have expired, a node that was cut off may still serve a stream that one of them opened.
REPEATED_FOR_SECONDS = 24 * 3600


def announce(cluster: Cluster, revocation: Revocation) -> None:
    cluster.send(list(cluster.nodes), Order(revoke=revocation))


def repeat_to(cluster: Cluster, node: str) -> None:
    for revocation in _recent(cluster):
        cluster.send([node], Order(revoke=revocation))


def _recent(cluster: Cluster) -> Iterator[Revocation]:
    since = max(0, cluster.now - REPEATED_FOR_SECONDS)
    yield from (Revocation(user=m.name, at=m.revoked_at) for m in cluster.members.values() if m.revoked_at > since)
    yield from (Revocation(token_id=t.id, at=t.revoked_at) for t in cluster.tokens.values() if t.revoked_at > since)
