"""The agent's side of the keepers: starting one, finding those that are left, and talking to them.

A keeper is known by its socket's name, which begins with its protocol and release. After an
upgrade the old keeper goes on with its jobs beside a new one, and is dismissed when it has none.
One of an earlier protocol is *outdated*: it is sent no launch, and its jobs' new steps go to the new one.
"""

import asyncio
import os
import secrets
import subprocess
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path

import stoker_agent
from stoker import __version__
from stoker.errors import StokerError, Unavailable
from stoker.sockets import connect_to, listen_at
from stoker_agent.keeper import protocol
from stoker_agent.keeper.protocol import Control, Forget, Holdings, Launch, Message, Outcome, Quit, Status, Stop

_BUILD_PREFIX = f"{protocol.VERSION}-{__version__}-"
_STILLBORN = "the keeper ended as soon as it began; the agent's log says why"
_BUFFER_BYTES = 2 << 20
_LINGER_SECONDS = 0.05
# What the interpreter and the clock may need. A job never sees the keeper's variables.
INTERPRETER_VARIABLES = ("LD_LIBRARY_PATH", "PYTHONHOME", "TZ")


class Link:
    """One connection to a keeper."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer
        self._held_back: list[bytes] = []

    @classmethod
    async def open(cls, path: Path, first: Message) -> "Link":
        link = cls(*await asyncio.open_unix_connection(sock=connect_to(path), limit=_BUFFER_BYTES))
        link.send(first)
        return link

    def send(self, message: Message, payload: bytes = b"") -> None:
        """A keeper that has gone is noticed by `receive`."""
        self._write(protocol.frame(message, payload))

    def send_later(self, message: Message) -> None:
        """With the next message, or before long. Waking the keeper costs more than most of what it is told."""
        if not self._held_back:
            asyncio.get_running_loop().call_later(_LINGER_SECONDS, self._write)
        self._held_back.append(protocol.frame(message))

    def _write(self, *frames: bytes) -> None:
        data, self._held_back = b"".join((*self._held_back, *frames)), []
        if data and not self._writer.is_closing():
            self._writer.write(data)

    async def flush(self) -> None:
        with suppress(ConnectionError):
            await self._writer.drain()

    async def receive(self) -> tuple[Message | None, bytes]:
        """None at the end."""
        try:
            text_length, payload_length = protocol.LENGTHS.unpack(await self._reader.readexactly(protocol.LENGTHS.size))
            text = await self._reader.readexactly(text_length)
            return protocol.from_json(text), await self._reader.readexactly(payload_length)
        except (asyncio.IncompleteReadError, ConnectionError):
            return None, b""

    async def ended(self) -> None:
        with suppress(ConnectionError):
            await self._reader.read()

    def finish_sending(self) -> None:
        with suppress(OSError):
            self._writer.write_eof()

    def close(self) -> None:
        self._writer.close()


class Keepers:
    def __init__(self, node_folder: Path, on_start: Callable[[int], None] = lambda pid: None) -> None:
        self.current = ""
        self._on_start = on_start
        self._folder = node_folder / "keepers"
        self._folder.mkdir(mode=0o700, exist_ok=True)
        self._links: dict[str, Link] = {}
        self._children: dict[str, subprocess.Popen[bytes]] = {}
        self._dismissed: set[str] = set()
        self._unheard: set[str] = set()
        self._runs: dict[tuple[str, str], asyncio.Future[Outcome]] = {}
        # All that each outdated keeper holds, by key, since a repeated launch cannot ask it.
        self._legacies: dict[str, dict[str, Status]] = {}

    @property
    def outdated(self) -> frozenset[str]:
        return frozenset(self._legacies)

    @property
    def names(self) -> list[str]:
        return [name for name in self._links if name not in self._dismissed]

    async def find(self) -> dict[str, list[Status]]:
        """Take over the keepers that are running, and return what each holds."""
        holdings = {}
        for path in sorted(self._folder.glob("[0-9]*-*")):
            try:
                holdings[path.name] = await self._take_over(path.name)
            except (ConnectionRefusedError, FileNotFoundError, Unavailable):
                path.unlink(missing_ok=True)
        return holdings

    async def ensure_current(self) -> None:
        self.current = next((name for name in self.names if name.startswith(_BUILD_PREFIX)), "")
        if not self.current:
            name = self._start()
            await self._take_over(name)
            self.current = name

    async def replace_current(self) -> None:
        """Its successor is not waited for, or the jobs that came meanwhile would go to the lost one. Follow it next."""
        name = self._start()
        self._links[name] = await Link.open(self._folder / name, Control())
        self._unheard.add(name)
        self.current = name

    async def follow(self, name: str, on_status: Callable[[Status], None]) -> bool:
        """Pass on what a keeper says until it ends. Returns whether it was lost, and not dismissed."""
        if name in self._unheard:
            await self._hear_first(name)
        while isinstance(status := (await self._links[name].receive())[0], Status):
            if name in self._legacies:
                self._legacies[name][status.key] = status
            if status.outcome and (run := self._runs.get((name, status.key))) and not run.done():
                run.set_result(status.outcome)
            on_status(status)
        await self._bury(name)
        return name not in self._dismissed

    def fail_runs(self, lost: str) -> None:
        for (name, _), run in self._runs.items():
            if name == lost and not run.done():
                run.set_exception(Unavailable("its keeper was lost"))

    def tell(self, name: str, message: Message) -> None:
        if (legacy := self._legacies.get(name)) is not None and isinstance(message, Stop | Forget):
            if message.key not in legacy:
                # `run` has taken it elsewhere.
                name = self.current
            elif isinstance(message, Forget) and legacy[message.key].outcome:
                del legacy[message.key]
        if link := self._links.get(name):
            (link.send_later if isinstance(message, Forget) else link.send)(message)

    def dismiss(self, name: str) -> None:
        """Have it kill whatever it still runs, and exit."""
        self._dismissed.add(name)
        self.tell(name, Quit())

    async def end(self, names: list[str]) -> None:
        """Dismiss keepers that nobody follows, and wait until they have gone."""
        for name in names:
            self.dismiss(name)
            await self._links[name].ended()
            await self._bury(name)

    async def run(self, preferred: str, launch: Launch) -> Outcome:
        """Run something to its end, or learn how it ended if an earlier agent started it."""
        name = preferred if preferred in self._links else self.current
        held = self._legacies.get(name, {}).get(launch.key)
        if held and held.outcome:
            return held.outcome
        if name in self._legacies and not held:
            name = self.current
        self._runs[name, launch.key] = asyncio.get_running_loop().create_future()
        try:
            if not held:
                self.tell(name, launch)
            return await self._runs[name, launch.key]
        finally:
            del self._runs[name, launch.key]

    @asynccontextmanager
    async def converse(self, name: str, first: Message) -> AsyncIterator[Link]:
        """A connection of its own, for an attachment or an errand."""
        try:
            link = await Link.open(self._folder / name, first)
        except OSError as error:
            raise Unavailable(f"the node's keeper cannot be reached: {error.strerror}") from None
        with closing(link):
            yield link

    async def _bury(self, name: str) -> None:
        self._links.pop(name).close()
        (self._folder / name).unlink(missing_ok=True)
        if child := self._children.pop(name, None):
            await asyncio.to_thread(child.wait)

    async def _take_over(self, name: str) -> list[Status]:
        version = int(name.partition("-")[0])
        if version > protocol.VERSION:
            connect_to(self._folder / name).close()
            raise StokerError(f"keeper {name} is of a later release than this agent: go back to that until it is idle")
        link = await Link.open(self._folder / name, Control())
        holdings, _ = await link.receive()
        if not isinstance(holdings, Holdings):
            link.close()
            raise Unavailable(_STILLBORN)
        self._links[name] = link
        if version < protocol.VERSION:
            self._legacies[name] = {status.key: status for status in holdings.steps}
        return holdings.steps

    async def _hear_first(self, name: str) -> None:
        """One that was killed is only lost, but one that cannot start would fail every job."""
        self._unheard.remove(name)
        holdings, _ = await self._links[name].receive()
        if holdings is None and await asyncio.to_thread(self._children[name].wait) > 0:
            raise Unavailable(_STILLBORN)

    def _start(self) -> str:
        name = _BUILD_PREFIX + secrets.token_hex(4)
        environment = {variable: os.environ[variable] for variable in INTERPRETER_VARIABLES if variable in os.environ}
        with listen_at(self._folder / name, 0o600) as listener:
            arguments = [str(listener.fileno()), str(self._folder / name)]
            self._children[name] = subprocess.Popen(
                [sys.executable, "-P", "-S", "-X", "utf8", "-m", "stoker_agent.keeper", *arguments],
                env=environment | {"PYTHONPATH": str(Path(stoker_agent.__file__).parents[1])},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[listener.fileno()],
                start_new_session=True,
            )
        self._on_start(self._children[name].pid)
        return name
