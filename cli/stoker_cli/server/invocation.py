"""The `Invocation` whose caller is a launcher."""

import asyncio
import errno
import os
import sys
from collections.abc import Iterable, Mapping, Sequence

from stoker.client import Cluster, patience_of
from stoker.errors import StokerError
from stoker.layout import Layout
from stoker.text import encode
from stoker_cli.invocation import Caller, Invocation, OpenMode
from stoker_cli.server.link import Link
from stoker_cli.server.protocol import Kind, Message, pack_pieces
from stoker_protos.job_pb2 import Exit


class LauncherInvocation(Invocation):
    def __init__(self, caller: Caller, cluster: Cluster, link: Link, layout: Layout) -> None:
        super().__init__(caller, cluster.for_caller(patience_of(caller.environ), lambda: link.tell(Kind.UNREPEATABLE)))
        self._link, self._layout = link, layout
        self._turn_to_write = asyncio.Lock()
        # Small files, which came whole with the reply to OPEN.
        self._contents: dict[int, bytes] = {}

    async def write(self, pieces: Sequence[tuple[int, bytes]], resume_token: bytes | None = None) -> None:
        payload = [resume_token or b"", *pack_pieces(pieces)]
        await self._turn_to_write.acquire()
        writing = self._link.request(Kind.WRITE, -1 if resume_token is None else len(resume_token), payload=payload)
        # The turn lasts until the launcher has written, even if this call is cancelled.
        writing.add_done_callback(lambda _: self._turn_to_write.release())
        await asyncio.shield(writing)

    async def open(self, path: str, mode: OpenMode) -> int:
        reply = await self._request_about(path, Kind.OPEN, mode.value, [path])
        descriptor, is_whole = reply.first, reply.second
        if is_whole:
            self._contents[descriptor] = reply.payload
        return descriptor

    async def read(self, descriptor: int, offset: int, *, forget: bool = False) -> bytes:
        if descriptor in self._contents:
            return self._contents[descriptor][offset:]
        return (await self._link.request(Kind.READ, descriptor, offset, forget)).payload

    async def close(self, descriptor: int) -> None:
        if self._contents.pop(descriptor, None) is None:
            await self._link.request(Kind.CLOSE, descriptor)
        else:
            self._link.tell(Kind.CLOSE, descriptor)

    async def file_status(self, descriptor: int) -> tuple[int, float]:
        reply = await self._link.request(Kind.FILE_STATUS, descriptor)
        return reply.first, reply.second + reply.third / 1e9

    async def catch(self, signals: Iterable[int]) -> None:
        await self._link.request(Kind.CATCH, payload=[bytes(signals)])

    async def next_signal(self) -> int:
        return await self._link.signals.get()

    async def terminal_size(self) -> tuple[int, int]:
        reply = await self._link.request(Kind.TERMINAL_SIZE)
        return reply.first, reply.second

    async def set_raw(self, raw: bool) -> None:
        await self._link.request(Kind.SET_RAW, raw)

    async def spawn(self, arguments: Sequence[str], environ: Mapping[str, str], directory: str) -> None:
        strings = [directory, *arguments, *(f"{name}={value}" for name, value in environ.items())]
        await self._request_about(arguments[0], Kind.SPAWN, len(arguments), strings)

    async def signal_child(self, signal: int) -> None:
        await self._link.request(Kind.SIGNAL_CHILD, signal)

    async def wait_child(self) -> Exit:
        return await asyncio.shield(self._link.child_exit)

    async def take_snapshot(self, folder: str) -> tuple[str, list[str]]:
        """The child's answer lies beside this server's socket until the command ends, so a resumed one finds it."""
        answer = self._layout.user_run(os.geteuid()) / f"snapshot-{self.caller.request_id.hex()}"
        if command := asyncio.current_task():
            command.add_done_callback(lambda _: answer.unlink(missing_ok=True))
        # The caller's own Python settings are for their program.
        environ = {name: value for name, value in self.caller.environ.items() if not name.startswith("PYTHON")}
        program = [sys.executable, "-s", "-P", "-X", "utf8", "-m", "stoker_cli.snapshotting"]
        try:
            await self.spawn([*program, str(self._layout.root), folder, str(answer)], environ, "")
        except FileNotFoundError:
            raise StokerError(
                "a snapshot cannot be taken in a container; name one that exists: --snapshot=ID"
            ) from None
        if await self.wait_child() != Exit() or not answer.exists():
            raise StokerError("the snapshot was cut off; submit again, and it goes on from there")
        digest, *remarks = answer.read_text("utf-8").split("\n")
        if not digest:
            raise StokerError(*remarks)
        return digest, remarks

    async def _request_about(self, path: str, kind: Kind, number: int, strings: Sequence[str]) -> Message:
        """A request that carries C strings, and whose failure names `path`."""
        if any("\0" in string for string in strings):
            raise OSError(errno.EINVAL, "a name cannot hold a zero byte", path)
        try:
            return await self._link.request(kind, number, payload=[encode("\0".join([*strings, ""]))])
        except OSError as error:
            raise OSError(error.errno, error.strerror, path) from None
