"""Reading from the store. With `job_id` it is that run's content, which may be another user's."""

from collections.abc import Iterable
from pathlib import Path

from stoker.client import Cluster
from stoker_protos.artifacts_pb2 import Tree


async def read_tree(cluster: Cluster, digest: str, job_id: int = 0) -> Tree:
    raise NotImplementedError


async def read_files(cluster: Cluster, entries: Iterable[Tree.Entry], job_id: int = 0) -> dict[bytes, bytes]:
    """Each file's content by its path."""
    raise NotImplementedError


async def unpack(cluster: Cluster, tree: Tree, folder: Path, job_id: int = 0) -> None:
    raise NotImplementedError
