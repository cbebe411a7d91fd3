"""Taking launchers' calls, until none has come for a while."""

import asyncio
import logging
import os
import socket
import time
from contextlib import suppress
from pathlib import Path

from stoker.client import Cluster
from stoker.layout import Layout
from stoker_cli.commands import Command
from stoker_cli.invocation import Invocation
from stoker_cli.server.invocation import LauncherInvocation
from stoker_cli.server.link import Link
from stoker_cli.server.protocol import Message, read_hello

IDLE_SECONDS = 1800
_CHECK_SECONDS = 2

log = logging.getLogger(__name__)


async def serve(
    layout: Layout, listener: socket.socket, path: Path, command: Command, idle_seconds: float = IDLE_SECONDS
) -> None:
    """Run `command` for each launcher. A launcher that connects just as this ends finds its way to the next server."""
    async with Cluster.at(layout) as cluster:
        calls = _Calls(layout, cluster, command)
        bound = path.stat()
        server = await asyncio.get_running_loop().create_unix_server(
            lambda: Link(calls.start), sock=listener, backlog=socket.SOMAXCONN
        )
        while calls.running or (calls.idle_seconds() < idle_seconds and _is_current(layout, bound)):
            await asyncio.sleep(min(_CHECK_SECONDS, idle_seconds))
        calls.are_welcome = False
        with suppress(OSError):
            if os.path.samestat(path.stat(), bound):
                path.unlink()
        server.close()


def _is_current(layout: Layout, bound: os.stat_result) -> bool:
    """Whether new launchers would come here. They do not after an upgrade, or once the cluster has been removed."""
    try:
        return os.path.samestat(layout.command_socket(os.geteuid()).stat(), bound)
    except OSError:
        return False


class _Calls:
    def __init__(self, layout: Layout, cluster: Cluster, command: Command) -> None:
        self._layout = layout
        self._cluster = cluster
        self._command = command
        self._last_ended_at = time.monotonic()
        self.running: set[asyncio.Task[None]] = set()
        self.are_welcome = True

    def idle_seconds(self) -> float:
        return time.monotonic() - self._last_ended_at

    def start(self, link: Link, hello: Message) -> asyncio.Task[None] | None:
        if not self.are_welcome:
            link.hang_up()
            return None
        call = LauncherInvocation(read_hello(hello), self._cluster, link, self._layout)
        task = asyncio.create_task(self._run(call, link))
        self.running.add(task)
        task.add_done_callback(self._on_ended)
        return task

    async def _run(self, call: Invocation, link: Link) -> None:
        try:
            link.exit(await self._command(call))
        except Exception as error:
            log.exception("%s failed", call.caller.command)
            link.fail(f"this is a fault in Stoker ({error!r}); see the log in the cluster's run/users/{os.geteuid()}")
        finally:
            # A launcher is never left waiting, even by a cancellation that it did not cause.
            link.fail("the command was cut short")

    def _on_ended(self, task: asyncio.Task[None]) -> None:
        self.running.remove(task)
        self._last_ended_at = time.monotonic()
