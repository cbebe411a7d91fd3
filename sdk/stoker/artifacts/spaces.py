"""The caller's part of the store: how full it is, and making room."""

from collections.abc import Iterable

from stoker.client import Cluster
from stoker_protos.artifacts_pb2 import Dropped, DropRequest, Space, SpaceQuery


async def describe_space(cluster: Cluster, *, with_trees: bool = False) -> Space:
    query = SpaceQuery(with_trees=with_trees)
    return await cluster.call_artifacts(lambda stub, metadata: stub.DescribeSpace(query, metadata=metadata))


async def drop_trees(cluster: Cluster, trees: Iterable[str]) -> Dropped:
    """What unfinished uploads have left goes too."""
    request = DropRequest(trees=trees)
    return await cluster.call_artifacts(lambda stub, metadata: stub.Drop(request, metadata=metadata))
