"""The order in which a pass takes the lines.

Lines that differ only in whose they are form a group. When the first of a group finds no room none
of them does, so a pass costs as much as there are kinds of request, however many users wait.

Priorities drift with age and usage. Each pass works out a slice of them afresh, and that of every
line which it is about to try; with few lines the slice is all of them.
"""

import heapq
from collections import OrderedDict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import TYPE_CHECKING, Any

from sortedcontainers import SortedList

from stoker_scheduler.core.queue import PRIORITY, Line, Wait
from stoker_scheduler.core.shape import Shape, anybodys

if TYPE_CHECKING:
    from stoker_scheduler.core.cluster import Cluster
    from stoker_scheduler.core.forecast import Plan

# Lower goes first, and no two lines have the same.
Order = tuple[Any, ...]
_FEW_LINES, _LARGEST_SLICE = 64, 2048
# While passes are frequent enough, no priority is older than this.
_ROUND_SECONDS = 900


@dataclass(eq=False)
class Group:
    shape: Shape
    # Pairs of an order and a line.
    lines: "SortedList[Any]" = field(default_factory=SortedList)
    # What the last pass found for the lines that it did not try.
    wait: Wait = PRIORITY
    # What it last claimed, and when that was searched for.
    promise: "Plan | None" = None
    promised_at: float = 0


@dataclass(slots=True)
class Entry:
    group: Group
    order: Order
    # The pass that the line's `wait` is from.
    explained_in: int = 0


class Agenda:
    def __init__(self, cluster: "Cluster") -> None:
        self._cluster = cluster
        self._groups: dict[Shape, Group] = {}
        # The stalest first.
        self.entries: OrderedDict[Line, Entry] = OrderedDict()
        self.passes = 0
        self._refreshed_at = cluster.now

    def begin_pass(self) -> None:
        self.passes += 1
        self.refresh_due()

    def refresh_due(self) -> None:
        self.catch_up()
        lines, seconds = len(self.entries), abs(self._cluster.now - self._refreshed_at)
        due = lines if lines <= _FEW_LINES else min(1 + int(lines * seconds / _ROUND_SECONDS), _LARGEST_SLICE)
        self._refreshed_at = self._cluster.now
        for line in list(islice(self.entries, due)):
            self.refresh(line)

    def catch_up(self) -> list[Group]:
        """Follow the queue. Returns the groups that have changed."""
        if not (touched := self._cluster.queue.touched):
            return []
        self._cluster.queue.touched = {}
        # All go out before any comes in, for a job may have moved from one to another.
        groups = {line: self._take_out(line) for line in touched}
        for line, group in groups.items():
            if line.ranks:
                entry = self.entries[line] = Entry(group, self._cluster.priorities.order(line))
                group.lines.add((entry.order, line))
        for group in groups.values():
            if not group.lines:
                self._groups.pop(group.shape, None)
        return list(groups.values())

    def refresh(self, line: Line) -> bool:
        """Returns whether the line has fallen back."""
        entry, order = self.entries[line], self._cluster.priorities.order(line)
        self.entries.move_to_end(line)
        was, entry.order = entry.order, order
        if order != was:
            entry.group.lines.remove((was, line))
            entry.group.lines.add((order, line))
        return order > was

    def in_order(self) -> Iterator[Line]:
        """Every line. Nothing may change meanwhile."""
        self.catch_up()
        return (line for _, line in heapq.merge(*(group.lines for group in self._groups.values())))

    def walk(self, is_hopeless: Callable[[Line], bool]) -> "Walk":
        """It leaves out the group of a line that is hopeless, and notes that this waits for jobs ahead."""
        self.catch_up()
        return Walk(self, list(self._groups.values()), is_hopeless)

    def _take_out(self, line: Line) -> Group:
        if entry := self.entries.pop(line, None):
            entry.group.lines.remove((entry.order, line))
            return entry.group
        # Nodes that are not trusted run everybody but root.
        shape = line.shape if line.shape.user == "root" else anybodys(line.shape)
        return self._groups.get(shape) or self._groups.setdefault(shape, Group(shape))


class Walk:
    """Through the lines in order. A line comes up again and again, until it or its group is passed over."""

    def __init__(self, agenda: Agenda, groups: list[Group], is_hopeless: Callable[[Line], bool]) -> None:
        self._agenda, self._is_hopeless = agenda, is_hopeless
        self._heads = [(group.lines[0][0], id(group), group) for group in groups]
        heapq.heapify(self._heads)
        self._passed: set[Line | Group] = set()
        # For a group whose first lines have been passed over: the order of the last of them.
        self._reached: dict[Group, Order] = {}

    def __iter__(self) -> Iterator[Line]:
        agenda, heads = self._agenda, self._heads
        while heads:
            order, _, group = heapq.heappop(heads)
            if not (head := self._head(group)):
                continue
            if self._is_hopeless(head[1]):
                group.wait = PRIORITY
                continue
            if head[0] <= order and not agenda.refresh(head[1]):
                yield head[1]
                for changed in agenda.catch_up():
                    self._reached.pop(changed, None)
            if head := self._head(group):
                heapq.heappush(heads, (head[0], id(group), group))

    def pass_line(self, line: Line) -> None:
        entry = self._agenda.entries[line]
        self._passed.add(line)
        self._reached[entry.group] = entry.order

    def pass_group(self, line: Line) -> None:
        self._passed.add(self._agenda.entries[line].group)

    def _head(self, group: Group) -> tuple[Order, Line] | None:
        if group in self._passed:
            return None
        entries = group.lines.irange((self._reached[group],)) if group in self._reached else group.lines
        return next((entry for entry in entries if entry[1] not in self._passed), None)
