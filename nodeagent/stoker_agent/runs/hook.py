"""The agent's part: which worker runs when."""

import asyncio
import os
import sys
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from stoker.environment import from_entries
from stoker.errors import NotFound, Unavailable
from stoker.jobs import BATCH_STEP, node_names
from stoker.outputs import EXECUTION_LOG, STDERR, STDOUT, node_folder
from stoker.patterns import batch_streams
from stoker.runs import is_run
from stoker.text import decode
from stoker_agent.containers.sandboxes import Sandboxes
from stoker_agent.core import containers, launches, runs
from stoker_agent.core.containers import Venue
from stoker_agent.core.environment import CHECKPOINT_VARIABLE
from stoker_agent.core.events import Event, PullProgressed
from stoker_agent.core.state import JobRecord, LocalRun, StepKey
from stoker_agent.hooks.confinement import step_limits
from stoker_agent.hooks.hook import Hook, JobFault
from stoker_agent.hooks.scratch import remove_as_user
from stoker_agent.keeper.protocol import Account, Launch, RemoveTree, Sandbox
from stoker_agent.keepers import Keepers
from stoker_agent.records import Records
from stoker_agent.runs.folder import UserFolder
from stoker_agent.runs.plan import Plan
from stoker_agent.runs.workers import Workers
from stoker_agent.site import Site
from stoker_protos.job_pb2 import Job, Share
from stoker_protos.tasks_pb2 import LiveResults

# It names the cgroup of the build, and lies below the number of any shell.
_BUILD_STEP = -(2**31)

Until = Callable[[Callable[[], object]], Awaitable[None]]


