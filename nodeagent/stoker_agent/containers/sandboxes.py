"""When a sandbox is opened, for a step or a visitor, and when it goes."""

import asyncio
import logging
from collections.abc import AsyncIterator, Coroutine, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from itertools import chain
from typing import Any

from stoker import patterns
from stoker.errors import NotFound, StokerError
from stoker.jobs import BATCH_STEP, step_name
from stoker.text import decode, legible
from stoker_agent.containers.holders import holder_key
from stoker_agent.containers.job import JobSandboxes, Means, OnProgress, remove_layers
from stoker_agent.core import containers
from stoker_agent.core.containers import Choice, Venue
from stoker_agent.core.state import JobKey, JobRecord, Phase, StepKey
from stoker_agent.hooks.hook import Hook, JobFault
from stoker_agent.keeper.protocol import Account, Sandbox
from stoker_protos.job_pb2 import Gpu
from stoker_protos.node_pb2 import Order

_MAX_REFUSAL_CHARACTERS = 1000

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Visit:
    venue: Venue
    # Where a shell starts.
    directory: str

    @property
    def sandbox(self) -> Sandbox | None:
        return self.venue.sandbox


class Sandboxes(Hook):
    def __init__(self, means: Means, tasks: asyncio.TaskGroup) -> None:
        super().__init__(means.site)
        self._means = means
        self._tasks = tasks
        # Only those that have had a sandbox, so that others cost nothing.
        self._jobs: dict[JobKey, JobSandboxes] = {}

    def recover(self, records: Sequence[JobRecord]) -> None:
        for record in records:
            if record.job.volumes or self._site.records.layers(record.key).parent.exists():
                self._tidy(self._rest(self._of(record)))

    async def prepare(self, record: JobRecord, account: Account) -> None:
        """Nothing: each step opens what it needs, so that no other waits for its image."""

    async def release(self, record: JobRecord) -> None:
        if job := self._jobs.get(record.key):
            await job.close()
            if not record.retain_until:
                await self._remove_files(record)

    async def discard(self, record: JobRecord) -> None:
        if job := self._jobs.pop(record.key, None):
            await job.close()
            await self._remove_files(record)

    async def open(self, record: JobRecord, order: Order.StartStep, on_progress: OnProgress) -> Venue:
        job = self._of(record)
        try:
            return await self._open_for_step(job, order, on_progress)
        except Exception as error:
            # As at a launch: the step would come again to an agent that died of it.
            cause = legible(str(error) or repr(error))[:_MAX_REFUSAL_CHARACTERS]
            is_expected = isinstance(error, StokerError | OSError)
            log.warning("step %s.%s: %s", record.key, step_name(order.step.id), cause, exc_info=not is_expected)
        return Venue(await self._way_to_log(job) if order.step.id == BATCH_STEP else None, refusal=cause)

    @asynccontextmanager
    async def for_build(self, record: JobRecord, on_progress: OnProgress) -> AsyncIterator[Venue]:
        """The job's own sandbox, before its first step."""
        choice = containers.job_choice(record)
        if not choice and not record.job.volumes:
            yield Venue()
            return
        job = self._of(record)
        try:
            venue = await self._open(job, choice, record.held_gpus(self._site.name), on_progress)
        except StokerError as error:
            raise JobFault(legible(str(error))[:_MAX_REFUSAL_CHARACTERS]) from None
        yield venue
        if choice:
            # It is opened anew with the script, which comes only when every node is ready.
            await job.close_layer(choice.layer, keep_files=True)

    @asynccontextmanager
    async def visit(
        self,
        key: JobKey,
        step_id: int | None = None,
        gpus: Sequence[Gpu] | None = None,
        *,
        volumes_only: bool = False,
        no_mounts: bool = False,
    ) -> AsyncIterator[Visit]:
        """A running or retained job's sandbox, which stays open meanwhile. It has `gpus`, or else those of the job."""
        record = self._enterable(key)
        if no_mounts and not record.end:
            raise StokerError("it is still running, and --no-mounts is for a job that has ended")
        directory = decode(record.job.request.directory)
        if key not in self._jobs and not record.job.volumes and not containers.job_choice(record):
            yield Visit(Venue(), directory)
            return
        job = self._of(record)
        if gpus is None:
            gpus = record.held_gpus(self._site.name)
        job.visitors += 1
        try:
            choice = None if volumes_only else self._choice_to_visit(job, step_id)
            venue = await self._open(job, choice, gpus, lambda pull: None, bare=no_mounts)
            self._enterable(key)
            yield Visit(venue, venue.interior.directory if venue.interior else directory)
        finally:
            job.visitors -= 1
            self._tidy(self._rest(job))

    async def flush(self, key: JobKey) -> None:
        """Unless a retained job still has a visitor, wait for its uploads, and raise if any has failed."""
        if job := self._jobs.get(key):
            await self._rest(job)
        if failure := self._means.volumes.take_late_failure(key):
            raise StokerError(legible(failure))

    def on_step_ended(self, key: StepKey) -> None:
        if not (job := self._jobs.get(key.job)):
            return
        record, layer = job.record, containers.own_layer(key.step_id)
        if key.is_shell:
            self._tidy(self._rest(job))
        elif self._means.holders.has(holder_key(key.job, layer)) and not record.end and not self._is_visited(job):
            self._tidy(job.close_layer(layer, keep_files=True))
            # A job may run thousands of steps, so only a few that someone may yet want to see keep their files.
            if not record.job.request.retain_seconds and record.failed_step != key.step_id:
                step = self._means.node.step(key)
                failed = bool(step and step.failed)
                self._drop_latest_layer(job, failed)
                job.latest_layers[failed] = layer

    def _drop_latest_layer(self, job: JobSandboxes, failed: bool) -> None:
        if (layer := job.latest_layers.pop(failed, None)) and not self._is_visited(job):
            self._tidy(job.close_layer(layer, keep_files=False))

    async def _open_for_step(self, job: JobSandboxes, order: Order.StartStep, on_progress: OnProgress) -> Venue:
        record, step, records = job.record, order.step, self._site.records
        choice = containers.step_choice(record, step, order.inheritance)
        if not choice and (option := containers.stray_option(step)):
            raise StokerError(f"{option} needs a container: give --container-image too")
        if choice:
            job.ledger.add_step(step.id, choice, record.inheritance if step.id == BATCH_STEP else order.inheritance)
        if choice and choice.layer == containers.own_layer(step.id):
            # It may need the room.
            self._drop_latest_layer(job, failed=False)
        if step.id == BATCH_STEP:
            records.write_for_owner(record, records.script(record.key), order.script)
        return await self._open(job, choice, record.held_gpus(self._site.name), on_progress)

    async def _way_to_log(self, job: JobSandboxes) -> Sandbox | None:
        """A log in a volume is to say why the script did not start, and not a file of that name on the host."""
        volumes = Sandbox([], [decode(volume.target) for volume in job.record.job.volumes])
        if volumes.holds(decode(patterns.batch_streams(job.record.job)[2])):
            with suppress(StokerError):
                return (await self._open(job, None, [], lambda pull: None)).sandbox
        return volumes

    def _of(self, record: JobRecord) -> JobSandboxes:
        if record.key not in self._jobs:
            self._jobs[record.key] = JobSandboxes(self._means, record)
        return self._jobs[record.key]

    def _enterable(self, key: JobKey) -> JobRecord:
        job = self._means.node.jobs.get(key)
        if not job or not job.can_be_entered():
            raise NotFound(f"job {key.job_id} is neither running nor retained on {self._site.name}")
        return job.record

    def _choice_to_visit(self, job: JobSandboxes, step_id: int | None) -> Choice | None:
        record, ledger = job.record, job.ledger
        jobs = containers.job_choice(record)
        if step_id is not None:
            if not (choice := ledger.choice(step_id)) and jobs:
                raise NotFound(f"step {record.job.id}.{step_name(step_id)} has not run on {self._site.name}")
            return choice
        if not record.end:
            return jobs
        failed = [] if record.failed_step is None else [ledger.choice(record.failed_step)]
        candidates = chain(failed, [jobs], map(ledger.choice, reversed(ledger.steps())))
        return next((choice for choice in candidates if choice and ledger.contents(choice.layer)), jobs)

    async def _open(
        self, job: JobSandboxes, choice: Choice | None, gpus: Sequence[Gpu], on_progress: OnProgress, bare: bool = False
    ) -> Venue:
        """In a task of its own, which the job's end can cancel without cancelling the caller."""
        opening = asyncio.create_task(job.open(choice, gpus, on_progress, bare))
        job.openings.add(opening)
        opening.add_done_callback(job.openings.discard)
        try:
            await asyncio.wait([opening])
        finally:
            opening.cancel()
        if opening.cancelled():
            raise NotFound(f"job {job.record.job.id} has ended")
        try:
            return opening.result()
        except OSError as error:
            raise StokerError(
                f"cannot set the container or the volumes up on {self._site.name}: {error.strerror}"
            ) from None

    def _is_visited(self, job: JobSandboxes) -> bool:
        steps = self._means.node.steps_of(job.record.key)
        return bool(job.visitors) or any(step.key.is_shell and not step.ended for step in steps)

    async def _rest(self, job: JobSandboxes) -> None:
        def is_idle() -> bool:
            local = self._means.node.jobs.get(job.record.key)
            return bool(local and local.phase in (Phase.LEAVING, Phase.RETAINED)) and not self._is_visited(job)

        await job.rest(is_idle)

    def _tidy(self, work: Coroutine[Any, Any, None]) -> None:
        async def tidy() -> None:
            try:
                await work
            except (StokerError, OSError) as fault:
                log.error("cannot close a sandbox: %s", fault)

        self._tasks.create_task(tidy())

    async def _remove_files(self, record: JobRecord) -> None:
        # In this order, because the next agent looks only at jobs that still have their folder.
        self._means.images.release(record.key)
        await remove_layers(record, self._site.records, self._site.keepers)
