"""Starting a run's workers, and hearing their answers."""

import json
import os
import subprocess
import sys
from collections.abc import AsyncGenerator
from contextlib import suppress
from pathlib import Path

from stoker.errors import Unavailable
from stoker.text import decode, encode, legible
from stoker_agent import children
from stoker_agent.core.launches import NULL_DEVICE
from stoker_agent.core.state import JobRecord
from stoker_agent.door.servers import as_user, own_code
from stoker_agent.hooks.hook import JobFault
from stoker_agent.keeper.protocol import Forget, Launch, Outcome, Stop, Task
from stoker_agent.runs.plan import Plan
from stoker_agent.site import Site
from stoker_protos.artifacts_pb2 import Tree
from stoker_protos.tasks_pb2 import LiveResults

_ROLES = ("fetch", "build", "watch", "store")
_ANSWER_BYTES, _CAUSE_CHARACTERS = 256 << 10, 1000


class Workers:
    """The keeper runs each role once for an attempt, however many agents ask for it."""

    def __init__(self, site: Site, record: JobRecord) -> None:
        self._site, self._record = site, record
        self._folder = site.records.folder(record.key)

    def launch(self, role: str, plan: Plan) -> Launch:
        # An earlier agent's worker may be using them.
        if not self._answer_file(role).exists():
            self._site.records.write_for_owner(self._record, self._plan_file(role), plan.dumps())
            os.chmod(self._site.records.write_for_owner(self._record, self._answer_file(role), b""), 0o600)
        return self._launch(role)

    def start(self, launch: Launch) -> None:
        self._site.keepers.tell(self._record.keeper, launch)

    async def answer(self, role: str, launch: Launch) -> dict[str, str]:
        """Raises `JobFault` with a worker's last words. It is the user's process, and may say anything."""
        try:
            outcome = await self._site.keepers.run(self._record.keeper, launch)
        except Unavailable as error:
            raise JobFault(str(error)) from None
        with open(self._answer_file(role), "rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - _ANSWER_BYTES))
            last_line = file.read(_ANSWER_BYTES).strip().rpartition(b"\n")[2]
        if outcome.exits == [[0, 0]]:
            with suppress(ValueError, AttributeError, RecursionError):
                return {name: decode(encode(value)) for name, value in json.loads(last_line).items()}
        raise JobFault(_cause(role, outcome, launch) or legible(last_line)[:_CAUSE_CHARACTERS])

    async def stop(self, *roles: str) -> None:
        """The launch is only a way to wait for the end. A keeper that does not have it runs nothing."""
        for role in filter(lambda role: self._answer_file(role).exists(), roles):
            launch = self._launch(role)
            launch.refusal, launch.tasks[0].output, launch.tasks[0].error = "not running", NULL_DEVICE, NULL_DEVICE
            for keeper in self._site.keepers.names:
                self._site.keepers.tell(keeper, Stop(launch.key, at_once=True))
            with suppress(Unavailable):
                await self._site.keepers.run(self._record.keeper, launch)

    def forget(self) -> None:
        for keeper in self._site.keepers.names:
            for role in _ROLES:
                self._site.keepers.tell(keeper, Forget(f"{self._record.key}.{role}"))

    async def list_results(self) -> AsyncGenerator[LiveResults.File, None]:
        """Not by the keeper, since it is of no use to a later agent."""
        account = self._record.account
        assert account
        command = as_user(account.name, account.uid, _command("list", self._plan_file("fetch")))
        async with children.running(
            command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env=own_code()
        ) as lister:
            with suppress(ValueError, TypeError, AttributeError, RecursionError):
                async for line in lister.output:
                    if not (fields := json.loads(line)):
                        return
                    yield _live_file(*fields)
        raise Unavailable(f"cannot list the output folder on {self._site.name}")

    @property
    def have_begun(self) -> bool:
        return self._answer_file("fetch").exists()

    def _launch(self, role: str) -> Launch:
        record, answer = self._record, str(self._answer_file(role))
        assert record.account
        task = Task(0, _command(role, self._plan_file(role)), own_code(), NULL_DEVICE, answer, answer)
        return Launch(f"{record.key}.{role}", record.account, [task], "/", umask=record.inheritance.umask & 0o077)

    def _plan_file(self, role: str) -> Path:
        return self._folder / f"{role}-plan"

    def _answer_file(self, role: str) -> Path:
        """The user's, in a folder that is not, so that nothing else can be put in its place."""
        return self._folder / f"{role}-answer"


def _command(role: str, plan: Path) -> list[str]:
    return [sys.executable, "-s", "-P", "-m", "stoker_agent.runs", role, str(plan)]


def _cause(role: str, outcome: Outcome, launch: Launch) -> str:
    """Where the worker could not say it."""
    if outcome.out_of_memory:
        return f"its {role} ran out of memory: ask for more with --mem"
    if outcome.timed_out:
        return f"that took longer than the cluster's upload_timeout, {launch.time_limit_seconds:.0f} s"
    [(_, signal)] = outcome.exits
    return f"its {role} was killed by signal {signal}" if signal else outcome.launch_error


def _live_file(name: str, location: str, size: int, modified_at: float, target: str) -> LiveResults.File:
    entry = Tree.Entry(path=encode(name), size=size, modified_at=modified_at)
    if target:
        entry.kind, entry.link_target, entry.size = Tree.Entry.LINK, encode(target), 0
    return LiveResults.File(entry=entry, location=encode(location))
