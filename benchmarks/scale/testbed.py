"""A real controller in a folder of its own, its users, and what its process has cost."""

import asyncio
import os
import socket
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import AsyncExitStack, contextmanager
from functools import partial
from pathlib import Path

from benchmarks.scale.agents import Fleet
from stoker.client import Cluster
from stoker.layout import Layout
from stoker.trust.authority import Authority
from stoker_protos.job_pb2 import User

_POLL_SECONDS = 0.01


class Testbed:
    def __init__(self, folder: Path, report: Callable[[dict[str, float]], None]) -> None:
        self.layout, self._report = Layout(folder), report
        self._authority = Authority.open(self.layout.controller)
        self._reserved = _reserve_port(), _reserve_port()
        self._port, self._node_port = (each.getsockname()[1] for each in self._reserved)
        self.layout.config.write_text(
            f"personal = false\n[controller]\nport = {self._port}\nnode_port = {self._node_port}\n"
        )
        self._clients = AsyncExitStack()
        # Over all of its restarts.
        self._peak_mb = 0.0

    def note(self, **figures: float) -> None:
        """They are told at once, and so outlast a failure later in the measure."""
        self._report({name: round(value, 2) for name, value in figures.items()})

    def start(self) -> None:
        with self.layout.controller_log.open("a") as log:
            self._process = subprocess.Popen([sys.executable, "-m", "stoker_scheduler", self.layout.root], stderr=log)

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()

    async def user(self, name: str) -> Cluster:
        """With a connection and a credential of their own, and already connected."""
        admit = partial(self._authority.admit, User(name=name), f"127.0.0.1:{self._port}")
        client = await self._clients.enter_async_context(Cluster.at(self.layout, patience=120, admit=admit))
        answer = asyncio.create_task(client.describe_cluster(brief=True))
        await self.until(answer.done)
        answer.result()
        return client

    async def fleet(self, nodes: int, *, steps_end_at_once: bool = False) -> Fleet:
        await self.user("admin")
        fleet = Fleet(self._authority, f"127.0.0.1:{self._node_port}", steps_end_at_once=steps_end_at_once)
        fleet.add(nodes)
        fleet.may_dial.set()
        await self.until(lambda: len(fleet.connected[1]) == nodes)
        return fleet

    async def until(self, holds: Callable[[], object]) -> None:
        while not holds():
            if self._process.poll() is not None:
                raise RuntimeError(f"the controller has ended: {self.layout.controller_log.read_text()[-1000:]}")
            await asyncio.sleep(_POLL_SECONDS)

    @property
    def cpu_seconds(self) -> float:
        """The controller's, in all its threads, with the kernel's work for it."""
        fields = Path(f"/proc/{self._process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def _process_peak_mb(self) -> float:
        status = Path(f"/proc/{self._process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) / 1024

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        began, cpu_before = time.perf_counter(), self.cpu_seconds
        yield
        seconds, cpu_seconds = time.perf_counter() - began, self.cpu_seconds - cpu_before
        self._peak_mb = max(self._peak_mb, self._process_peak_mb())
        self.note(**{f"{name}_s": seconds, f"{name}_cpu_s": cpu_seconds}, peak_mb=self._peak_mb)

    def note_spread(self, name: str, milliseconds: Sequence[float]) -> None:
        ordered = sorted(milliseconds)
        self.note(**{f"{name}_p{rank}_ms": ordered[len(ordered) * rank // 100] for rank in (50, 99)})


def _reserve_port() -> socket.socket:
    """While this is open the kernel gives the port to nobody, and the controller may still listen on it."""
    reservation = socket.socket()
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reservation.bind(("127.0.0.1", 0))
    return reservation


async def timed(work: Awaitable[object]) -> float:
    """In milliseconds."""
    began = time.perf_counter()
    await work
    return 1000 * (time.perf_counter() - began)


async def paced(count: int, per_second: float, probe: Callable[[], Awaitable[float]]) -> list[float]:
    """Each begins on time, whether or not the last has ended, so that a stall counts against all who meet it."""
    probes = []
    for _ in range(count):
        probes.append(asyncio.ensure_future(probe()))
        await asyncio.sleep(1 / per_second)
    return await asyncio.gather(*probes)
