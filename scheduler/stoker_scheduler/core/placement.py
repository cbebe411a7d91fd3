"""Fitting a demand into rooms. It reads a snapshot and returns a plan; nothing is taken here."""

from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import islice
from typing import NamedTuple

from stoker import hostlist
from stoker_scheduler.core.demand import Demand
from stoker_scheduler.core.pool import Portion, Room


class _Offer(NamedTuple):
    """The most that one room can do for a demand."""

    room: Room
    tasks: int
    gpus: int


def fit(demand: Demand, rooms: Iterable[Room], required: Collection[str] = ()) -> list[Portion] | None:
    """A portion for each node used, or None. Earlier rooms are preferred."""
    if demand.max_nodes == 1:
        return fit_on_one(demand, rooms, required)
    rooms = list(rooms)
    return fit_on_one(demand, rooms, required) or fit_on_several(demand, rooms, required)


def fit_on_one(demand: Demand, rooms: Iterable[Room], required: Collection[str] = ()) -> list[Portion] | None:
    if not demand.may_use_one_node:
        return None
    tasks = demand.tasks or demand.least_tasks()
    for room in rooms:
        if all(name == room.node for name in required) and demand.fits(room, tasks, demand.gpus):
            return [demand.portion(room, tasks, demand.gpus)]
    return None


def fit_on_several(demand: Demand, rooms: Iterable[Room], required: Collection[str] = ()) -> list[Portion] | None:
    least = demand.least_tasks()
    usable = (room for room in rooms if demand.fits(room, least))
    if not demand.is_elastic and not required:
        # Any room that will do is as good as any other, so the rest need not be looked at.
        first = list(islice(usable, demand.max_nodes if demand.wide else demand.min_nodes))
        return [demand.portion(room, least) for room in first] if len(first) >= demand.min_nodes else None
    chosen = _choose(demand, [_offer(demand, room) for room in usable], required)
    # As in Slurm, the first nodes by name are filled first, whichever were preferred.
    return _divide(demand, sorted(chosen, key=lambda offer: hostlist.sort_key(offer.room.node))) if chosen else None


def _offer(demand: Demand, room: Room) -> _Offer:
    least = demand.least_tasks()
    most = (demand.tasks_per_node or demand.tasks) if demand.tasks else least
    tasks = _highest(least, most, lambda tasks: demand.fits(room, tasks))
    gpus = _highest(0, min(demand.gpus, room.gpus), lambda gpus: demand.fits(room, least, gpus))
    return _Offer(room, tasks, gpus)


def _highest(low: int, high: int, works: Callable[[int], bool]) -> int:
    """The highest number from `low`, which works, to `high` that works."""
    return low + bisect_left(range(low + 1, high + 1), True, key=lambda number: not works(number))


def _choose(demand: Demand, offers: list[_Offer], required: Collection[str]) -> list[_Offer] | None:
    named = [offer for offer in offers if offer.room.node in required]
    if len(named) < len(required):
        return None
    others = [offer for offer in offers if offer.room.node not in required]
    # Either tasks or GPUs may be what is scarce.
    most_tasks_first = sorted(others, key=lambda offer: (-offer.tasks, -offer.gpus))
    most_gpus_first = sorted(others, key=lambda offer: (-offer.gpus, -offer.tasks))
    return _enough(demand, named, most_gpus_first) or _enough(demand, named, most_tasks_first)


def _enough(demand: Demand, named: list[_Offer], others: list[_Offer]) -> list[_Offer] | None:
    """The named offers, with as many of the others, from the front, as the demand needs."""
    line = [*named, *others][: demand.max_nodes]
    fewest = max(demand.min_nodes, len(line) if demand.wide else len(named))
    tasks = gpus = 0
    for count, offer in enumerate(line, start=1):
        tasks, gpus = tasks + offer.tasks, gpus + offer.gpus
        if count >= fewest and tasks >= demand.tasks and gpus >= demand.gpus:
            return line[:count]
    return None


def _divide(demand: Demand, offers: list[_Offer]) -> list[Portion]:
    tasks = [offer.tasks for offer in offers]
    if demand.tasks:
        tasks = _deal(demand.tasks, tasks, evenly=demand.even or demand.overcommit)
    gpus = [offer.gpus for offer in offers]
    if demand.gpus:
        gpus = _deal(demand.gpus, gpus, evenly=True)
    return [demand.portion(offer.room, *counts) for offer, *counts in zip(offers, tasks, gpus, strict=True)]


def _deal(total: int, limits: Sequence[int], *, evenly: bool) -> list[int]:
    """Split `total` so that each gets at least one and at most its limit."""

    def up_to(level: int) -> list[int]:
        return [min(level, limit) for limit in limits]

    level = _highest(1, max(limits), lambda level: sum(up_to(level)) <= total) if evenly else 1
    counts = up_to(level)
    left = total - sum(counts)
    for index, limit in enumerate(limits):
        extra = min(left, limit - counts[index], 1 if evenly else left)
        counts[index] += extra
        left -= extra
    return counts
