"""stoker gpus: each GPU's owner, load and health, and the way back into service."""

import asyncio
import os
from collections.abc import Iterator
from dataclasses import asdict
from typing import Annotated

import typer

from stoker import hostlist
from stoker.client import Cluster, find_layout
from stoker.errors import NotFound, StokerError
from stoker.gpus import ListedGpu, list_gpus
from stoker.spelling import quoted
from stoker.text import legible
from stoker_cli.admin.listings import AsJson, print_json, print_table
from stoker_cli.admin.messages import say
from stoker_protos.cluster_pb2 import Node
from stoker_protos.controller_pb2 import ClusterView, NodeUpdate

_GIB = 2**30
_HEADINGS = ("GPU", "TYPE", "JOB", "USER", "LOAD", "MEMORY", "TEMP", "HEALTH")


def gpus(
    nodes: Annotated[str | None, typer.Argument(help="Only these nodes, as in gpu[01-04].")] = None,
    resume: Annotated[
        str | None, typer.Option(metavar="NODE:N", help="Put this faulty GPU back in service. For operators.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """List every GPU with its owner, load, memory, temperature and health, or put one back in service."""
    if resume is not None:
        if nodes or as_json:
            raise StokerError("--resume lists nothing; give it alone, as in `stoker gpus --resume gpu01:3`")
        asyncio.run(_resume(resume))
        return
    listed = asyncio.run(_ask(nodes))
    if as_json:
        print_json(list(map(asdict, listed)))
    elif listed:
        print_table(_HEADINGS, map(_row, listed))
    else:
        say("There is no GPU.")


def _row(gpu: ListedGpu) -> list[str]:
    used, total = gpu.used_memory_bytes, gpu.memory_bytes
    return [
        f"{gpu.node}:{gpu.index}",
        gpu.type or "-",
        ",".join(f"{owner.job}(hung)" if owner.hung else owner.job for owner in gpu.owners) or "-",
        ",".join(dict.fromkeys(owner.user for owner in gpu.owners)) or "-",
        "-" if gpu.utilization_percent is None else f"{gpu.utilization_percent}%",
        "-" if used is None or total is None else f"{used / _GIB:.1f}/{total / _GIB:.0f}G",
        "-" if gpu.temperature_celsius is None else f"{gpu.temperature_celsius}C",
        f"{gpu.health}: {gpu.cause}" if gpu.cause else gpu.health,
    ]


def _chosen(view: ClusterView, named: str | None) -> Iterator[Node]:
    wanted = set(hostlist.expand(legible(named))) if named else None
    if wanted and (unknown := wanted - {node.name for node in view.nodes}):
        raise NotFound(f"Invalid node name specified: there is no {quoted(min(unknown))}; sinfo lists them")
    return (node for node in view.nodes if wanted is None or node.name in wanted)


async def _ask(nodes: str | None) -> list[ListedGpu]:
    async with Cluster.at(find_layout(os.environ)) as cluster:
        return await list_gpus(cluster, _chosen(await cluster.describe_cluster(), nodes))


async def _resume(named: str) -> None:
    node, _, number = legible(named).rpartition(":")
    if not (node and number.isascii() and number.isdigit() and len(number) < 10):
        raise StokerError(f"{quoted(named)} names no GPU; write it as `stoker gpus` does, as in gpu01:3")
    async with Cluster.at(find_layout(os.environ)) as cluster:
        await cluster.update_nodes(NodeUpdate(nodes=[node], return_gpus=[int(number)]))
    say(f"GPU {int(number)} of {node} is back in service.")
