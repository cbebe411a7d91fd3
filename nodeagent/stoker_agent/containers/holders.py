"""The holders that the keepers run. What one has printed stays in its spool, so every later agent can read it."""

import asyncio
import os
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import stoker_agent
from stoker.errors import StokerError
from stoker.text import decode
from stoker_agent.core.environment import SYSTEM_PATH
from stoker_agent.core.state import JobKey
from stoker_agent.keeper.protocol import Account, Attach, EventKind, Forget, Launch, Output, Status, Stop, Task
from stoker_agent.keeper.task import ERROR_PREFIX
from stoker_agent.keepers import INTERPRETER_VARIABLES, Keepers

_ROLE = "sandbox"


@dataclass(frozen=True)
class Held:
    pid: int
    # In the order that the holder gave them.
    namespaces: list[str]


@dataclass
class _Holder:
    keeper: str
    # The keeper has confirmed it.
    known: asyncio.Event = field(default_factory=asyncio.Event)
    ended: asyncio.Event = field(default_factory=asyncio.Event)
    held: Held | None = None
    # Its last words are awaited, so the keeper must not forget it yet.
    listeners: int = 0


def holder_key(job: JobKey, layer: str = "", view: str = "") -> str:
    """With parts left out, the beginning of every key that has the others."""
    return f"{job}.{_ROLE}." + (layer and f"{layer}.{view}")


class Holders:
    def __init__(self, keepers: Keepers) -> None:
        self._keepers = keepers
        self._holders: dict[str, _Holder] = {}

    def has(self, prefix: str) -> bool:
        return bool(self._named(prefix))

    async def find(self, prefix: str) -> Held | None:
        """Any that is alive, once it is ready."""
        for key in self._named(prefix):
            with suppress(StokerError):
                if key in self._holders:
                    return await self._await_ready(key)
        return None

    async def start(self, key: str, keeper: str, account: Account, plan: str, namespaces: list[str]) -> Held:
        variables = {name: os.environ[name] for name in INTERPRETER_VARIABLES if name in os.environ}
        variables |= {"PATH": SYSTEM_PATH, "PYTHONPATH": str(Path(stoker_agent.__file__).parents[1])}
        task = Task(0, [sys.executable, "-P", "-S", "-X", "utf8", "-m", "stoker_agent.holder", plan], variables)
        await self.end(key)
        self._holders[key] = _Holder(keeper)
        self._keepers.tell(keeper, Launch(key, account, [task], "/", streamed=True, namespaces=namespaces))
        return await self._await_ready(key)

    async def end(self, prefix: str) -> None:
        doomed = {key: self._holders[key] for key in self._named(prefix)}
        for key, holder in doomed.items():
            holder.held = None
            self._keepers.tell(holder.keeper, Stop(key, at_once=True))
        for holder in doomed.values():
            await holder.ended.wait()

    def on_status(self, keeper: str, status: Status) -> None:
        if status.key.split(".")[2:3] != [_ROLE]:
            return
        holder = self._holders.setdefault(status.key, _Holder(keeper))
        holder.known.set()
        if status.outcome:
            self._bury(status.key)

    def on_keeper_lost(self, keeper: str) -> None:
        for key in [key for key, holder in self._holders.items() if holder.keeper == keeper]:
            self._bury(key)

    def _named(self, prefix: str) -> list[str]:
        return [key for key in self._holders if key.startswith(prefix)]

    def _bury(self, key: str) -> None:
        holder = self._holders.pop(key)
        holder.known.set()
        holder.ended.set()
        self._forget_if_done(key, holder)

    def _forget_if_done(self, key: str, holder: _Holder) -> None:
        if holder.ended.is_set() and not holder.listeners:
            self._keepers.tell(holder.keeper, Forget(key))

    async def _await_ready(self, key: str) -> Held:
        holder = self._holders[key]
        if not holder.held:
            holder.listeners += 1
            try:
                await holder.known.wait()
                holder.held = await self._listen(key, holder)
            finally:
                holder.listeners -= 1
                self._forget_if_done(key, holder)
        return holder.held

    async def _listen(self, key: str, holder: _Holder) -> Held:
        said = {EventKind.STDOUT: b"", EventKind.STDERR: b""}
        async with self._keepers.converse(holder.keeper, Attach(key, 0, observe=False)) as link:
            output, payload = await link.receive()
            while isinstance(output, Output):
                for _, kind, size in output.events:
                    if kind in said:
                        said[EventKind(kind)] += payload[:size]
                        payload = payload[size:]
                if output.finished:
                    break
                if (words := said[EventKind.STDOUT].split()) and all(map(bytes.isdigit, words)):
                    pid, *descriptors = map(int, words)
                    return Held(pid, [f"/proc/{pid}/fd/{descriptor}" for descriptor in descriptors])
                output, payload = await link.receive()
        last_line = decode(said[EventKind.STDERR]).strip().rpartition("\n")[2]
        raise StokerError(last_line.removeprefix(ERROR_PREFIX) or "the process that held its sandbox was killed")
