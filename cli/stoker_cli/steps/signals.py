"""What a signal to the command does to its step."""

import asyncio
import math
from signal import SIGALRM, SIGHUP, SIGINT, SIGPIPE, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH
from typing import NoReturn

from stoker.errors import StokerError
from stoker_cli.background import all_of
from stoker_cli.invocation import Invocation
from stoker_cli.steps.attachment import Attachment

TERMINATING = (SIGHUP, SIGQUIT, SIGTERM)
FORWARDED = (SIGUSR1, SIGUSR2, SIGALRM)
# SIGPIPE is caught only so that a closed pipe fails the write, and the step can be killed first.
CAUGHT = (*TERMINATING, *FORWARDED, SIGINT, SIGPIPE, SIGWINCH)

SECOND_INTERRUPT_SECONDS = 1.0


class SrunSignals:
    """One Ctrl-C reports on the tasks, a second within a second kills them, and a third gives up waiting."""

    def __init__(
        self, call: Invocation, attachment: Attachment, *, forward_interrupt: bool, quit_on_interrupt: bool
    ) -> None:
        self._call = call
        self._attachment = attachment
        self._forward_interrupt = forward_interrupt
        self._quit_on_interrupt = quit_on_interrupt
        self._interrupted_at = -math.inf
        self._aborted = False

    async def relay(self) -> NoReturn:
        while True:
            number = await self._call.next_signal()
            if number == SIGINT:
                await self._interrupt()
            elif number in TERMINATING:
                await self._abort(number)
            elif number == SIGWINCH:
                await self._attachment.resize()
            elif number in FORWARDED:
                self._attachment.send_signal(number)

    async def _interrupt(self) -> None:
        attachment, now = self._attachment, asyncio.get_running_loop().time()
        is_repeat, self._interrupted_at = now - self._interrupted_at < SECOND_INTERRUPT_SECONDS, now
        sending = f"sending Ctrl-C to {attachment.target.name}"
        if attachment.shows_pull:  # No work is at stake yet.
            await self._abort(SIGINT)
        elif is_repeat or self._quit_on_interrupt or self._aborted:
            attachment.send_signal(SIGINT)
            # Side by side: the tasks may be gone before the controller answers, and stderr may be stalled.
            await all_of(attachment.say(sending), self._abort(SIGINT))
        elif self._forward_interrupt:
            attachment.send_signal(SIGINT)
            await attachment.say(sending)
        else:
            await attachment.say("interrupt (one more within 1 sec to abort)", *attachment.task_states())

    async def _abort(self, number: int) -> None:
        if self._aborted:
            name = self._attachment.target.name
            raise StokerError(f"not waiting any longer for {name} to end", exit_status=128 + number)
        self._aborted = True
        if await self._attachment.cancel():
            await self._attachment.say("forcing job termination")


async def relay_plainly(call: Invocation, attachment: Attachment) -> NoReturn:
    """For a shell, which should behave as if it were the caller's own child."""
    while True:
        number = await call.next_signal()
        if number == SIGWINCH:
            await attachment.resize()
        elif number != SIGPIPE:
            attachment.send_signal(number)
            if number in (SIGHUP, SIGTERM):
                attachment.stop()
