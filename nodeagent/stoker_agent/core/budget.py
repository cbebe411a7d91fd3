"""Which retained jobs a node gives up when they are too many, or take too much disk."""

from collections.abc import Iterable
from typing import NamedTuple

from stoker_agent.core.state import JobKey


class Kept(NamedTuple):
    key: JobKey
    until: float
    disk_bytes: int
    # Nobody asked for its window, and nobody is in it.
    may_drop: bool


def over_budget(jobs: Iterable[Kept], most_jobs: int, most_bytes: int) -> list[JobKey]:
    """Every job counts, and the oldest go first. One that would not fit even alone takes no other with it."""
    staying = sorted(jobs, key=lambda job: (job.until, job.key))
    room = most_bytes - sum(job.disk_bytes for job in staying if not job.may_drop)
    candidates = sorted((job for job in staying if job.may_drop), key=lambda job: job.disk_bytes <= room)
    count, disk_bytes = len(staying), sum(job.disk_bytes for job in staying)
    dropped = []
    for job in candidates:
        if count <= most_jobs and disk_bytes <= most_bytes:
            break
        dropped.append(job.key)
        count, disk_bytes = count - 1, disk_bytes - job.disk_bytes
    return dropped
