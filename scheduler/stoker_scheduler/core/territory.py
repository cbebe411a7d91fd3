"""The nodes that a shape may use in a partition, as stocks and exceptions in place of a list."""

import heapq
from collections.abc import Callable, Iterable, Iterator
from enum import Enum
from functools import cached_property
from itertools import chain, islice
from math import inf
from typing import Any

from stoker_scheduler.core.cluster import Cluster
from stoker_scheduler.core.node import NodeState
from stoker_scheduler.core.shape import Shape
from stoker_scheduler.core.vacancies import Floor, Stock

# For each stock that could serve at all.
Floors = dict[Stock, Floor]


class Bar(Enum):
    """Why a shape may not use a node of its partition, however empty that is."""

    NOT_CHOSEN = "left out by --nodelist or --exclude"
    NOT_FOR_USER = "runs no jobs of this user"
    LACKS_FEATURES = "does not meet --constraint"
    OUTSIDE_RESERVATION = "outside its reservation"


def bar_to(cluster: Cluster, shape: Shape, node: NodeState) -> Bar | None:
    reservation = cluster.reservations.get(shape.reservation)
    if not shape.choice.allows(node.name):
        return Bar.NOT_CHOSEN
    if reservation and node.name not in reservation.nodes:
        return Bar.OUTSIDE_RESERVATION
    return _bar_to_its_kind(shape, node)


def _bar_to_its_kind(shape: Shape, node: NodeState) -> Bar | None:
    if not node.may_run(shape.user):
        return Bar.NOT_FOR_USER
    if shape.constraint and not shape.constraint.matches(frozenset(node.record.active_features)):
        return Bar.LACKS_FEATURES
    return None


class Territory:
    """It holds until nodes, partitions or reservations change."""

    def __init__(self, cluster: Cluster, shape: Shape, partition: str) -> None:
        self._vacancies = vacancies = cluster.vacancies
        self.stocks = [
            stock
            for stock in vacancies.stocks()
            if partition in stock.partitions and not _bar_to_its_kind(shape, stock.sample)
        ]
        choice = shape.choice
        self.excluded = choice.excluded
        only = choice.among or (choice.required if len(choice.required) == shape.demand.max_nodes else None)
        if reservation := cluster.reservations.get(shape.reservation):
            only = frozenset(reservation.nodes) if only is None else only.intersection(reservation.nodes)

        def allowed(names: Iterable[str]) -> list[NodeState]:
            nodes = (cluster.nodes.get(name) for name in names if name not in choice.excluded)
            return _preferred_first(node for node in nodes if node and vacancies.stock_of(node) in self.stocks)

        # All of it, if names say which nodes that is.
        self.listed = None if only is None else allowed(only)
        self.required = allowed(choice.required if only is None else choice.required & only)

    @cached_property
    def nodes(self) -> list[NodeState]:
        """In service or not, the preferred first. It costs as much as there are nodes."""
        return self.sample(None)

    def sample(self, count: int | None) -> list[NodeState]:
        """The required nodes and so many of each kind: a job that wide fits these if it fits at all."""
        if self.listed is not None:
            return self.listed
        each = (islice((node for node in s.nodes if node.name not in self.excluded), count) for s in self.stocks)
        return _preferred_first({*self.required, *chain.from_iterable(each)})

    def tightest(self, floors: Floors) -> Iterable[NodeState]:
        """Those in service that may have room now. The fullest come first, so that whole nodes stay free."""
        if self.listed is not None:
            return sorted(self._serving(floors), key=_fullness)
        return self._allowed(_merged([stock.tightest(floor) for stock, floor in floors.items()], _fullness))

    def roomiest(self, floors: Floors) -> Iterable[NodeState]:
        if self.listed is not None:
            return sorted(self._serving(floors), key=_emptiness)
        return self._allowed(_merged([stock.roomiest(floor) for stock, floor in floors.items()], _emptiness))

    def soonest(self, floors: Floors) -> Iterator[tuple[float, NodeState]]:
        """Those in service, each with a moment before which it will have no room, the earliest first."""
        if self.listed is not None:
            return ((-inf, node) for node in self._serving(floors))
        entries = heapq.merge(*(stock.soonest(floor) for stock, floor in floors.items()))
        return ((moment, node) for moment, _, node in entries if node.name not in self.excluded)

    def serves(self, node: NodeState, floors: Floors) -> bool:
        is_allowed = node.name not in self.excluded if self.listed is None else node in self.listed
        return is_allowed and self._vacancies.stock_of(node) in floors

    def _serving(self, floors: Floors) -> Iterator[NodeState]:
        return (node for node in self.listed or () if self._vacancies.stock_of(node) in floors)

    def _allowed(self, nodes: Iterable[NodeState]) -> Iterable[NodeState]:
        return (node for node in nodes if node.name not in self.excluded) if self.excluded else nodes


class Awaited:
    """The nodes that blocked jobs could use."""

    def __init__(self, cluster: Cluster) -> None:
        self._vacancies = cluster.vacancies
        self._names: set[str] = set()
        # All of each stock but these.
        self._stocks: dict[Stock, frozenset[str]] = {}

    def __contains__(self, node: NodeState) -> bool:
        spared = self._stocks.get(self._vacancies.stock_of(node))
        return node.name in self._names or (spared is not None and node.name not in spared)

    def add(self, territory: Territory) -> bool:
        """Returns whether it has a node that was not awaited."""
        if territory.listed is not None:
            new = [node.name for node in territory.listed if node.in_service and node not in self]
            self._names.update(new)
            return bool(new)
        has_new = False
        for stock in territory.stocks:
            spared = self._stocks.get(stock)
            if stock.in_service and (spared is None or not spared <= territory.excluded):
                has_new = has_new or any(n.name not in territory.excluded and n not in self for n in stock.nodes)
                self._stocks[stock] = territory.excluded if spared is None else spared & territory.excluded
        return has_new


def _merged(runs: list[Iterator[NodeState]], key: Callable[[NodeState], Any]) -> Iterable[NodeState]:
    return runs[0] if len(runs) == 1 else heapq.merge(*runs, key=key)


def _preferred_first(nodes: Iterable[NodeState]) -> list[NodeState]:
    return sorted(nodes, key=lambda node: (node.record.weight, node.order))


def _fullness(node: NodeState) -> tuple[int, int, int, object]:
    return node.record.weight, len(node.pool.free_gpus), len(node.pool.free_cpus), node.order


def _emptiness(node: NodeState) -> tuple[int, int, int, object]:
    return node.record.weight, -len(node.pool.free_gpus), -len(node.pool.free_cpus), node.order
