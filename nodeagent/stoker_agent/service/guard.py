"""The guard before the Tasks service: every call needs a permit that still holds, and room within the limits."""

import asyncio
import functools
import logging
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import grpc
from google.protobuf.message import Message

from stoker.channels import status_of
from stoker.config.model import LimitsConfig
from stoker.errors import NotPermitted, StokerError, Untrusted
from stoker.trust.calls import CALLS, Load, Rule
from stoker.trust.open_calls import OpenCalls
from stoker_agent.agent import Agent
from stoker_agent.core.state import JobKey
from stoker_protos.trust_pb2 import Permit

Context = grpc.aio.ServicerContext[Any, Any]
# A caller that has not yet shown its permit must not hold a call open for ever.
_FIRST_MESSAGE_SECONDS = 60

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Call:
    """What a method gets beside its first message."""

    permit: Permit
    # The messages after the first, if the caller streams.
    rest: AsyncIterator[Any]
    write: Callable[[Any], Awaitable[None]]
    # For any further permit that the request holds.
    check: Callable[[bytes], Permit]

    @property
    def job(self) -> JobKey:
        return JobKey.of(self.permit.attempt)


class Guarded:
    """A servicer made of `service`, whose methods take a message and the `Call`, and raise `StokerError`."""

    def __init__(self, service: object, agent: Agent, check_permit: Callable[[bytes], Permit]) -> None:
        self._agent, self._check_permit = agent, check_permit
        self._open_calls: OpenCalls[Permit] = OpenCalls()
        self._in_use: Counter[tuple[str, str]] = Counter()
        for name, rule in CALLS["Tasks"].items():
            setattr(self, name, functools.partial(self._serve, rule, getattr(service, name)))

    async def keep_ending_revoked_calls(self) -> None:
        revocations, seen = self._agent.node.revocations, 0

        def has_news() -> bool:
            return revocations.count > seen

        while True:
            await self._agent.until(has_news)
            seen = revocations.count
            self._open_calls.end(revocations.cover)

    async def _serve(
        self, rule: Rule, method: Callable[..., Awaitable[object]], given: Any, context: Context
    ) -> object:
        try:
            first = given if isinstance(given, Message) else await _first(given)
            permit, settings = self._check(_permit_in(first)), self._agent.node.settings
            # Until it has reached the controller, a node has no settings.
            streams = self._one_of("streams", permit, settings.streams_per_user or LimitsConfig.streams_per_user)
            transfers = self._one_of(
                "transfers", permit, settings.transfers_per_user or LimitsConfig.transfers_per_user
            )
            with streams, transfers if rule.load is Load.TRANSFER else nullcontext():
                async with self._open_calls.resting_on(permit):
                    return await method(first, Call(permit, given, context.write, self._check))
        except StokerError as error:
            return await context.abort(*status_of(error))
        except grpc.aio.InternalError:
            # What a write raises when the caller has gone, as one may halfway through a copy.
            log.debug("a caller left in the middle of a call", exc_info=True)
            return None

    def _check(self, signed: bytes) -> Permit:
        permit = self._check_permit(signed)
        if self._agent.node.revocations.cover(permit):
            raise Untrusted("your access has been revoked")
        # A store that was restored or emptied may give an id out again while a permit for it lasts.
        job = self._agent.node.jobs.get(JobKey.of(permit.attempt))
        if job and job.record.job.user.name != permit.user:
            raise NotPermitted(f"Access/permission denied: job {permit.attempt.job_id} is another user's")
        return permit

    @contextmanager
    def _one_of(self, kind: str, permit: Permit, most: int) -> Iterator[None]:
        key = (kind, permit.holder)
        if self._in_use[key] >= most:
            raise too_many(kind, most, self._agent.node.name)
        self._in_use[key] += 1
        try:
            yield
        finally:
            self._in_use[key] -= 1


def too_many(kind: str, most: int, node: str) -> StokerError:
    return StokerError(
        f"Resource temporarily unavailable: the limit of {kind} on {node} is {most} for each user; end one of yours"
    )


async def _first(requests: AsyncIterator[Message]) -> Message:
    try:
        async with asyncio.timeout(_FIRST_MESSAGE_SECONDS):
            return await anext(aiter(requests))
    except (StopAsyncIteration, TimeoutError):
        raise Untrusted("the call did not begin with a permit") from None


def _permit_in(first: Message) -> bytes:
    """A stream's is in the part that only its first message has."""
    part = getattr(first, "open", None) or getattr(first, "header", None) or first
    return getattr(part, "permit", b"")
