"""The core at work: it is given events, and its effects are carried out."""

import asyncio
import logging
import secrets
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, assert_never

from stoker import clock
from stoker.errors import NotFound, NotPermitted, StokerError
from stoker.jobs import BATCH_STEP
from stoker.stacks import render
from stoker_agent import launching
from stoker_agent.accounts import Accounts
from stoker_agent.containers.holders import Holders
from stoker_agent.containers.job import Means
from stoker_agent.containers.sandboxes import Sandboxes
from stoker_agent.core import events, evidence, reactor
from stoker_agent.core.events import Effect, Event
from stoker_agent.core.state import JobKey, JobRecord, Node, Phase, StepKey
from stoker_agent.disks import Disks
from stoker_agent.gpu_watch import GpuWatch
from stoker_agent.hooks import Hooks
from stoker_agent.hooks.hook import JobFault
from stoker_agent.hooks.scratch import make_scratch
from stoker_agent.images.cache import ImageCache
from stoker_agent.keeper.protocol import Status
from stoker_agent.outbox import Outbox
from stoker_agent.runs.hook import Runs
from stoker_agent.sampler import Sampler
from stoker_agent.site import Site
from stoker_agent.stacks import Stacks
from stoker_agent.volumes.hook import Volumes
from stoker_protos.job_pb2 import Pull
from stoker_protos.node_pb2 import Report
from stoker_protos.tasks_pb2 import ShellRequest

_TICK_SECONDS = 0.5
_SAMPLE_SECONDS = 2
_SHELL_IDS = 2**30

log = logging.getLogger(__name__)


