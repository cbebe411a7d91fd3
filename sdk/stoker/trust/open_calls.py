"""The calls that are under way, so that those whose right has been taken away can be ended."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Generic, TypeVar

from stoker.errors import StokerError, Untrusted

Right = TypeVar("Right")


class OpenCalls(Generic[Right]):
    def __init__(self, cause: Callable[[], StokerError] = lambda: Untrusted("your access has been revoked")) -> None:
        self._cause = cause
        self._rights: dict[asyncio.Timeout, Right] = {}

    @asynccontextmanager
    async def resting_on(self, right: Right) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(None) as scope:
                self._rights[scope] = right
                try:
                    yield
                finally:
                    self._rights.pop(scope, None)
        except TimeoutError:
            if scope.expired():
                raise self._cause() from None
            raise

    def end(self, is_void: Callable[[Right], bool]) -> None:
        for scope in [scope for scope, right in self._rights.items() if is_void(right)]:
            del self._rights[scope]
            scope.reschedule(0)
