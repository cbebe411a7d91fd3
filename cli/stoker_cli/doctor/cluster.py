"""What the controller says of itself, and of this machine's nodes."""

import asyncio
import os
from collections.abc import Iterator

from stoker import hostlist
from stoker.client import Cluster
from stoker.errors import StokerError, Unavailable
from stoker.findings import Finding, fault, limited, sound
from stoker.layout import Layout
from stoker.leadership import NOT_LEADING, Controller
from stoker.text import counted
from stoker_cli.admin.administering import admitter_without_agent
from stoker_cli.admin.processes import advice_on_outage
from stoker_cli.doctor.connection import local_nodes
from stoker_protos.controller_pb2 import ClusterView

_PATIENCE_SECONDS = 1
_MEND_DATABASE = "Bring PostgreSQL back, or the way to it: the controller's log has the error."


def exists(layout: Layout) -> bool:
    return any(map(os.path.exists, (layout.run, layout.controller_pid, layout.login)))


async def examine(layout: Layout, seconds: float) -> tuple[list[Finding], ClusterView | None]:
    if not exists(layout):
        fix = "Start one with `stoker up`, or join one with `stoker agent --join TOKEN`."
        return [limited("controller", f"no cluster is running in {layout.root}", fix)], None
    try:
        async with asyncio.timeout(seconds):
            async with Cluster.at(layout, _PATIENCE_SECONDS, admitter_without_agent(layout)) as cluster:
                try:
                    view, pair = await cluster.describe_cluster(), await cluster.controllers()
                except Unavailable as cause:
                    return [_absence(layout, cause, await cluster.controllers())], None
    except (Unavailable, TimeoutError):
        return [fault("controller", "it does not answer", advice_on_outage(layout))], None
    except StokerError as error:
        return [fault("controller", "it refuses this user or machine", str(error))], None
    detail = f"cluster {view.name}, Stoker {view.version}, {counted(len(view.nodes), 'node')}"
    detail = "; ".join([detail, *(str(each) for each in pair if each.is_well)])
    unwell = [_unready(each) for each in pair if not each.is_well]
    return [sound("controller", detail), *unwell, *_nodes(view, local_nodes(layout))], view


def _absence(layout: Layout, cause: Unavailable, pair: list[Controller]) -> Finding:
    if pair:
        fix = _MEND_DATABASE if any(each.lacks_database for each in pair) else "Start them, and see their logs."
        return fault("controller", f"none has answered: {' and '.join(map(str, pair))}", fix)
    if str(cause).startswith(NOT_LEADING):
        return fault("controller", str(cause), "See its log.")
    return fault("controller", "it does not answer", advice_on_outage(layout))


def _unready(standby: Controller) -> Finding:
    fix = _MEND_DATABASE if standby.lacks_database else "Start it, and see its log."
    return limited("controller", str(standby), f"{fix} Until then no controller can take over.")


def _nodes(view: ClusterView, local: list[str]) -> Iterator[Finding]:
    """What is wrong on another machine is no fault of this one."""
    for node in (node for node in view.nodes if node.name in local):
        if not node.responding:
            yield fault("nodes", f"{node.name} is not responding", "Start its agent, and see its log if it stops.")
        elif node.reason_user:
            fix = f"When that is done with, run `scontrol update nodename={node.name} state=resume`."
            yield limited("nodes", f"{node.name} was taken out of service: {node.reason}", fix)
        elif node.drain:
            yield fault("nodes", f"{node.name} takes no job: {node.reason}", "Mend that, and it returns by itself.")
    if silent := [node.name for node in view.nodes if not node.responding and node.name not in local]:
        yield limited("nodes", f"not responding: {hostlist.fold(silent)}", "Run `stoker doctor` there.")
