"""Admins' calls. On the controller's machine they need no agent, since its owner holds the cluster's key."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import TypeVar

from stoker.client import Cluster
from stoker.client.connections import Admitter
from stoker.daemons import running_pid
from stoker.errors import Unavailable
from stoker.layout import Layout
from stoker.leadership import is_pair
from stoker.trust.authority import Authority
from stoker.trust.node import NodeIdentity
from stoker_cli.admin import folders
from stoker_protos.job_pb2 import User
from stoker_protos.trust_pb2 import Admission

Reply = TypeVar("Reply")


def administer(directory: Path | None, call: Callable[[Cluster], Awaitable[Reply]]) -> Reply:
    async def connect_and_call(layout: Layout) -> Reply:
        async with Cluster.at(layout, admit=partial(_admit_owner, layout) if _is_ours(layout) else None) as cluster:
            return await call(cluster)

    return asyncio.run(connect_and_call(folders.named_or_current(directory)))


def admitter_without_agent(layout: Layout) -> Admitter | None:
    """For a look at the cluster. Where a node has joined, the look goes by its agent, so as to try that too."""
    is_bare = os.path.exists(layout.controller) and _is_ours(layout) and not folders.local_nodes(layout)
    return partial(_admit_owner, layout) if is_bare else None


def _is_ours(layout: Layout) -> bool:
    """The controller runs here, or is about to."""
    if not any(map(os.path.exists, (layout.controller, layout.config))) or layout.root.stat().st_uid != os.geteuid():
        return False
    if running_pid(layout.controller_pid) or not (nodes := folders.local_nodes(layout)):
        return True
    has_moved = any(NodeIdentity.load(layout.node_identity(node)).epoch for node in nodes)
    return layout.controller.exists() and not has_moved


def _admit_owner(layout: Layout) -> Admission:
    address = layout.controller_address.read_text() if layout.controller_address.exists() else ""
    # Of two controllers the other may lead, and it has the same key.
    if not (address and (is_pair(address) or running_pid(layout.controller_pid))):
        raise Unavailable(f"the controller of {layout.root} is not running: start it, or name its folder with --dir")
    user = User(name=folders.user_name(os.geteuid()), uid=os.geteuid())
    return Authority.open(layout.controller).admit(user, address)
