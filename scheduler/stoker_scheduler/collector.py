"""Python's garbage collector, for a process that holds millions of objects and must answer in milliseconds."""

import gc

# A full collection visits every job and node. By default, one may follow each 70,000 objects that are kept.
_THRESHOLDS = 3000, 5, 500


def make_full_collections_rare() -> None:
    gc.freeze()
    gc.set_threshold(*_THRESHOLDS)


def collect_replaced_cluster() -> None:
    """A cluster and its indexes refer to each other, so only a full collection frees one."""
    gc.collect()
