"""The calls of the Tasks service: each checks its permit, then does its work."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

import grpc

from stoker.channels import status_of
from stoker.errors import NotFound, NotPermitted, StokerError
from stoker.trust.node import NodeIdentity
from stoker_agent.agent import Agent
from stoker_agent.core.state import JobKey, JobRecord, Phase, StepKey
from stoker_agent.retention import Retention
from stoker_agent.service import attach, files, forward
from stoker_protos import tasks_pb2 as tasks
from stoker_protos.tasks_pb2_grpc import TasksServicer

_Request = TypeVar("_Request")
Context = grpc.aio.ServicerContext[Any, Any]
# A caller that has not yet shown its permit must not hold a call open for ever.
_FIRST_MESSAGE_SECONDS = 60
# For a job to finish starting, or to finish ending, before a shell is refused.
_SETTLING_SECONDS = 60
_IN_BETWEEN = (Phase.PREPARING, Phase.STOPPING, Phase.CLEANING)

log = logging.getLogger(__name__)


class Servicer(TasksServicer):
    def __init__(self, agent: Agent, identity: NodeIdentity, retention: Retention) -> None:
        self._agent = agent
        self._retention = retention
        self._identity = identity

    async def Attach(self, requests: AsyncIterator[tasks.StepInput], context: Context) -> None:  # type: ignore[override]
        async with _refusals(context):
            opening = (await _first(requests)).open
            key = StepKey(self._job_of(opening.permit), opening.step_id)
            await attach.relay(self._agent, key, opening, requests, context.write)

    async def OpenShell(self, request: tasks.ShellRequest, context: Context) -> tasks.ShellOpened:
        async with _refusals(context):
            key = (await self._enterable(request.permit)).key
            lender = await self._lender(request) if request.lender_permit else None
            step = await self._agent.open_shell(key, request, _step_of(request), lender)
            self._retention.note_shell(key)
            return tasks.ShellOpened(step_id=step.step_id)

    async def CloseShell(self, request: tasks.CloseShellRequest, context: Context) -> tasks.ShellClosed:
        async with _refusals(context):
            key = StepKey(self._job_of(request.permit), request.step_id)
            # The caller may have heard of its end before the agent has.
            await self._settle(lambda: not (step := self._agent.node.step(key)) or step.ended)
            await self._agent.sandboxes.flush(key.job)
            return tasks.ShellClosed()

    async def ReadTree(self, request: tasks.TreeRequest, context: Context) -> None:  # type: ignore[override]
        async with _refusals(context):
            record = await self._enterable(request.permit)
            async with self._agent.sandboxes.visit(record.key, _step_of(request), no_mounts=request.no_mounts) as visit:
                await files.read_tree(self._agent.site, record, visit, request.path, context.write)
            if not self._can_enter(record.key):
                raise NotFound(f"job {record.job.id} has ended or been released meanwhile, so files may be missing")

    async def Forward(self, requests: AsyncIterator[tasks.Forwarded], context: Context) -> None:  # type: ignore[override]
        async with _refusals(context):
            opening = (await _first(requests)).open
            account = (await self._enterable(opening.permit)).account
            assert account
            await forward.relay(account, opening.port, requests, context.write)

    async def ReadFile(self, request: tasks.FileRequest, context: Context) -> None:  # type: ignore[override]
        async with _refusals(context):
            account = await self._agent.accounts.find(self._identity.check_permit(request.permit).user)
            if request.in_volume:
                key = (await self._enterable(request.permit)).key
                async with self._agent.sandboxes.visit(key, volumes_only=True) as visit:
                    await files.read(self._agent.site, account, request, context.write, visit)
            else:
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

    def _can_enter(self, key: JobKey) -> bool:
        job = self._agent.node.jobs.get(key)
        return job is not None and job.can_be_entered()

    async def _enterable(self, permit: bytes) -> JobRecord:
        key, node = self._job_of(permit), self._agent.node
        await self._settle(lambda: key not in node.jobs or node.jobs[key].phase not in _IN_BETWEEN)
        if not self._can_enter(key):
            raise NotFound(f"job {key.job_id} is neither running nor retained on {node.name}")
        return node.jobs[key].record

    async def _lender(self, request: tasks.ShellRequest) -> JobKey:
        borrower, lender = map(self._identity.check_permit, (request.permit, request.lender_permit))
        if lender.user != borrower.user:
            raise NotPermitted("a shell can borrow only from another job of the same user")
        key, jobs = JobKey.of(lender.attempt), self._agent.node.jobs
        # The caller may have heard of its start before this node has.
        await self._settle(lambda: key in jobs and jobs[key].phase is not Phase.PREPARING)
        return key

    async def _settle(self, condition: Callable[[], object]) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_SETTLING_SECONDS):
                await self._agent.until(condition)


def _step_of(request: tasks.ShellRequest | tasks.TreeRequest) -> int | None:
    return request.step_id if request.HasField("step_id") else None


@asynccontextmanager
async def _refusals(context: Context) -> AsyncIterator[None]:
    try:
        yield
    except StokerError as error:
        await context.abort(*status_of(error))
    except grpc.aio.InternalError:
        # What a write raises when the caller has gone, as one may halfway through a copy.
        log.debug("a caller left in the middle of a call", exc_info=True)


async def _first(requests: AsyncIterator[_Request]) -> _Request:
    try:
        async with asyncio.timeout(_FIRST_MESSAGE_SECONDS):
            return await anext(aiter(requests))
    except (StopAsyncIteration, TimeoutError):
        raise StokerError("the call did not begin with a permit") from None
