"""The agent from start to stop, and the removal of all that a stopped one has left."""

import asyncio
import gc
import logging
import signal
from contextlib import AsyncExitStack
from pathlib import Path

import uvloop

from stoker.errors import StokerError
from stoker.layout import Layout
from stoker.memory import reuse_large_buffers
from stoker.trust.node import NodeIdentity
from stoker_agent import spot_notices
from stoker_agent.accounts import Accounts
from stoker_agent.agent import Agent
from stoker_agent.cgroups import Cgroups
from stoker_agent.containers.job import remove_layers
from stoker_agent.core.state import Node
from stoker_agent.door import open_door
from stoker_agent.enrolment import keep_enrolled
from stoker_agent.hooks.scratch import remove_scratch, scratch_root
from stoker_agent.images.folders import remove_images
from stoker_agent.inventory import Machine
from stoker_agent.keepers import Keepers
from stoker_agent.records import Records
from stoker_agent.retention import Retention
from stoker_agent.runs.hook import remove_caches, remove_run
from stoker_agent.service import is_loopback, serve_tasks
from stoker_agent.site import Site
from stoker_agent.uplink import Uplink
from stoker_agent.volumes.hook import flush_abandoned

# For processes to die of KILL. One that is stuck in a driver or a file system may never.
_DISMANTLE_SECONDS = 30

log = logging.getLogger(__name__)


class _Stopped(Exception):
    """Ends every task of the agent."""


def run(layout: Layout, name: str, listen: str = "127.0.0.1") -> bool:
    """Serve until SIGTERM or SIGINT, or return True to be started again. Jobs go on without the agent."""
    reuse_large_buffers()
    gc.freeze()
    try:
        return uvloop.run(_serve(layout, name, listen))
    except ExceptionGroup as failures:
        # Not `except*`: before Python 3.11.4, what is raised there comes out in a group again.
        if all(isinstance(failure, StokerError) for failure in failures.exceptions):
            raise failures.exceptions[0] from None
        raise


def dismantle(layout: Layout, name: str) -> None:
    """End the node's keepers and all that they run, and remove its jobs' files, its images and its cgroups."""
    if layout.node(name).is_dir():
        asyncio.run(_dismantle(layout.node(name)))


async def _serve(layout: Layout, name: str, listen: str) -> bool:
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    identity, folder = NodeIdentity.load(layout.node_identity(name)), layout.node(name)
    machine, cgroups = Machine(), Cgroups.of_node(folder)
    keepers = Keepers(folder, on_start=cgroups.adopt_keeper)
    holdings = await keepers.find()
    inventory, _ = await asyncio.gather(asyncio.to_thread(machine.inventory), keepers.ensure_current())
    site = Site(layout, name, machine, inventory, Records(folder), cgroups, keepers)
    # Nodes on the loopback address are all on this machine.
    node = Node(name, keepers.current, scratch_root(), scratch_salt=name if is_loopback(listen) else "")
    node.outdated_keepers = keepers.outdated
    refusal, is_superseded = None, False
    try:
        async with asyncio.TaskGroup() as tasks:
            agent = Agent(site, node, Accounts(identity.scope), tasks)
            agent.start(holdings)
            retention = Retention(agent)
            tasks.create_task(retention.keep_measuring())
            tasks.create_task(retention.keep_to_budget())
            tasks.create_task(spot_notices.keep_asking(layout, name, agent.outbox))
            try:
                async with AsyncExitStack() as services:
                    address = await services.enter_async_context(serve_tasks(agent, identity, retention, listen))
                    uplink = Uplink(agent, identity, address)
                    await services.enter_async_context(open_door(layout, identity, lambda: uplink.revocation))
                    tasks.create_task(uplink.stay_connected())
                    tasks.create_task(uplink.keep_inventory_fresh())
                    log.info("node %s serves its tasks at %s, with keeper %s", name, address, keepers.current)
                    is_superseded = await keep_enrolled(agent, identity, until=stop)
            except StokerError as error:
                refusal = error
            raise _Stopped
    except* _Stopped:
        pass
    # Not after any other failure: a node that is half recovered would take a busy keeper for an idle one.
    await _leave(site, node)
    if refusal:
        raise refusal
    return is_superseded and not stop.is_set()


async def _leave(site: Site, node: Node) -> None:
    """An idle node leaves neither a keeper nor a cgroup behind."""
    await site.keepers.end([keeper for keeper in site.keepers.names if not node.needs_keeper(keeper)])
    site.cgroups.remove_if_unused()


async def _dismantle(folder: Path) -> None:
    keepers, records, cgroups = Keepers(folder), Records(folder), Cgroups.of_node(folder)
    await keepers.find()
    try:
        async with asyncio.timeout(_DISMANTLE_SECONDS):
            await keepers.end(keepers.names)
            await cgroups.remove_all()
    except TimeoutError:
        raise StokerError(f"a job's process on {folder.name} will not die: try again once it has") from None
    # Only now is it certain that no job still writes to its scratch folder.
    if jobs := records.load():
        await keepers.ensure_current()
        for record in jobs:
            await flush_abandoned(record, records)
            await remove_scratch(record, keepers)
            await remove_layers(record, records, keepers)
            await remove_run(record, records, keepers)
        await keepers.end(keepers.names)
    records.remove_all()
    await remove_images(folder, keepers)
    await remove_caches(folder, keepers)
