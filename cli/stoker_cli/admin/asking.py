"""For a subcommand that is no more than a call or two."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from typing import TypeVar

from stoker.client import Cluster, find_layout

Reply = TypeVar("Reply")


def ask(question: Callable[[Cluster], Awaitable[Reply]]) -> Reply:
    async def put() -> Reply:
        async with Cluster.at(find_layout(os.environ)) as cluster:
            return await question(cluster)

    return asyncio.run(put())
