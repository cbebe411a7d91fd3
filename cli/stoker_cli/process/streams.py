"""Reading and writing descriptors that are shared with other programs.

They cannot be made non-blocking without upsetting those programs, so threads do the waiting.
"""

import asyncio
import os
import select
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from errno import ESPIPE
from typing import TypeVar

Result = TypeVar("Result")

CHUNK_BYTES = 1 << 18
_FOREGROUND_CHECK_SECONDS = 0.2


def in_thread(function: Callable[[], Result]) -> asyncio.Future[Result]:
    """Unlike `asyncio.to_thread`, this lets the process exit while `function` is still waiting."""
    outcome: Future[Result] = Future()
    outcome.set_running_or_notify_cancel()

    def work() -> None:
        try:
            outcome.set_result(function())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return asyncio.wrap_future(outcome)


def write_all(pieces: Sequence[tuple[int, bytes]]) -> None:
    for descriptor, data in pieces:
        rest = memoryview(data)
        while rest:
            try:
                rest = rest[os.write(descriptor, rest) :]
            except BlockingIOError:
                select.select((), (descriptor,), ())


class Stream:
    """Input that cannot seek, with what has been read of it and not yet forgotten."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._start = 0
        self._kept = bytearray()
        self._ended = False
        self._filling: asyncio.Future[bytes] | None = None

    async def read(self, offset: int, forget: bool) -> bytes:
        if offset < self._start:
            raise OSError(ESPIPE, os.strerror(ESPIPE))
        while offset >= self._start + len(self._kept) and not self._ended:
            await self._fill()
        at = min(offset - self._start, len(self._kept))
        data = bytes(self._kept[at : at + CHUNK_BYTES])
        if forget:
            del self._kept[:at]
            self._start += at
        return data

    async def _fill(self) -> None:
        # What a cancelled reader was waiting for goes to the next one.
        filling = self._filling = self._filling or in_thread(self._read_some)
        await asyncio.wait((filling,))
        if self._filling is filling:
            self._filling = None
            self._kept += filling.result()
            self._ended = not filling.result()

    def _read_some(self) -> bytes:
        while True:
            select.select((self._descriptor,), (), ())
            if _is_in_background(self._descriptor):
                # Reading would stop the process, and what was typed is meant for the shell.
                time.sleep(_FOREGROUND_CHECK_SECONDS)
            elif select.select((self._descriptor,), (), (), 0)[0]:
                return os.read(self._descriptor, CHUNK_BYTES)


def _is_in_background(descriptor: int) -> bool:
    try:
        return os.tcgetpgrp(descriptor) not in (0, os.getpgrp())
    except OSError:
        return False
