"""How long to wait for a daemon that is away."""

import asyncio
import math
import time
from collections.abc import Mapping

from stoker.errors import StokerError

# The launcher knows these two as well.
PATIENCE_VARIABLE = "STOKER_PATIENCE"
DEFAULT_PATIENCE_SECONDS = 10.0

_FIRST_PAUSE_SECONDS = 0.02
_LONGEST_PAUSE_SECONDS = 0.5


def patience_of(environ: Mapping[str, str], default: float = DEFAULT_PATIENCE_SECONDS) -> float:
    try:
        seconds = float(environ[PATIENCE_VARIABLE])
    except (KeyError, ValueError):
        return default
    return seconds if seconds >= 0 else default


class Outage:
    """Paces the retries of one call."""

    def __init__(self, patience: float) -> None:
        self._patience = patience
        self.end()

    def end(self) -> None:
        """The daemon was back, so its next absence gets the whole patience again."""
        self._deadline = math.inf
        self._pause = _FIRST_PAUSE_SECONDS

    async def endure(self, cause: StokerError) -> None:
        """Pause before the next try, or raise `cause` if patience has run out."""
        now = time.monotonic()
        self._deadline = min(self._deadline, now + self._patience)
        if now >= self._deadline:
            raise cause from None
        await asyncio.sleep(min(self._pause, self._deadline - now))
        self._pause = min(2 * self._pause, _LONGEST_PAUSE_SECONDS)