class Agent:
    """A failure that nothing here expects ends `tasks`, and so the process. Its successor recovers."""

    def __init__(self, site: Site, node: Node, accounts: Accounts, tasks: asyncio.TaskGroup) -> None:
        self.site = site
        self.node = node
        self.accounts = accounts
        self.outbox = Outbox()
        # When the stream to the controller began, by the monotonic clock; None without one.
        self.connected_at: float | None = None
        self.images = ImageCache(site.layout.node(site.name), site.keepers, tasks)
        self._holders = Holders(site.keepers)
        volumes = Volumes(site)
        self.sandboxes = Sandboxes(Means(site, node, self._holders, self.images, volumes), tasks)
        self._tasks = tasks
        self._disks = Disks([site.layout.node(site.name), Path(node.scratch_root)])
        self.runs = Runs(site, self.sandboxes, self.handle, self.until)
        self._hooks = Hooks(site, [volumes, self.sandboxes], self.runs)
        self._openings: dict[StepKey, asyncio.Task[None]] = {}
        self._sampler = Sampler(site)
        self._gpu_watch = GpuWatch(site, node, self.outbox)
        self.stacks = Stacks(node)
        self._waiters: dict[asyncio.Event, Callable[[], object]] = {}

    def start(self, holdings: dict[str, list[Status]]) -> None:
        records = self.site.records.load()
        for keeper, statuses in holdings.items():
            for status in statuses:
                self._holders.on_status(keeper, status)
        self.images.recover(record.key for record in records)
        self.sandboxes.recover(records)
        self.handle(events.Recovered(records, holdings))
        self._check_disks()
        for keeper in self.site.keepers.names:
            self._tasks.create_task(self._follow(keeper))
        self._tasks.create_task(self._keep_time())
        self._tasks.create_task(self._keep_sampling())
        self._tasks.create_task(self._gpu_watch.keep_watching())

    def handle(self, event: Event) -> None:
        for effect in reactor.apply(self.node, event, clock.now()):
            self._perform(effect)
        for waiter, condition in self._waiters.items():
            if condition():
                waiter.set()

    async def until(self, condition: Callable[[], object]) -> None:
        """Wait for something to be true of the node."""
        while not condition():
            waiter = asyncio.Event()
            self._waiters[waiter] = condition
            try:
                await waiter.wait()
            finally:
                del self._waiters[waiter]

    async def sample(self) -> None:
        self.handle(await self._sampler.sample(self.node))

    async def open_shell(
        self, job: JobKey, request: ShellRequest, step_id: int | None = None, lender: JobKey | None = None
    ) -> StepKey:
        """In the container of `step_id`, if one is given, and with the resources of `lender`."""
        gpus = self._running(lender).held_gpus(self.site.name) if lender else None
        async with self.sandboxes.visit(job, step_id, gpus, no_mounts=request.no_mounts) as visit:
            if lender:
                self._running(lender)
            record = self.node.jobs[job].record
            assert record.account
            # A shell is most wanted on a disk that is full.
            with suppress(OSError):
                make_scratch(record, record.account)
            # At random, so that no later agent gives out the number of a shell that someone still looks for.
            step = StepKey(job, BATCH_STEP - 1 - secrets.randbelow(_SHELL_IDS))
            self.handle(events.ShellRequested(step, request, visit.venue, lender))
        return step

    def _running(self, key: JobKey) -> JobRecord:
        job = self.node.jobs.get(key)
        if not job or job.phase is not Phase.RUNNING or job.failed:
            raise NotFound(f"job {key.job_id} is not running on {self.site.name}")
        return job.record

    def _perform(self, effect: Effect) -> None:
        match effect:
            case events.TellKeeper(keeper, message):
                self.site.keepers.tell(keeper, message)
            case events.Send(report, can_wait):
                self.outbox.add(report, can_wait=can_wait)
            case events.Save(record):
                self._save(record)
            case events.OpenSandbox(step=key):
                self._openings[key] = self._answer_with(self._open_sandbox(effect))
            case events.LaunchStep():
                self._launch_step(effect)
            case events.LaunchShell():
                launching.launch_shell(self.site, effect)
            case events.ReleaseStep():
                self._release_step(effect)
            case events.Prepare(record):
                self._answer_with(self._prepare(record, self._create(record)))
            case events.Inspect(record):
                if self.site.records.has_nothing_to_keep(record):
                    self.handle(events.FoundEmpty(record.key))
            case events.Clean(record):
                self._answer_with(self._clean(record))
            case events.Discard(record):
                self._answer_with(self._discard(record))
            case events.DumpStacks():
                self._tasks.create_task(self._report_stacks(effect))
            case _:
                assert_never(effect)

    def _answer_with(self, work: Coroutine[Any, Any, Event]) -> asyncio.Task[None]:
        async def answer() -> None:
            self.handle(await work)

        return self._tasks.create_task(answer())

    async def _open_sandbox(self, effect: events.OpenSandbox) -> Event:
        def on_progress(pull: Pull) -> None:
            self.handle(events.PullProgressed(effect.step, pull))

        return events.SandboxOpened(effect.step, await self.sandboxes.open(effect.record, effect.order, on_progress))

    def _launch_step(self, effect: events.LaunchStep) -> None:
        error = launching.launch_step(self.site, effect)
        # A later step only fails: what the job has done so far is not thrown away for it.
        if error and effect.step.key.step_id == BATCH_STEP and self._disks.take_blame(error):
            self.handle(self._turned_away(effect.record))

    def _turned_away(self, record: JobRecord) -> Event:
        """The controller hears of the disk first, or it would send the job here again."""
        self._check_disks()
        return events.PreparationFailed(record.key, "a full disk kept it from starting", node_fault=True, passing=True)

    def _check_disks(self) -> None:
        if (full := self._disks.full()) != self.node.full_disks:
            self.handle(events.DisksChecked(full))

    def _release_step(self, effect: events.ReleaseStep) -> None:
        key = effect.step
        if opening := self._openings.pop(key, None):
            opening.cancel()
        self.sandboxes.on_step_ended(key)
        self._tasks.create_task(self.site.cgroups.remove_step(StepKey(effect.lender or key.job, key.step_id)))

    def _create(self, record: JobRecord) -> OSError | None:
        """Not left to a task, for the very next order may have progress to save."""
        try:
            self.site.records.create(record)
        except OSError as error:
            return error
        return None

    def _save(self, record: JobRecord) -> None:
        try:
            self.site.records.save(record)
        except OSError as error:
            # The next agent then starts from an earlier stage, and repeats what is safe to repeat.
            log.error("job %s: cannot save its record: %s", record.key, error)

    async def _prepare(self, record: JobRecord, unrecorded: OSError | None) -> Event:
        try:
            if unrecorded:
                raise unrecorded
            account = await self.accounts.find(record.job.user.name)
            await self._hooks.prepare(record, account)
        except (StokerError, OSError) as error:
            if self._disks.take_blame(error):
                return self._turned_away(record)
            cause = str(error) if isinstance(error, StokerError) else f"cannot set job {record.job.id} up: {error}"
            log.warning("job %s: %s", record.key, cause)
            return events.PreparationFailed(
                record.key, cause, node_fault=not isinstance(error, NotPermitted | JobFault)
            )
        return events.Prepared(record.key, account)

    async def _clean(self, record: JobRecord) -> Event:
        cleaned = await self._hooks.release(record)
        await self._gpu_watch.see_off(record.key)
        return cleaned

    async def _report_stacks(self, effect: events.DumpStacks) -> None:
        try:
            text = render(await self.stacks.dump(effect.job), effect.most_characters)
        except NotFound as error:
            text = str(error)
        self.outbox.add(Report(stacks=Report.Stacks(attempt=effect.job.message(), text=text)))

    async def _discard(self, record: JobRecord) -> Event:
        await self._hooks.discard(record)
        await asyncio.shield(self.site.sweeper.add(partial(self.site.records.remove, record.key)))
        return events.Discarded(record.key)

    async def _follow(self, keeper: str) -> None:
        keepers = self.site.keepers
        if not await keepers.follow(keeper, partial(self._on_status, keeper)):
            return
        log.error("keeper %s was lost, and its jobs with it", keeper)
        if keeper == keepers.current:
            await keepers.replace_current()
            self._tasks.create_task(self._follow(keepers.current))
        self.handle(events.KeeperLost(keeper, keepers.current))
        keepers.fail_runs(keeper)
        self._holders.on_keeper_lost(keeper)

    def _on_status(self, keeper: str, status: Status) -> None:
        if key := StepKey.parse(status.key):
            evidence.correct_times(status, behind=clock.now() - time.time())
            self.handle(events.StepChanged(key, status))
        else:
            self._holders.on_status(keeper, status)

    async def _keep_time(self) -> None:
        keepers = self.site.keepers
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            self.handle(events.Tick(0 if self.connected_at is None else _TICK_SECONDS))
            self._check_disks()
            for keeper in keepers.names:
                if keeper != keepers.current and not self.node.needs_keeper(keeper):
                    keepers.dismiss(keeper)

    async def _keep_sampling(self) -> None:
        while True:
            await asyncio.sleep(_SAMPLE_SECONDS)
            await self.sample()
