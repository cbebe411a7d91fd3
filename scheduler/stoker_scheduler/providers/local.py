"""Machines that are agents on the controller's own, each in a folder of its own and run by the usual commands."""

import asyncio
import os
import pwd
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import psutil

from stoker.daemons import ERROR_PREFIX, running_pid
from stoker.errors import StokerError
from stoker.files import write_durably
from stoker.layout import Layout
from stoker.pools import local_machines, local_pool_folder
from stoker.programs import run
from stoker.spelling import quoted
from stoker.text import legible
from stoker_protos.pools_pb2 import NodeSize, PoolSpec
from stoker_scheduler.providers.interface import Listing, Site

# Each is two processes and about 100 MB.
_MAX_NODES = 64
_POLL_SECONDS = 0.05
# The command is a program of its own, which this one may not import.
_STOKER = (sys.executable, "-P", "-m", "stoker_cli.admin")


class LocalProvider:
    def __init__(self, spec: PoolSpec, site: Site) -> None:
        if spec.options:
            raise StokerError(f"the local provider has no options, so {quoted(min(spec.options))} cannot be one")
        if spec.max_nodes > _MAX_NODES:
            raise StokerError(f"a local pool may have at most {_MAX_NODES} nodes")
        self._spec, self._site = spec, site
        self._folder = local_pool_folder(site.layout, spec.name)

    def check_files(self) -> None:
        """It has no options, and its set-up script is in the pool's record."""

    async def create(self, node: str, invitation: str) -> None:
        layout = Layout(self._folder / node)
        await self.delete(node)
        layout.root.mkdir(parents=True)
        if self._spec.setup_script:
            await self._set_up(layout.root, node)
        join = [*_STOKER, "agent", str(layout.root), "--join=-", "--join-only"]
        await run(join, "`stoker agent --join`", stdin=invitation.encode(), secret=invitation)
        await _start_agent(layout, node)

    async def delete(self, node: str) -> None:
        if (folder := self._folder / node).exists():
            await run([*_STOKER, "down", str(folder)], "`stoker down`")
            await asyncio.to_thread(shutil.rmtree, folder)

    async def list(self) -> Listing:
        folders = local_machines(self._site.layout, self._spec.name)
        return {folder.name: None for folder in folders if running_pid(Layout(folder).agent_pid(folder.name))}

    async def _set_up(self, folder: Path, node: str) -> None:
        script = self._spec.setup_script
        write_durably(path := folder / "setup", script if script.startswith(b"#!") else b"#!/bin/sh\n" + script, 0o700)
        variables = {**os.environ, "STOKER_POOL": self._spec.name, "STOKER_NODE": node}
        await run([str(path)], "the set-up script", env=variables, cwd=folder)


def take_as_own(spec: PoolSpec) -> NodeSize:
    """Its nodes run whom the controller's user can, as those of `stoker up` do. Returns what this machine has."""
    if os.geteuid():
        own = pwd.getpwuid(os.geteuid()).pw_name
        if spec.owner not in ("", own):
            raise StokerError(f"the controller has no root, so a local pool can run the jobs of {own} only")
        spec.owner = own
    spec.trusted = True
    return NodeSize(cpus=len(os.sched_getaffinity(0)), memory_mb=psutil.virtual_memory().total >> 20)


async def _start_agent(layout: Layout, node: str) -> None:
    """Returns once it holds its pid file, by which `stoker down` finds it."""
    command, log = [sys.executable, "-P", "-m", "stoker_agent", "run", str(layout.root), node], layout.agent_log(node)
    with open(log, "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as output:
        agent = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, cwd="/", start_new_session=True
        )
    threading.Thread(target=agent.wait, daemon=True).start()
    try:
        while not running_pid(layout.agent_pid(node)):
            if agent.returncode is not None:
                last_words = legible(log.read_bytes()[-2000:].strip().rpartition(b"\n")[2])
                raise StokerError(f"its agent stopped: {last_words.removeprefix(ERROR_PREFIX)}")
            await asyncio.sleep(_POLL_SECONDS)
    except asyncio.CancelledError:
        agent.kill()
        raise
