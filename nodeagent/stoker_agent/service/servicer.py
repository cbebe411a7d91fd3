"""The calls of the Tasks service: each checks its permit, then does its work."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

import grpc

from stoker.channels import status_of
from stoker.errors import NotFound, StokerError
from stoker.jobs import BATCH_STEP
from stoker.trust.node import NodeIdentity
from stoker_agent.agent import Agent
from stoker_agent.core.events import ShellRequested
from stoker_agent.core.state import JobKey, Phase, StepKey
from stoker_agent.service import attach, files
from stoker_protos import tasks_pb2 as tasks
from stoker_protos.tasks_pb2_grpc import TasksServicer

_Request = TypeVar("_Request")
Context = grpc.aio.ServicerContext[Any, Any]
# A caller that has not yet shown its permit must not hold a call open for ever.
_FIRST_MESSAGE_SECONDS = 60
# For a job to finish starting, or to finish ending, before a shell is refused.
_SETTLING_SECONDS = 60
_SHELL_IDS = 2**30


class Servicer(TasksServicer):
    def __init__(self, agent: Agent, identity: NodeIdentity) -> None:
        self._agent = agent
        self._identity = identity

    async def Attach(self, requests: AsyncIterator[tasks.StepInput], context: Context) -> None:  # type: ignore[override]
        async with _refusals(context):
            opening = (await _first(requests)).open
            key = StepKey(self._job_of(opening.permit), opening.step_id)
            await attach.relay(self._agent, key, opening, requests, context.write)

    async def OpenShell(self, request: tasks.ShellRequest, context: Context) -> tasks.ShellOpened:
        async with _refusals(context):
            key, node = self._job_of(request.permit), self._agent.node
            in_between = (Phase.PREPARING, Phase.STOPPING, Phase.CLEANING)
            with suppress(TimeoutError):
                async with asyncio.timeout(_SETTLING_SECONDS):
                    await self._agent.until(lambda: key not in node.jobs or node.jobs[key].phase not in in_between)
            if key not in node.jobs or not node.jobs[key].can_be_entered(time.time()):
                raise NotFound(f"job {key.job_id} is neither running nor retained on {node.name}")
            # At random, so that no later agent gives out the number of a shell that someone still looks for.
            step = StepKey(key, BATCH_STEP - 1 - secrets.randbelow(_SHELL_IDS))
            self._agent.handle(ShellRequested(step, request))
            return tasks.ShellOpened(step_id=step.step_id)

    async def ReadFile(self, request: tasks.FileRequest, context: Context) -> None:  # type: ignore[override]
        async with _refusals(context):
            account = await self._agent.accounts.find(self._identity.check_permit(request.permit).user)
            await files.read(self._agent.site, account, request, context.write)

    async def WriteFile(self, parts: AsyncIterator[tasks.FilePart], context: Context) -> tasks.FileWritten:
        async with _refusals(context):
            first = await _first(parts)
            account = await self._agent.accounts.find(self._identity.check_permit(first.header.permit).user)
            await files.write(self._agent.site, account, first, parts)
            return tasks.FileWritten()

    async def MeasureSteps(self, request: tasks.MeasureRequest, context: Context) -> tasks.Measurements:
        async with _refusals(context):
            key = self._job_of(request.permit)
            await self._agent.sample()
            steps = [step for step in self._agent.node.steps_of(key) if step.running and not step.key.is_shell]
            return tasks.Measurements(steps={step.key.step_id: step.usage for step in steps})

    def _job_of(self, permit: bytes) -> JobKey:
        return JobKey.of(self._identity.check_permit(permit).attempt)


@asynccontextmanager
async def _refusals(context: Context) -> AsyncIterator[None]:
    try:
        yield
    except StokerError as error:
        await context.abort(*status_of(error))


async def _first(requests: AsyncIterator[_Request]) -> _Request:
    try:
        async with asyncio.timeout(_FIRST_MESSAGE_SECONDS):
            return await anext(aiter(requests))
    except (StopAsyncIteration, TimeoutError):
        raise StokerError("the call did not begin with a permit") from None
