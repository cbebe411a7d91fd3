"""What a signal to the command does to its step."""

import asyncio
import math
from signal import SIGALRM, SIGHUP, SIGINT, SIGPIPE, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH
from typing import NoReturn

from stoker.errors import StokerError
from stoker_cli.invocation import Invocation
from stoker_cli.steps.attachment import Attachment
from stoker_protos.controller_pb2 import JobControl, JobSelector

TERMINATING = (SIGHUP, SIGQUIT, SIGTERM)
FORWARDED = (SIGUSR1, SIGUSR2, SIGALRM)
# SIGPIPE is caught only so that a closed pipe fails the write, and the step can be killed first.
CAUGHT = (*TERMINATING, *FORWARDED, SIGINT, SIGPIPE, SIGWINCH)

SECOND_INTERRUPT_SECONDS = 1.0
CONTROLLER_SECONDS = 2.0


class SrunSignals:
    """One Ctrl-C reports on the tasks, a second within a second stops them, and a third gives up waiting."""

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
                await self._terminate(number)
            elif number == SIGWINCH:
                await self._attachment.resize()
            elif number in FORWARDED:
                self._attachment.send_signal(number)

    async def _interrupt(self) -> None:
        attachment, now = self._attachment, asyncio.get_running_loop().time()
        is_repeat, self._interrupted_at = now - self._interrupted_at < SECOND_INTERRUPT_SECONDS, now
        if self._aborted:
            raise self._abandonment(SIGINT)
        if not (is_repeat or self._quit_on_interrupt or self._forward_interrupt):
            await attachment.say("interrupt (one more within 1 sec to abort)", *attachment.task_states())
            return
        attachment.send_signal(SIGINT)
        if is_repeat or self._quit_on_interrupt:
            self._aborted = True
            attachment.stop()
        await attachment.say(f"sending Ctrl-C to {attachment.target.name}")

    async def _terminate(self, number: int) -> None:
        """Kill the step as scancel would, so that the controller records it as cancelled.

        A job that is being cancelled sends TERM to its sruns too. The controller then refuses, and
        the tasks keep the grace period in which to save their work.
        """
        if self._aborted:
            raise self._abandonment(number)
        self._aborted = True
        target = self._attachment.target
        step = JobSelector(job_id=target.attempt.job_id, step_id=target.step_id)
        try:
            async with asyncio.timeout(CONTROLLER_SECONDS):
                outcome = await self._call.cluster.control_jobs(JobControl(jobs=[step], cancel=JobControl.Cancel()))
        except (TimeoutError, StokerError):
            self._attachment.stop()
            return
        if not outcome.failures:
            await self._attachment.say("forcing job termination")

    def _abandonment(self, number: int) -> StokerError:
        return StokerError(f"killing {self._attachment.target.name}, and not waiting for it", exit_status=128 + number)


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
