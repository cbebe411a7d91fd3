"""Calling the asynchronous client from any thread, even one whose own event loop is running, as a notebook's is."""

import asyncio
import os
import threading
from collections.abc import Awaitable, Callable, Coroutine
from functools import cache
from typing import Any, TypeVar

from stoker.client import Cluster
from stoker.errors import StokerError
from stoker.layout import Layout

Result = TypeVar("Result")

_starting = threading.Lock()


def call(layout: Layout, work: Callable[[Cluster], Awaitable[Result]]) -> Result:
    async def connected() -> Result:
        async with Cluster.at(layout) as cluster:
            return await work(cluster)

    return _run(connected())


def _run(coroutine: Coroutine[Any, Any, Result]) -> Result:
    with _starting:
        loop, owner = _loop()
    if owner != os.getpid():
        coroutine.close()
        raise StokerError("gRPC does not survive a fork; start this process with multiprocessing's 'spawn' method")
    future = asyncio.run_coroutine_threadsafe(coroutine, loop)
    try:
        return future.result()
    finally:
        # As after Ctrl-C, or a notebook's interrupt.
        future.cancel()


@cache
def _loop() -> tuple[asyncio.AbstractEventLoop, int]:
    """One for the process, since gRPC polls for all of a process's loops in one place."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="stoker", daemon=True).start()
    return loop, os.getpid()
