"""A pool as the controller holds it: its record, and what follows from that alone."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import count
from math import inf

from stoker.config.model import PricesConfig
from stoker.runs.prices import price_of
from stoker_protos.pools_pb2 import NodePool, NodeSize, PoolMachine
from stoker_protos.runs_pb2 import Prices
from stoker_scheduler.core.shape import Shape

MAX_NODES = 1000


class PoolState:
    def __init__(self, record: NodePool, prices: PricesConfig) -> None:
        self.record, self.spec, self.name = record, record.spec, record.spec.name
        self._prices = Prices(cpu_hour=prices.cpu_hour, gpu_hour=prices.gpu_hour, gpu_types=dict(prices.gpu_types))
        self._listed_names = frozenset(self.spec.node_names)
        self._numbered_name = re.compile(rf"{re.escape(self.name)}-[1-9][0-9]{{0,8}}")
        # When to ask the provider for its list or, while `is_listing`, to stop waiting for that.
        self.list_at, self.is_listing = 0.0, False
        # How long it has waited between its last two lists.
        self.list_pause = 0.0
        # The nodes that are meant for jobs which wait for further machines, and which no later job may take.
        self.gathered: dict[Shape, set[str]] = {}

    def owns(self, node: str) -> bool:
        """A node belongs to a pool by its name, so that none is ever without one."""
        return node in self._listed_names if self._listed_names else bool(self._numbered_name.fullmatch(node))

    def names(self) -> Iterator[str]:
        """For its nodes, in the order to use them."""
        if not self._listed_names:
            return (f"{self.name}-{number}" for number in count(1))
        shunned = dict.fromkeys(self.record.shunned)
        return iter([*(name for name in self.spec.node_names if name not in shunned), *shunned])

    def machine(self, node: str, serial: int) -> PoolMachine | None:
        return next((each for each in self.record.machines if (each.node, each.serial) == (node, serial)), None)

    @property
    def size(self) -> NodeSize:
        size = NodeSize()
        size.MergeFrom(self.record.found)
        size.MergeFrom(self.record.declared)
        return size

    @property
    def is_sized(self) -> bool:
        """It is known how much a new node will hold."""
        size = self.size
        return bool(size.cpus and size.memory_mb and size.HasField("gpus"))

    @property
    def hourly_price(self) -> float:
        size = self.size
        return self.spec.hourly_price or price_of(self._prices, size.cpus, size.gpus, size.gpu_type)

    def spent_by(self, now: float) -> float:
        """In that month. A machine counts from when it is asked for until it is known to be gone."""
        record, month = self.record, _start_of_month(now)
        earlier = record.spent if record.billed_at >= month else 0
        return earlier + self._spending_per_second * max(0, now - max(record.billed_at, month))

    def is_capped(self, now: float) -> bool:
        return 0 < self.spec.spending_cap <= self.spent_by(now)

    def cap_changes_at(self, now: float) -> float:
        """When `is_capped` may next change by itself."""
        if not self.spec.spending_cap:
            return inf
        next_month = _start_of_month(_start_of_month(now) + 32 * 24 * 3600)
        left, rate = self.spec.spending_cap - self.spent_by(now), self._spending_per_second
        return min(next_month, now + left / rate) if left > 0 and rate else next_month

    def allowance(self, now: float) -> int:
        """How many machines it may have."""
        return 0 if self.record.deleting or self.is_capped(now) else self.spec.max_nodes

    @property
    def _spending_per_second(self) -> float:
        return len(self.record.machines) * self.hourly_price / 3600


def _start_of_month(at: float) -> float:
    return datetime.fromtimestamp(at, UTC).replace(day=1, hour=0, minute=0, second=0, microsecond=0).timestamp()
