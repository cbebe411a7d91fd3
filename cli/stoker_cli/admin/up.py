"""`stoker up`."""

import os
import re
import shlex
import socket
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from stoker import hostlist
from stoker.config import slurm
from stoker.config.model import Config
from stoker.config.ports import load_config
from stoker.daemons import running_pid
from stoker.errors import StokerError
from stoker.files import write_durably
from stoker.layout import Layout
from stoker.text import counted, encode
from stoker_cli.admin import folders
from stoker_cli.admin.messages import note, say
from stoker_cli.admin.processes import running_agents, stop
from stoker_cli.admin.starting import start_missing
from stoker_protos.controller_pb2 import ClusterView

# Each is two processes and about 100 MB.
MAX_LOCAL_NODES = 64


def up(
    directory: folders.OwnDirectory = None,
    slurm_conf: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Take the nodes, partitions and limits from this slurm.conf.")
    ] = None,
) -> None:
    """Start a cluster on this machine, or whichever of its daemons are not running."""
    layout = folders.own_layout(directory)
    if not (config := load_config(layout)).controller.is_loopback:
        raise StokerError(
            f"{layout.config} is for many machines, since it listens on {config.controller.listen}: "
            "start that cluster with `stoker controller` and `stoker agent`, or name another folder"
        )
    imported = _rehearsal_of(slurm_conf) if slurm_conf else None
    nodes = _node_names(layout, imported.config if imported else config)
    folders.make_folder(layout)
    with folders.locked(layout):
        if folders.local_nodes(layout) and not layout.controller.exists():
            raise StokerError(f"{layout.root} holds a node of another machine's cluster: start it with `stoker agent`")
        folders.install_user_files(layout)
        if imported:
            _apply(layout, imported, nodes)
        started, view = start_missing(layout, nodes)
    if layout.config.exists() and layout.config.stat().st_mtime > layout.controller_pid.stat().st_mtime:
        note(f"{layout.config} has changed; `stoker reload` applies it")
    _describe_gpus(view)
    say(f"Cluster {view.name} is {'up' if started else 'already up'}: {_capacity(view)}. To use it:")
    # As bytes, for the line must work as it stands.
    typer.echo(encode(f"  . {shlex.quote(str(layout.env))}"))


def _rehearsal_of(slurm_conf: Path) -> slurm.Conversion:
    """That site's cluster, played by this machine alone."""
    conversion = slurm.convert(slurm_conf)
    config, omissions = conversion.config, list(conversion.omissions)

    def if_here(program: str) -> str:
        if program and not os.access(program, os.X_OK):
            omissions.append(f"{program}: this machine has no such program")
            return ""
        return program

    controller = replace(
        config.controller,
        listen=Config.controller.listen,
        host="",
        mail_program=if_here(config.controller.mail_program),
    )
    jobs = replace(config.jobs, prolog=if_here(config.jobs.prolog), epilog=if_here(config.jobs.epilog))
    config = replace(config, placeholders=True, controller=controller, jobs=jobs)
    return replace(conversion, config=config, omissions=omissions)


def _apply(layout: Layout, imported: slurm.Conversion, nodes: list[str]) -> None:
    """A controller with another configuration is stopped, to be started again. Running jobs go on."""
    content, former = encode(imported.text()), layout.config.read_bytes() if layout.config.exists() else None
    if former == content:
        return
    if dropped := [node for node in running_agents(layout) if node not in nodes]:
        raise StokerError(
            f"the cluster in {layout.root} is up with {hostlist.fold(dropped)}, which that file lacks: "
            "run `stoker down` first, or name another folder"
        )
    stop(filter(None, [running_pid(layout.controller_pid)]))
    if former is not None:
        write_durably(backup := layout.config.with_suffix(".toml.old"), former)
        note(f"the former configuration is now {backup}")
    write_durably(layout.config, content, 0o644)
    if imported.omissions:
        note(f"{counted(len(imported.omissions), 'setting')} not carried over; see the end of {layout.config}")


def _node_names(layout: Layout, config: Config) -> list[str]:
    if len(config.nodes) > MAX_LOCAL_NODES:
        raise StokerError(
            f"the configuration declares {len(config.nodes)} nodes, and `stoker up` runs at most {MAX_LOCAL_NODES} "
            "on one machine: use a copy with fewer, or `stoker controller` with `stoker agent` on each node"
        )
    if config.nodes:
        return [node.name for node in config.nodes]
    # A laptop's name may change with its network, and its node stays the same.
    if len(joined := folders.local_nodes(layout)) == 1:
        return joined
    host = re.match(r"[A-Za-z0-9][A-Za-z0-9_-]{0,62}", socket.gethostname())
    return [host[0] if host else "localhost"]


def _describe_gpus(view: ClusterView) -> None:
    if pretending := [node.name for node in view.nodes if any(not gpu.uuid for gpu in node.gpus)]:
        note(f"GPUs that this machine lacks are placeholders on {hostlist.fold(pretending)}: counted, but not usable")
    for fault in {node.inventory.gpu_fault for node in view.nodes} - {""}:
        note(f"GPUs cannot be used: {fault}")
    if unfit := [node.name for node in view.nodes if node.drain and node.inventory.driver_unfit]:
        note(f"no job starts on {hostlist.fold(unfit)} until the driver works: see `stoker doctor`")


def _capacity(view: ClusterView) -> str:
    nodes = [node for node in view.nodes if node.responding]
    cpus, gpus = sum(node.cpus for node in nodes), sum(len(node.gpus) for node in nodes)
    gigabytes = sum(node.memory_mb for node in nodes) / 1024
    return f"{counted(len(nodes), 'node')}, {counted(cpus, 'CPU')}, {gigabytes:.1f} GB, {counted(gpus, 'GPU')}"
