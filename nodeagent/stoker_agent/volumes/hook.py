"""The agent's part: it has volumes mounted when a sandbox needs them, and flushed when the last has gone."""

import asyncio
import logging
import os
import shutil
import sys
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from stoker.errors import StokerError, Unavailable
from stoker.text import decode, encode
from stoker_agent.accounts import own_account
from stoker_agent.core.environment import SYSTEM_PATH
from stoker_agent.core.launches import NULL_DEVICE
from stoker_agent.core.state import JobKey, JobRecord
from stoker_agent.hooks.confinement import volume_server_limits
from stoker_agent.hooks.hook import Hook, JobFault
from stoker_agent.keeper.protocol import Account, Forget, Launch, Mounts, Stop, Task
from stoker_agent.keepers import INTERPRETER_VARIABLES
from stoker_agent.records import Records
from stoker_agent.site import Site
from stoker_agent.volumes import planning
from stoker_agent.volumes.plan import Mounted, Plan, own_variables
from stoker_agent.volumes.session import Session, is_held, open_lock

_POLL_SECONDS = 0.02
# Beyond upload_timeout, which the flush keeps by itself, for putting the rest aside.
_FLUSH_MARGIN_SECONDS = 120

log = logging.getLogger(__name__)


class Volumes(Hook):
    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self._turns: defaultdict[JobKey, asyncio.Lock] = defaultdict(asyncio.Lock)
        # Also on disk, unless that is full.
        self._failures: dict[JobKey, str] = {}
        # Of what shells wrote after their job had gone, until one of them has been told.
        self._late_failures: dict[JobKey, str] = {}

    async def prepare(self, record: JobRecord, account: Account) -> None:
        """Nothing: the first step mounts them, and so has a log in which to say why it cannot."""

    async def release(self, record: JobRecord) -> None:
        if not record.job.volumes:
            return
        async with self._turns[record.key]:
            await self._unmount(record)
        with suppress(FileNotFoundError):
            self._failures.setdefault(record.key, decode(self._failure_file(record).read_bytes()))
        if failure := self._failures.get(record.key):
            raise JobFault(failure)

    async def discard(self, record: JobRecord) -> None:
        if record.job.volumes:
            await self.unmount(record)
            self._turns.pop(record.key, None)
            self._failures.pop(record.key, None)
            self._late_failures.pop(record.key, None)

    def take_late_failure(self, key: JobKey) -> str:
        return self._late_failures.pop(key, "")

    async def mount(self, record: JobRecord, account: Account) -> Mounts:
        binds = planning.binds(record, self._session(record))
        if not planning.needs_mounting(record):
            return Mounts(binds)
        async with self._turns[record.key]:
            try:
                return Mounts(binds, await self._mount(record, account))
            except OSError as error:
                raise StokerError(f"cannot mount the job's volumes on {self._site.name}: {error.strerror}") from None

    async def unmount(self, record: JobRecord) -> None:
        async with self._turns[record.key]:
            await self._unmount(record)

    async def _mount(self, record: JobRecord, account: Account) -> list[str]:
        session = self._session(record)
        plan = session.plan() or self._begin(record, account)
        outcome = session.outcome() or await self._await_outcome(record, plan)
        if not isinstance(outcome, Mounted):
            # The next step tries afresh.
            await self._unmount(record)
            raise StokerError(
                outcome or f"the process that mounts its volumes on {plan.node} failed; see the agent's log"
            )
        for mount in plan.mounts:
            if not _is_alive(session.lock) or (mount.point in outcome.servers and not _is_alive(mount.lock)):
                raise StokerError(f"the process that served {mount.title} on {plan.node} has died")
        return outcome.namespaces

    def _begin(self, record: JobRecord, account: Account) -> Plan:
        site, session = self._site, self._session(record)
        caches = site.layout.node(site.name) / "volumes"
        plan = planning.plan(record, account, session, caches, self._keeper(record), site.name)
        for folder in (caches, session.folder):
            folder.mkdir(mode=0o711, exist_ok=True)
        session.save_plan(plan)
        return plan

    async def _await_outcome(self, record: JobRecord, plan: Plan) -> Mounted | str | None:
        session = self._session(record)
        launch = self._launch(record, plan, "mount")
        launch.cgroup_entrances = self._confine(record)
        running = asyncio.create_task(self._run(plan.keeper, launch))
        try:
            while not running.done() and not session.outcome():
                await asyncio.wait([running], timeout=_POLL_SECONDS)
        finally:
            # Only the waiting ends: the keeper goes on holding it.
            running.cancel()
            await asyncio.wait([running])
        return session.outcome()

    async def _unmount(self, record: JobRecord) -> None:
        session = self._session(record)
        if not (plan := session.plan()):
            return
        was_mounted = isinstance(session.outcome(), Mounted)
        if not was_mounted:
            await self._stop_holding(record, plan)
        if plan.stores and (failure := await self._flush(record, plan)) and was_mounted:
            self._remember(record, failure)
        await self._stop_holding(record, plan)
        await self._site.cgroups.remove_volume_servers(record.key)
        for keeper in self._site.keepers.names:
            for role in ("mount", "flush"):
                self._site.keepers.tell(keeper, Forget(_key(record, plan, role)))
        shutil.rmtree(session.folder, ignore_errors=True)

    async def _flush(self, record: JobRecord, plan: Plan) -> str:
        session = self._session(record)
        if session.failures() is None:
            launch = self._launch(record, plan, "flush")
            launch.time_limit_seconds = plan.upload_timeout_seconds + _FLUSH_MARGIN_SECONDS
            with suppress(OSError):
                launch.cgroup_entrances = self._confine(record)
            await self._run(self._keeper(record), launch)
        if (failures := session.failures()) is None:
            unsure = (store for store in plan.stores if not store.read_only and os.path.exists(store.folder))
            failures = [store.cut_short(plan.node) for store in unsure]
        return "; ".join(failures)

    async def _stop_holding(self, record: JobRecord, plan: Plan) -> None:
        """The launch is only a way to wait for its end. A keeper that does not have it runs nothing."""
        launch = self._launch(record, plan, "mount")
        launch.refusal, launch.tasks[0].error = "not running", NULL_DEVICE
        for keeper in self._site.keepers.names:
            self._site.keepers.tell(keeper, Stop(launch.key, at_once=True))
        await self._run(plan.keeper, launch)

    async def _run(self, keeper: str, launch: Launch) -> None:
        """How it went is read from the session, which outlasts a keeper."""
        with suppress(Unavailable):
            await self._site.keepers.run(keeper, launch)

    def _remember(self, record: JobRecord, failure: str) -> None:
        # Until it has gone, the failure is the job's, and is told as that.
        if record.gone:
            log.error("job %s: %s", record.key, failure)
            self._late_failures[record.key] = failure
        self._failures[record.key] = failure
        with suppress(OSError):
            self._failure_file(record).write_bytes(encode(failure))

    def _launch(self, record: JobRecord, plan: Plan, role: str) -> Launch:
        variables = own_variables("PYTHONPATH", *INTERPRETER_VARIABLES) | {"PATH": SYSTEM_PATH}
        agent_log = str(self._site.layout.agent_log(self._site.name))
        task = Task(0, _command(role, self._session(record)), variables, NULL_DEVICE, NULL_DEVICE, agent_log)
        return Launch(_key(record, plan, role), own_account(), [task], directory="/")

    def _confine(self, record: JobRecord) -> list[str]:
        """Not the job's cgroup, since they outlive it; but a user's rclone.conf can run anything, so a cgroup."""
        return self._site.cgroups.make_volume_servers(record.key, volume_server_limits(self._site, record))

    def _keeper(self, record: JobRecord) -> str:
        """An old keeper is dismissed once its jobs have gone."""
        return self._site.keepers.current if record.gone else record.keeper

    def _session(self, record: JobRecord) -> Session:
        return _session_of(record, self._site.records)

    def _failure_file(self, record: JobRecord) -> Path:
        return self._site.records.folder(record.key) / "volumes-failure"


async def flush_abandoned(record: JobRecord, records: Records) -> None:
    """For a node that is being dismantled, and whose keepers have gone."""
    if (session := _session_of(record, records)).plan():
        await (await asyncio.create_subprocess_exec(*_command("flush", session), cwd="/")).wait()
        for failure in session.failures() or ():
            log.error("job %s: %s", record.key, failure)


def _session_of(record: JobRecord, records: Records) -> Session:
    return Session(records.folder(record.key) / "volumes")


def _command(role: str, session: Session) -> list[str]:
    return [sys.executable, "-P", "-X", "utf8", "-m", "stoker_agent.volumes", role, str(session.folder)]


def _key(record: JobRecord, plan: Plan, role: str) -> str:
    return f"{record.key}.{role}-{plan.token}"


def _is_alive(lock: str) -> bool:
    with open(open_lock(lock), "rb") as file:
        return is_held(file.fileno())
