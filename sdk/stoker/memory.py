"""Tuning for the processes that a step's output flows through."""

_LARGEST_REUSED_BYTES = 16 << 20


def reuse_large_buffers() -> None:
    """Otherwise glibc maps fresh pages for each large message, which adds half again to the cost of streaming.

    It keeps blocks on its heap, for reuse, up to the size of the largest mapping that has been freed.
    """
    bytes(_LARGEST_REUSED_BYTES)
