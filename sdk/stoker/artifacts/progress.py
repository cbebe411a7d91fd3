"""How far a transfer has come."""

from collections.abc import Callable

# Told the bytes done and the bytes in all, on the event loop, whenever some have travelled.
Progress = Callable[[int, int], None]


def unwatched(done: int, total: int) -> None:
    pass
