"""Starting a one-machine cluster's daemons side by side, and waiting until they are ready."""

import asyncio
import os
import random
import shutil
import socket
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from stoker import hostlist
from stoker.client import Cluster
from stoker.client.patience import patience_of
from stoker.config.model import Config
from stoker.config.ports import has_chosen_ports, keep_ports, load_config
from stoker.daemons import ERROR_PREFIX, running_pid
from stoker.errors import StokerError, Unavailable, Untrusted
from stoker.layout import Layout
from stoker.text import decode
from stoker.trust.authority import Authority
from stoker.trust.node import NodeIdentity
from stoker.trust.scope import Scope
from stoker_cli.admin.folders import local_nodes, user_name
from stoker_cli.admin.processes import agent_command, controller_command, running_agents, stop
from stoker_protos.controller_pb2 import ClusterView

_READY_SECONDS = 60
_POLL_SECONDS = 0.02
_FIRST_PORT = 10_000
_EPHEMERAL_PORTS = Path("/proc/sys/net/ipv4/ip_local_port_range")


@dataclass(frozen=True)
class Daemon:
    title: str
    process: subprocess.Popen[bytes]
    log: Path
    # Empty for the controller.
    node: str = ""

    def check_alive(self) -> None:
        if self.process.poll() is not None:
            last_words = decode(self.log.read_bytes()[-2000:]).strip().rpartition("\n")[2].removeprefix(ERROR_PREFIX)
            raise StokerError(f"{self.title} did not start: {last_words} (see {self.log})")


def start_missing(layout: Layout, nodes: Sequence[str]) -> tuple[list[Daemon], ClusterView]:
    """Returns the daemons that were not running, and the ready cluster. If one fails, those are stopped again."""
    started: list[Daemon] = []
    began_at = time.time()
    try:
        _forget_expired(layout)
        agents = running_agents(layout)
        if not running_pid(layout.controller_pid):
            if not agents:
                _settle_ports(layout)
            started.append(Daemon("the controller", *_spawn(controller_command(layout), layout.controller_log)))
        layout.run.mkdir(exist_ok=True)
        for node in nodes:
            if node not in agents:
                started.append(_start_agent(layout, node))
        return started, asyncio.run(_await_ready(layout, nodes, started, began_at))
    except BaseException:
        stop(daemon.process.pid for daemon in started if daemon.process.poll() is None)
        raise


def _forget_expired(layout: Layout) -> None:
    """A laptop may be off for longer than a certificate lasts. Its node then joins again, and its jobs go on."""
    for node in local_nodes(layout):
        if NodeIdentity.load(layout.node_identity(node)).has_expired():
            stop(filter(None, [running_pid(layout.agent_pid(node))]))
            shutil.rmtree(layout.node_identity(node))


def _settle_ports(layout: Layout) -> None:
    """Keep the cluster's ports unless another program has taken them while it was down."""
    controller = load_config(layout).controller
    is_new = not has_chosen_ports(layout) and not layout.controller.exists()
    if is_new or not (_is_free(controller.port) and _is_free(controller.node_port)):
        keep_ports(layout, *_free_ports())
        controller = load_config(layout).controller
    for node in local_nodes(layout):
        identity = NodeIdentity.load(layout.node_identity(node))
        if identity.controller_address != controller.address or not identity.nodes_address.endswith(
            f":{controller.node_port}"
        ):
            # A node learns the controller's address by joining.
            shutil.rmtree(layout.node_identity(node))


def _free_ports() -> tuple[int, int]:
    """Outside the ephemeral range if possible: any outgoing connection could take one of those during a restart."""
    low, high = map(int, _EPHEMERAL_PORTS.read_text().split()) if _EPHEMERAL_PORTS.exists() else (32768, 60999)
    candidates = [port for port in range(_FIRST_PORT, 65536) if not low <= port <= high]
    if len(candidates) < 100:
        candidates = list(range(_FIRST_PORT, 65536))
    ports = [port for port in random.sample(candidates, 100) if _is_free(port)]
    if len(ports) < 2:
        raise StokerError("cannot listen on any port of 127.0.0.1: is the loopback interface up?")
    return ports[0], ports[1]


def _is_free(port: int) -> bool:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", port))
        except OSError:
            return False
    return True


def _start_agent(layout: Layout, node: str) -> Daemon:
    token = "" if NodeIdentity.exists(layout.node_identity(node)) else _invitation(layout, load_config(layout), node)
    command = agent_command("run", layout.root, node, *(["--join-from-stdin"] if token else []))
    return Daemon(f"the agent of {node}", *_spawn(command, layout.agent_log(node), token), node)


def _invitation(layout: Layout, config: Config, node: str) -> str:
    owner = "" if os.geteuid() == 0 else user_name(os.geteuid())
    return Authority.open(layout.controller).invite(config.controller.address, Scope(node, owner, trusted=True))


def _spawn(command: list[str], log: Path, secret: str = "") -> tuple[subprocess.Popen[bytes], Path]:
    """The secret goes to its stdin, since every user can read a command line."""
    with open(log, "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as output:
        process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=output, stderr=output, cwd="/", start_new_session=True
        )
    assert process.stdin
    with suppress(BrokenPipeError), process.stdin:
        process.stdin.write(secret.encode())
    return process, log


async def _await_ready(layout: Layout, nodes: Sequence[str], started: list[Daemon], began_at: float) -> ClusterView:
    deadline = time.monotonic() + max(_READY_SECONDS, patience_of(os.environ)) + len(started)
    restarted = {daemon.node for daemon in started}
    async with Cluster.at(layout, patience=0) as cluster:
        while True:
            for daemon in started:
                daemon.check_alive()
            try:
                view = await cluster.describe_cluster()
            # The door of a revoked node goes on vouching until its agent has been told.
            except (Unavailable, Untrusted):
                absent = "the controller"
            else:
                # The controller goes on believing in a node for a while after its connection is lost.
                connected = {
                    node.name
                    for node in view.nodes
                    if node.responding
                    and node.connected_at >= (began_at if node.name in restarted else view.started_at)
                }
                revoked = {node.name for node in view.nodes if node.connected_at and not node.address}
                if (connected | revoked).issuperset(nodes):
                    return view
                absent = hostlist.fold(node for node in nodes if node not in connected)
            if time.monotonic() > deadline:
                raise StokerError(f"gave up waiting for {absent}: see the logs in {layout.root}")
            await asyncio.sleep(_POLL_SECONDS)