class Runs(Hook):
    def __init__(self, site: Site, sandboxes: Sandboxes, handle: Callable[[Event], None], until: Until) -> None:
        super().__init__(site)
        self._sandboxes, self._handle, self._until = sandboxes, handle, until

    async def prepare(self, record: JobRecord, account: Account) -> None:
        if record.job.kind != Job.BATCH or not is_run(record.job.request) or record.end:
            return
        # Early, since even a run that fails to start has a log to store.
        record.account = account
        runs.settle(record, LocalRun(self._make_room(record, account)))
        preparing = asyncio.create_task(self._prepare(record))
        ending = asyncio.ensure_future(self._until(lambda: record.end))
        try:
            await asyncio.wait([preparing, ending], return_when=asyncio.FIRST_COMPLETED)
        finally:
            preparing.cancel()
            ending.cancel()
        await asyncio.wait([preparing])
        if not preparing.cancelled():
            preparing.result()

    async def release(self, record: JobRecord) -> None:
        workers = Workers(self._site, record)
        if not record.run or not workers.have_begun:
            return
        await workers.stop("fetch", "build", "watch")
        if _stored_mark(record, self._site.records).exists():
            return
        try:
            launch = workers.launch("store", self._plan(record))
            launch.time_limit_seconds = record.settings.upload_timeout_seconds
            await workers.answer("store", launch)
            _stored_mark(record, self._site.records).touch()
        except (JobFault, OSError) as error:
            raise JobFault(f"its results were not stored: {error}. They stay in {record.run.folder}") from None

    async def discard(self, record: JobRecord) -> None:
        if record.run:
            Workers(self._site, record).forget()
            await remove_run(record, self._site.records, self._site.keepers)

    def list_results(self, record: JobRecord) -> AsyncGenerator[LiveResults.File, None]:
        if not record.run or not (workers := Workers(self._site, record)).have_begun:
            raise NotFound(f"job {record.job.id} has no output folder on {self._site.name}")
        return workers.list_results()

    def _make_room(self, record: JobRecord, account: Account) -> str:
        """Users may pass through to their own folder, and see nothing else."""
        user = UserFolder(str(_users(self._site.layout.node(self._site.name)) / str(account.uid)))
        Path(user.top).parent.mkdir(mode=0o711, exist_ok=True)
        Path(user.top).mkdir(mode=0o700, exist_ok=True)
        if os.geteuid() == 0:
            os.chown(user.top, account.uid, account.gid)
        self._site.records.worker_logs(record.key).mkdir(mode=0o755, exist_ok=True)
        # Not the job's id alone: a folder that was never stored may outlast the controller's count.
        return f"{user.jobs}/{os.path.basename(record.scratch).removeprefix('stoker-')}"

    async def _prepare(self, record: JobRecord) -> None:
        assert record.run
        workers, run, request = Workers(self._site, record), record.run, record.job.request
        run.substitutes = await workers.answer("fetch", workers.launch("fetch", self._plan(record)))
        runs.settle(record, run)
        if (request.snapshot or request.setup) and not request.HasField("sweep"):
            built = await self._build(record, workers)
            run.has_packages = bool(built.get("packages"))
            run.source_folders = [built["sources"]] if "sources" in built else []
        workers.start(workers.launch("watch", self._plan(record)))

    async def _build(self, record: JobRecord, workers: Workers) -> dict[str, str]:
        site, script, own = self._site, StepKey(record.key, BATCH_STEP), StepKey(record.key, _BUILD_STEP)
        async with self._sandboxes.for_build(record, lambda pull: self._handle(PullProgressed(script, pull))) as venue:
            self._handle(PullProgressed(script, None))
            sandbox = venue.sandbox or Sandbox([])
            plan = replace(
                self._plan(record),
                variables=self._variables(record, venue),
                namespaces=sandbox.namespaces,
                as_root=sandbox.as_root,
                image=venue.interior.contents.root if venue.interior else "",
            )
            launch = workers.launch("build", plan)
            launch.cgroup_entrances = site.cgroups.make_step(own, step_limits(site, record, Share()))
            launch.oom_counter, launch.enforced = site.cgroups.oom_counter(own), record.settings.enforce
            try:
                answer = await workers.answer("build", launch)
            except JobFault as fault:
                whole = f"stoker logs {record.job.id} --file {node_folder(plan.node_index)}{EXECUTION_LOG}"
                raise JobFault(f"{fault} (`{whole}` has its log)") from None
            await site.cgroups.remove_step(own)
            return answer

    def _variables(self, record: JobRecord, venue: Venue) -> dict[str, str]:
        """Those that its script will have."""
        assert record.account
        key = StepKey(record.key, BATCH_STEP)
        launch = launches.for_script(key, record, self._site.facts(record, record.account), "", venue)
        adapt(launch, key, record, venue, self._site.records)
        return launch.tasks[0].environment

    def _plan(self, record: JobRecord) -> Plan:
        assert record.run and record.account and record.ordered
        job, request, site = record.job, record.job.request, self._site
        variables, node_index = from_entries(record.inheritance.environment), node_names(job).index(site.name)
        _, output, error = map(decode, batch_streams(job))
        logs = {STDOUT: output} if error == output else {STDOUT: output, STDERR: error}
        return Plan(
            cluster_directory=str(site.layout.root.absolute()),
            job_id=job.id,
            attempt=job.attempt,
            node=site.name,
            node_index=node_index,
            top=record.run.folder,
            snapshot=request.snapshot,
            is_sweep=request.HasField("sweep"),
            submit_directory=decode(record.ordered.request.directory),
            setup=decode(b"\n".join(request.setup)),
            home=record.account.home,
            scratch=record.scratch,
            in_container=containers.names_container(request),
            remaps_root=request.container_remap_root,
            wants_checkpoints=bool(job.checkpoint_directory) and not variables.get(CHECKPOINT_VARIABLE),
            logs={} if node_index else logs,
            worker_logs=str(site.records.worker_logs(record.key)),
            variables=variables,
        )


def adapt(launch: Launch, key: StepKey, record: JobRecord, venue: Venue, records: Records) -> None:
    runs.adapt(launch, key, record, venue, runs.Host(sys.executable, str(records.worker_logs(record.key))))


async def remove_run(record: JobRecord, records: Records, keepers: Keepers) -> None:
    """A folder whose results were not stored is left for its owner."""
    if record.run and _stored_mark(record, records).exists():
        await remove_as_user(record, record.run.folder, keepers)


async def remove_caches(node: Path, keepers: Keepers) -> None:
    """Of a node whose agent has stopped."""
    if not (users := _users(node)).is_dir():
        return
    await keepers.ensure_current()
    for top in users.iterdir():
        user, owner = UserFolder(str(top)), top.stat()
        account = Account(top.name, owner.st_uid, owner.st_gid, [], home="/", shell="")
        for cache in (user.files, user.environments, user.uv_cache, user.pythons):
            with suppress(Unavailable):
                async with keepers.converse(keepers.current, RemoveTree(account, cache)) as link:
                    await link.receive()
    await keepers.end(keepers.names)


def _users(node: Path) -> Path:
    return node.absolute() / "runs"


def _stored_mark(record: JobRecord, records: Records) -> Path:
    return records.folder(record.key) / "stored"
