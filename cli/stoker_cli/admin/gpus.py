"""stoker gpus: each GPU's owner, load and health, and the way back into service."""

import asyncio
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from typing import Annotated, Self

import typer

from stoker import hostlist
from stoker.client import Cluster, find_layout
from stoker.errors import NotFound, StokerError
from stoker.gpu_faults import standing_faults
from stoker.jobs import has_ended, whole_gpu
from stoker.spelling import quoted
from stoker.text import legible
from stoker_cli.admin.listings import AsJson, print_json, print_table
from stoker_cli.admin.messages import say
from stoker_cli.format.display import Display
from stoker_cli.format.jobs import JobView
from stoker_protos.cluster_pb2 import GpuDevice, Node
from stoker_protos.controller_pb2 import ClusterView, JobQuery, NodeUpdate
from stoker_protos.job_pb2 import PENDING, Gpu, Job, State

_GIB = 2**30
_HEADINGS = ("GPU", "TYPE", "JOB", "USER", "LOAD", "MEMORY", "TEMP", "HEALTH")


@dataclass(frozen=True)
class Owner:
    job: str
    user: str
    hung: bool


@dataclass(frozen=True)
class ListedGpu:
    """A figure that the driver does not give, or that is out of date, is None."""

    node: str
    index: int
    uuid: str
    type: str
    owners: list[Owner]
    utilization_percent: int | None
    used_memory_bytes: int | None
    memory_bytes: int | None
    temperature_celsius: int | None
    # ok, faulty, unknown or placeholder.
    health: str
    cause: str
    faulty_since: float | None

    @classmethod
    def of(cls, node: Node, gpu: Gpu, owners: list[Owner]) -> Self:
        shown = (device for device in node.inventory.gpus if device.gpu.uuid == gpu.uuid and node.responding)
        device, fault = next(shown, None), standing_faults(node).get(whole_gpu(gpu))
        if fault:
            health, cause = "faulty", fault.description
        elif not gpu.uuid:
            health, cause = "placeholder", ""
        elif not device:
            health, cause = "unknown", node.inventory.gpu_fault if node.responding else "its node is not responding"
        else:
            health, cause = "ok", ""
        return cls(
            node=node.name,
            index=gpu.index,
            uuid=gpu.uuid,
            type=gpu.type,
            owners=owners,
            utilization_percent=_figure(device, "utilization_percent"),
            used_memory_bytes=_figure(device, "used_memory_bytes"),
            memory_bytes=_figure(device, "memory_bytes"),
            temperature_celsius=_figure(device, "temperature_celsius"),
            health=health,
            cause=legible(cause),
            faulty_since=fault.at if fault else None,
        )

    def row(self) -> list[str]:
        used, total = self.used_memory_bytes, self.memory_bytes
        return [
            f"{self.node}:{self.index}",
            self.type or "-",
            ",".join(f"{owner.job}(hung)" if owner.hung else owner.job for owner in self.owners) or "-",
            ",".join(dict.fromkeys(owner.user for owner in self.owners)) or "-",
            "-" if self.utilization_percent is None else f"{self.utilization_percent}%",
            "-" if used is None or total is None else f"{used / _GIB:.1f}/{total / _GIB:.0f}G",
            "-" if self.temperature_celsius is None else f"{self.temperature_celsius}C",
            f"{self.health}: {self.cause}" if self.cause else self.health,
        ]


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
    view, jobs = asyncio.run(_ask())
    owners = _owners(jobs, Display.of(os.environ, view.name))
    listed = [
        ListedGpu.of(node, gpu, owners[_identity(node.name, gpu)]) for node in _chosen(view, nodes) for gpu in node.gpus
    ]
    if as_json:
        print_json(list(map(asdict, listed)))
    elif listed:
        print_table(_HEADINGS, [gpu.row() for gpu in listed])
    else:
        say("There is no GPU.")


def _figure(device: GpuDevice | None, name: str) -> int | None:
    return getattr(device, name) if device and device.HasField(name) else None  # type: ignore[arg-type]


def _chosen(view: ClusterView, named: str | None) -> Iterator[Node]:
    wanted = set(hostlist.expand(legible(named))) if named else None
    if wanted and (unknown := wanted - {node.name for node in view.nodes}):
        raise NotFound(f"Invalid node name specified: there is no {quoted(min(unknown))}; sinfo lists them")
    return (node for node in view.nodes if wanted is None or node.name in wanted)


def _identity(node: str, gpu: Gpu) -> object:
    """A real GPU's number can change while a job holds it."""
    return node, gpu.uuid or gpu.index


def _owners(jobs: Iterable[Job], display: Display) -> defaultdict[object, list[Owner]]:
    owners: defaultdict[object, list[Owner]] = defaultdict(list)
    for job in jobs:
        view = JobView(job, display)
        owner = Owner(view.label, job.user.name, job.HasField("hang") and not has_ended(job))
        for share in job.allocation:
            if not has_ended(job) or share.node in job.completing_nodes or view.kept_gpus:
                for gpu in share.gpus:
                    owners[_identity(share.node, gpu)].append(owner)
    return owners


async def _ask() -> tuple[ClusterView, list[Job]]:
    async with Cluster.at(find_layout(os.environ)) as cluster:
        view = await cluster.describe_cluster()
        started = await cluster.list_jobs(JobQuery(states=[state for state in State.values() if state != PENDING]))
        retained = await cluster.list_jobs(JobQuery(include_ended=True, only_retained=True))
    return view, list({job.id: job for job in (*retained.jobs, *started.jobs)}.values())


async def _resume(named: str) -> None:
    node, _, number = legible(named).rpartition(":")
    if not (node and number.isascii() and number.isdigit() and len(number) < 10):
        raise StokerError(f"{quoted(named)} names no GPU; write it as `stoker gpus` does, as in gpu01:3")
    async with Cluster.at(find_layout(os.environ)) as cluster:
        await cluster.update_nodes(NodeUpdate(nodes=[node], return_gpus=[int(number)]))
    say(f"GPU {int(number)} of {node} is back in service.")
