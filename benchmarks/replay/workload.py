"""What is replayed, and a seeded workload with the proportions that GPU clusters publish."""

import math
import random
from dataclasses import dataclass

from stoker.config.model import Config, GpuGroup, NodeConfig, PartitionConfig

GPUS_PER_NODE, CPUS_PER_GPU = 8, 8
# By account: its shares, and what it asks for as a part of the cluster. Each asks for more than its shares give it.
ACCOUNTS = {"language": (40, 0.55), "vision": (30, 0.40), "robotics": (20, 0.30), "speech": (10, 0.30)}
USERS_PER_ACCOUNT = 5
# By GPUs: jobs in 10,000, their median minutes, and the deviation of the logarithm of those.
_SIZES = {
    1: (7810, 6, 1.3),
    2: (700, 12, 1.3),
    4: (600, 20, 1.3),
    8: (650, 40, 1.3),
    16: (150, 90, 1.0),
    32: (70, 180, 0.8),
    64: (15, 2400, 0.4),
    128: (4, 2400, 0.4),
    256: (1, 2400, 0.4),
}
# People ask for round numbers, and for several times what they need.
_LIMITS = [60 * hours for hours in (1, 2, 4, 8, 12, 24, 48, 72, 168)]
_OVERESTIMATE = (1.2, 5.0)


@dataclass(frozen=True)
class Work:
    """A job. Its time of submission counts from the start of the replay."""

    submitted_at: float
    seconds: float
    limit_minutes: int
    user: str
    account: str
    nodes: int
    cpus: int
    gpus: int
    memory_mb: int = 0
    partition: str = ""


def cluster_of(gpus: int) -> Config:
    shape = GPUS_PER_NODE * CPUS_PER_GPU, 1 << 20, (GpuGroup("h100", GPUS_PER_NODE),)
    nodes = tuple(NodeConfig(f"node{number}", *shape) for number in range(gpus // GPUS_PER_NODE))
    return Config(personal=False, nodes=nodes, partitions=(PartitionConfig("main", default=True),))


def seeded(seed: int, jobs: int, gpus: int) -> list[Work]:
    rng = random.Random(seed)
    sizes = [size for size in _SIZES if size <= max(GPUS_PER_NODE, gpus / 3)]
    drawn = [(size, _minutes(rng, size)) for size in rng.choices(sizes, [_SIZES[size][0] for size in sizes], k=jobs)]
    span = 60 * sum(size * minutes for size, minutes in drawn) / (gpus * sum(part for _, part in ACCOUNTS.values()))
    asked = dict.fromkeys(ACCOUNTS, 0.0)
    workload = []
    for at, (size, minutes) in zip(sorted(rng.uniform(0, span) for _ in drawn), drawn, strict=True):
        # Large jobs are too few for chance to deal them fairly, and an account that ran dry would prove nothing.
        by_chance = rng.choices(list(ACCOUNTS), [part for _, part in ACCOUNTS.values()])[0]
        account = by_chance if size <= GPUS_PER_NODE else min(asked, key=lambda name: asked[name] / ACCOUNTS[name][1])
        asked[account] += size * minutes
        wanted = minutes * rng.uniform(*_OVERESTIMATE)
        limit = next((limit for limit in _LIMITS if limit >= wanted), _LIMITS[-1])
        user, nodes = f"{account}{rng.randrange(USERS_PER_ACCOUNT)}", math.ceil(size / GPUS_PER_NODE)
        workload.append(Work(at, 60 * minutes, limit, user, account, nodes, CPUS_PER_GPU * size, size))
    return workload


def _minutes(rng: random.Random, size: int) -> float:
    _, median, deviation = _SIZES[size]
    return min(rng.lognormvariate(math.log(median), deviation), _LIMITS[-1] / _OVERESTIMATE[0])
