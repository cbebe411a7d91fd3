"""Bringing a run's results into runs/JOB."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from stoker.artifacts.progress import Progress, unwatched
from stoker.client import Cluster


@dataclass(frozen=True)
class Collected:
    folder: Path
    files: int
    fetched_files: int
    fetched_size: int
    # What was not written, and why.
    warnings: tuple[str, ...]

    def summary(self) -> str:
        raise NotImplementedError


async def collect(
    cluster: Cluster,
    job_id: int,
    runs: Path = Path("runs"),
    progress: Progress = unwatched,
    only: Callable[[bytes], bool] | None = None,
) -> Collected:
    raise NotImplementedError
