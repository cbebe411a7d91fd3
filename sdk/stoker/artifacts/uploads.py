"""Putting local files into the store as a tree."""

from collections.abc import Mapping
from dataclasses import dataclass

from stoker.artifacts.progress import Progress, unwatched
from stoker.client import Cluster


@dataclass(frozen=True)
class Sent:
    digest: str
    files: int
    size: int
    sent_files: int
    sent_size: int
    # What was left out, and why.
    warnings: tuple[str, ...]

    def summary(self) -> str:
        raise NotImplementedError


async def store_results(cluster: Cluster, files: Mapping[bytes, bytes], progress: Progress = unwatched) -> Sent:
    """`files` maps each path in the tree to a local file, link or empty folder. No link is followed."""
    raise NotImplementedError
