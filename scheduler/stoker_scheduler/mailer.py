"""Handing mail to the configured program, as `PROGRAM -s SUBJECT RECIPIENT`, a few at a time."""

import asyncio
import logging
import os
import subprocess

from stoker_scheduler.core.outcome import Mail

_AT_ONCE = 4
_MOST_WAITING = 10_000
_TIMEOUT_SECONDS = 60

log = logging.getLogger(__name__)


class Mailer:
    def __init__(self, program: str) -> None:
        self._program = program
        self._turns = asyncio.Semaphore(_AT_ONCE)
        self._deliveries: set[asyncio.Task[None]] = set()

    def send(self, mail: Mail) -> None:
        if len(self._deliveries) >= _MOST_WAITING:
            log.warning("dropped a mail to %s: %s is not keeping up", mail.recipient, self._program)
            return
        delivery = asyncio.create_task(self._deliver(mail))
        self._deliveries.add(delivery)
        delivery.add_done_callback(self._deliveries.discard)

    async def _deliver(self, mail: Mail) -> None:
        command = [self._program, "-s", mail.subject, mail.recipient]
        async with self._turns:
            try:
                await asyncio.to_thread(
                    subprocess.run,
                    command,
                    env={**os.environ, **mail.variables},
                    stdin=subprocess.DEVNULL,
                    timeout=_TIMEOUT_SECONDS,
                    check=True,
                )
            except (OSError, ValueError, subprocess.SubprocessError) as error:
                log.warning("cannot mail %s: %s", mail.recipient, error)
