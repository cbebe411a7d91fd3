"""A folder as it is now, kept in the store for jobs to run from."""

from pathlib import Path

from stoker.artifacts.progress import Progress, unwatched
from stoker.artifacts.uploads import Sent
from stoker.client import Cluster


async def take_snapshot(cluster: Cluster, folder: Path, progress: Progress = unwatched) -> Sent:
    raise NotImplementedError
