"""`stoker agent`."""

import asyncio
import os
import socket
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from stoker import hostlist
from stoker.config.values import HOST
from stoker.daemons import running_pid
from stoker.errors import StokerError, Unavailable
from stoker.layout import Layout
from stoker.trust.node import NodeIdentity, invited_node
from stoker.trust.scope import check_node_name
from stoker_cli.admin import folders
from stoker_cli.admin.messages import note
from stoker_cli.admin.processes import agent_command


def agent(
    directory: folders.ServiceDirectory = None,
    join: Annotated[
        str,
        typer.Option(metavar="TOKEN", help="First join the cluster, with a token from `stoker invite`; - is stdin."),
    ] = "",
    join_only: Annotated[
        bool, typer.Option("--join-only", help="Exit once joined, and leave the running to systemd.")
    ] = False,
    controller: Annotated[
        str, typer.Option(metavar="HOST", help="From now on, dial the same controller and ports at this address.")
    ] = "",
    name: Annotated[str, typer.Option(metavar="NODE", help="Which node, if several have joined from DIR.")] = "",
    listen: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Where srun reaches it. Default: its address towards the controller.")
    ] = "",
) -> None:
    """Run a node's agent in the foreground. Stopping it leaves its jobs running."""
    layout = folders.service_layout(directory)
    if join_only and not join and not controller:
        raise StokerError("--join-only needs --join TOKEN, or --controller HOST")
    token = sys.stdin.read() if join == "-" else join
    node = _invited(token, name) if join else name or _only_node(layout)
    check_node_name(node)
    folders.make_folder(layout)
    folders.prepare_for_daemon(layout)
    identity = _identity(layout.node_identity(node), token, controller)
    is_running = bool(join or controller) and running_pid(layout.agent_pid(node))
    if join_only or is_running:
        print(f"{node} is a node of the cluster at {identity.controller_address}.")
        if is_running:
            note("its agent is running, and takes that up by itself")
        return
    command = agent_command("run", layout.root, node, f"--listen={listen or _address_towards(identity.nodes_address)}")
    os.execv(command[0], command)


def _identity(folder: Path, token: str, controller: str) -> NodeIdentity:
    """The same command can be run again: a token that this node has used, or an earlier one, changes nothing."""
    if token and (not NodeIdentity.exists(folder) or _is_new(token, folder)):
        asyncio.run(NodeIdentity.join(folder, token))
    identity = NodeIdentity.load(folder)
    if controller:
        try:
            HOST.read(controller)
        except StokerError as error:
            raise StokerError(f"--controller: {error}") from None
        old = identity.controller_address, identity.nodes_address
        port, node_port = (address.rpartition(":")[2] for address in old)
        identity = identity.moved(f"{controller}:{port}", f"{controller}:{node_port}", identity.epoch)
        identity.save(folder)
    return identity


def _is_new(token: str, folder: Path) -> bool:
    identity = NodeIdentity.load(folder)
    if not identity.shares_cluster_with(token):
        raise StokerError(f"this is a node of another cluster, at {identity.controller_address}: remove {folder} first")
    return identity.is_older_than(token)


def _invited(token: str, name: str) -> str:
    node = invited_node(token)
    if name and name != node:
        raise StokerError(f"the token is for node {node}, not {name}")
    return node


def _only_node(layout: Layout) -> str:
    nodes = folders.local_nodes(layout)
    if not nodes:
        raise StokerError(f"no node has joined from {layout.root}: give --join TOKEN, which `stoker invite` prints")
    if len(nodes) > 1:
        raise StokerError(f"{hostlist.fold(nodes)} have all joined from {layout.root}: choose one with --name")
    return nodes[0]


def _address_towards(controllers: str) -> str:
    """Of two, one may have gone from the network, and its name with it."""
    *others, last = controllers.split(",")
    for other in others:
        with suppress(Unavailable):
            return _route_to(other)
    return _route_to(last)


def _route_to(peer: str) -> str:
    """Connecting a UDP socket picks the route and sends nothing."""
    host, _, port = peer.rpartition(":")
    try:
        family, kind, _, _, address = min(socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_DGRAM))
        with socket.socket(family, kind) as probe:
            probe.connect(address)
            own: str = probe.getsockname()[0]
    except OSError as error:
        raise Unavailable(f"no route to the controller at {peer}: {error.strerror}") from None
    return f"[{own}]" if family == socket.AF_INET6 else own
