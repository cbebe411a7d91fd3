"""Python's garbage collector, for a process that holds millions of objects and must answer in milliseconds."""

import asyncio
import gc
import time
from itertools import cycle

# A full collection visits every job and node. By default, one may follow each 70,000 objects that are kept.
_THRESHOLDS = 3000, 5, 1 << 30
# Between two full collections: at least so long, and so many times as long as the last one took.
_FULL_SECONDS, _FULL_REST_FACTOR = 600, 3000
_YOUNG_SECONDS, _GENERATIONS_IN_TURN = 0.1, (0, 0, 1)


def make_full_collections_rare() -> None:
    gc.freeze()
    gc.set_threshold(*_THRESHOLDS)


async def collect_by_the_clock() -> None:
    """Python counts the objects made less those freed, so it misses that each node's stream keeps replacing its own.

    By the time that it looked, there would be young objects for every node, and the pause would grow with the cluster.
    """
    full_at = time.monotonic() + _FULL_SECONDS
    for generation in cycle(_GENERATIONS_IN_TURN):
        await asyncio.sleep(_YOUNG_SECONDS)
        if (began := time.monotonic()) < full_at:
            gc.collect(generation)
        else:
            gc.collect()
            full_at = began + max(_FULL_SECONDS, _FULL_REST_FACTOR * (time.monotonic() - began))


def collect_replaced_cluster() -> None:
    """A cluster and its indexes refer to each other, so only a full collection frees one."""
    gc.collect()
