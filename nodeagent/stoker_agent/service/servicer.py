"""The calls of the Tasks service. `guard.Guarded` has checked the permit before any of this runs."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import aclosing, contextmanager, suppress

from stoker.config.model import LimitsConfig
from stoker.errors import NotFound, NotPermitted
from stoker_agent.agent import Agent
from stoker_agent.core.state import JobKey, JobRecord, Phase, StepKey
from stoker_agent.histories import Histories
from stoker_agent.retention import Retention
from stoker_agent.service import attach, files, forward
from stoker_agent.service.guard import Call, too_many
from stoker_protos import tasks_pb2 as tasks
from stoker_protos.trust_pb2 import Permit

# For a job to finish starting, or to finish ending, before a shell is refused.
_SETTLING_SECONDS = 60
_FILES_PER_PAGE = 400
_IN_BETWEEN = (Phase.PREPARING, Phase.STOPPING, Phase.CLEANING)


class Servicer:
    def __init__(self, agent: Agent, retention: Retention) -> None:
        self._agent = agent
        self._retention = retention
        self._shells_opening: Counter[str] = Counter()

    async def Attach(self, first: tasks.StepInput, call: Call) -> None:
        opening = first.open
        key = StepKey(call.job, opening.step_id)
        await attach.relay(self._agent, key, opening, call.rest, call.write)

    async def OpenShell(self, request: tasks.ShellRequest, call: Call) -> tasks.ShellOpened:
        key = (await self._enterable(call.job)).key
        lender = await self._lender(call.permit, call.check(request.lender_permit)) if request.lender_permit else None
        with self._room_for_a_shell(call.permit.user):
            step = await self._agent.open_shell(key, request, _step_of(request), lender)
        self._retention.note_shell(key)
        return tasks.ShellOpened(step_id=step.step_id)

    async def CloseShell(self, request: tasks.CloseShellRequest, call: Call) -> tasks.ShellClosed:
        key = StepKey(call.job, request.step_id)
        # The caller may have heard of its end before the agent has.
        await self._settle(lambda: not (step := self._agent.node.step(key)) or step.ended)
        await self._agent.sandboxes.flush(key.job)
        return tasks.ShellClosed()

    async def ReadTree(self, request: tasks.TreeRequest, call: Call) -> None:
        if request.only_listing and not self._can_enter(call.job):
            account = await self._agent.accounts.find(call.permit.user)
            await files.list_folder(self._agent.site, account, request.path, call.write)
            return
        record = await self._enterable(call.job)
        async with self._agent.sandboxes.visit(record.key, _step_of(request), no_mounts=request.no_mounts) as visit:
            await files.read_tree(self._agent.site, record, visit, request, call.write)
        if not self._can_enter(record.key):
            raise NotFound(f"job {record.job.id} has ended or been released meanwhile, so files may be missing")

    async def ListResults(self, request: tasks.ResultsRequest, call: Call) -> None:
        if not (job := self._agent.node.jobs.get(call.job)) or job.phase > Phase.RETAINED:
            raise NotFound(f"job {call.job.job_id} has no output folder on {self._agent.node.name}")
        page = tasks.LiveResults()
        async with aclosing(self._agent.runs.list_results(job.record)) as results:
            async for file in results:
                if len(page.files) == _FILES_PER_PAGE:
                    await call.write(page)
                    page = tasks.LiveResults()
                page.files.append(file)
        await call.write(page)

    async def Forward(self, first: tasks.Forwarded, call: Call) -> None:
        opening = first.open
        account = (await self._enterable(call.job)).account
        assert account
        await forward.relay(account, opening.port, call.rest, call.write)

    async def ReadFile(self, request: tasks.FileRequest, call: Call) -> None:
        account = await self._agent.accounts.find(call.permit.user)
        if request.in_volume:
            key = (await self._enterable(call.job)).key
            async with self._agent.sandboxes.visit(key, volumes_only=True) as visit:
                await files.read(self._agent.site, account, request, call.write, visit)
        else:
            await files.read(self._agent.site, account, request, call.write)

    async def WriteFile(self, first: tasks.FilePart, call: Call) -> tasks.FileWritten:
        account = await self._agent.accounts.find(call.permit.user)
        await files.write(self._agent.site, account, first, call.rest)
        return tasks.FileWritten()

    async def DumpStacks(self, request: tasks.StacksRequest, call: Call) -> tasks.StackDump:
        return await self._agent.stacks.dump(call.job)

    async def MeasureSteps(self, request: tasks.MeasureRequest, call: Call) -> tasks.Measurements:
        key = call.job
        await self._agent.sample()
        steps = [step for step in self._agent.node.steps_of(key) if step.running and not step.key.is_shell]
        usage, site = {step.key.step_id: step.usage for step in steps}, self._agent.site
        history = await Histories(site.layout.node(site.name)).read(key) if request.with_history else ()
        return tasks.Measurements(steps=usage, history=history)

    @contextmanager
    def _room_for_a_shell(self, user: str) -> Iterator[None]:
        node = self._agent.node
        most = node.settings.shells_per_user or LimitsConfig.shells_per_user
        steps = (
            step for key, job in node.jobs.items() if job.record.job.user.name == user for step in node.steps_of(key)
        )
        if sum(step.key.is_shell and not step.ended for step in steps) + self._shells_opening[user] >= most:
            raise too_many("shells", most, node.name)
        self._shells_opening[user] += 1
        try:
            yield
        finally:
            self._shells_opening[user] -= 1

    def _can_enter(self, key: JobKey) -> bool:
        job = self._agent.node.jobs.get(key)
        return job is not None and job.can_be_entered()

    async def _enterable(self, key: JobKey) -> JobRecord:
        node = self._agent.node
        await self._settle(lambda: key not in node.jobs or node.jobs[key].phase not in _IN_BETWEEN)
        if not self._can_enter(key):
            raise NotFound(f"job {key.job_id} is neither running nor retained on {node.name}")
        return node.jobs[key].record

    async def _lender(self, borrower: Permit, lender: Permit) -> JobKey:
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
