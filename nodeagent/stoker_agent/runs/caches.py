"""Holding one of a user's caches to its budget."""

import fcntl
import os
import shutil
import stat
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import NamedTuple

# Each cache may take this much of the disk, and gives way when less than that is free.
_SHARE_OF_DISK = 0.05


class Item(NamedTuple):
    used_at: float
    size: int


def excess(cache: str, items: Mapping[str, Item]) -> list[str]:
    """Those that must go, least recently used first."""
    disk, total = shutil.disk_usage(cache), sum(item.size for item in items.values())
    budget = _SHARE_OF_DISK * disk.total
    return least_used(items, max(total - budget, budget - disk.free))


def least_used(items: Mapping[str, Item], size: float) -> list[str]:
    chosen = []
    for name in sorted(items, key=items.__getitem__):
        if size <= 0:
            break
        chosen.append(name)
        size -= items[name].size
    return chosen


@contextmanager
def holding(lock: str, operation: int = fcntl.LOCK_EX) -> Iterator[None]:
    """With LOCK_NB it may raise BlockingIOError."""
    with open(lock, "ab") as file:
        fcntl.flock(file, operation)
        yield


def disk_bytes(top: str) -> int:
    total = 0
    for folder, _, names in os.walk(top):
        for name in names:
            with suppress(OSError):
                total += os.lstat(os.path.join(folder, name)).st_size
    return total


def remove_tree(top: str) -> None:
    """Some tools leave folders that not even their owner may change."""
    for folder, inner, _ in os.walk(top):
        for path in (os.path.join(folder, name) for name in inner):
            with suppress(OSError):
                if not os.path.islink(path):
                    os.chmod(path, stat.S_IRWXU)
    shutil.rmtree(top, ignore_errors=True)
