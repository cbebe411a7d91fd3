"""A run's output folder, wherever it is: on its nodes while it runs, and then in the store."""

from collections.abc import AsyncIterator
from dataclasses import dataclass

from stoker.client import Cluster
from stoker_protos.artifacts_pb2 import Tree


@dataclass(frozen=True)
class Results:
    job_id: int
    # By path, in order. Those still on a node have no digest.
    entries: dict[bytes, Tree.Entry]
    # The job is over, and these will not change.
    is_final: bool

    def read(self, entry: Tree.Entry, offset: int = 0) -> AsyncIterator[bytes]:
        raise NotImplementedError


async def open_results(cluster: Cluster, job_id: int) -> Results:
    raise NotImplementedError


def stream_file(cluster: Cluster, job_id: int, name: bytes, *, follow: bool = False) -> AsyncIterator[bytes]:
    """With `follow`, it waits for the file and goes on until the job is over."""
    raise NotImplementedError
