"""The pending jobs that want nothing but resources, in a line for each shape.

When the first of a line does not fit, none behind it does, so a scheduling pass costs as much as
there are shapes, however many jobs wait.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from sortedcontainers import SortedList

from stoker_scheduler.core.shape import Shape


class Wait(NamedTuple):
    """Why a job is pending: Slurm's word, and a sentence."""

    reason: str
    explanation: str = ""

    @property
    def is_for_nodes(self) -> bool:
        return self.reason.startswith(("Resources", "Priority", "ReqNodeNotAvail"))


RESOURCES = Wait("Resources", "It is first in line, and waits for running jobs to end.")
PRIORITY = Wait("Priority", "Jobs ahead of it wait for the same nodes.")


class Merits(NamedTuple):
    """What a job's priority follows from, beside its shape."""

    eligible_at: float = 0
    nice: int = 0
    nodes: int = 0
    cpus: int = 0
    gpus: int = 0


class Rank(NamedTuple):
    """Lower goes first."""

    negated_tier: int
    negated_priority: float
    # An array's tasks stand together, whatever ids they were given.
    submission: int
    first_task: int
    job_id: int
    merits: Merits = Merits()


@dataclass(eq=False)
class Line:
    shape: Shape
    ranks: "SortedList[Rank]" = field(default_factory=SortedList)
    # What the last pass found for the first job.
    wait: Wait = PRIORITY
    # The job that victims were last sought for, and when that may be done again.
    searched: tuple[int, float] = (0, 0)


class Queue:
    def __init__(self) -> None:
        self.lines: dict[Shape, Line] = {}
        self._places: dict[int, tuple[Line, Rank]] = {}
        # The lines that have changed since the agenda last looked.
        self.touched: dict[Line, None] = {}

    def __contains__(self, job_id: int) -> bool:
        return job_id in self._places

    def add(self, shape: Shape, rank: Rank) -> None:
        self.discard(rank.job_id)
        line = self.lines.get(shape) or self.lines.setdefault(shape, Line(shape))
        line.ranks.add(rank)
        self._places[rank.job_id] = line, rank
        if line.ranks[0] is rank:
            self.touched[line] = None

    def discard(self, job_id: int) -> None:
        if place := self._places.pop(job_id, None):
            line, rank = place
            line.ranks.remove(rank)
            self.touched[line] = None
            if not line.ranks:
                del self.lines[line.shape]

    def is_first(self, job_id: int) -> bool:
        """In its line."""
        place = self._places.get(job_id)
        return place is not None and place[0].ranks[0] is place[1]

    def line_of(self, job_id: int) -> Line:
        return self._places[job_id][0]

    def wait_of(self, job_id: int) -> Wait:
        line, rank = self._places[job_id]
        return PRIORITY if line.wait.reason == RESOURCES.reason and rank != line.ranks[0] else line.wait
