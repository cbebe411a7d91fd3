"""Each GPU's owner, load and health, for `stoker gpus` and the console."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from stoker import clock
from stoker.client import Cluster
from stoker.gpu_faults import standing_faults
from stoker.jobs import has_ended, job_label, whole_gpu
from stoker.text import legible
from stoker_protos.cluster_pb2 import GpuDevice, Node
from stoker_protos.controller_pb2 import JobQuery
from stoker_protos.job_pb2 import PENDING, Gpu, Job, State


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


async def list_gpus(cluster: Cluster, nodes: Iterable[Node]) -> list[ListedGpu]:
    started = await cluster.list_jobs(JobQuery(states=[state for state in State.values() if state != PENDING]))
    retained = await cluster.list_jobs(JobQuery(include_ended=True, only_retained=True))
    owners = _owners({job.id: job for job in (*retained.jobs, *started.jobs)}.values())
    return [ListedGpu.of(node, gpu, owners[_identity(node.name, gpu)]) for node in nodes for gpu in node.gpus]


def _figure(device: GpuDevice | None, name: str) -> int | None:
    return getattr(device, name) if device and device.HasField(name) else None  # type: ignore[arg-type]


def _identity(node: str, gpu: Gpu) -> object:
    """A real GPU's number can change while a job holds it."""
    return node, gpu.uuid or gpu.index


def _owners(jobs: Iterable[Job]) -> defaultdict[object, list[Owner]]:
    owners: defaultdict[object, list[Owner]] = defaultdict(list)
    for job in jobs:
        owner = Owner(job_label(job), job.user.name, job.HasField("hang") and not has_ended(job))
        for share in job.allocation:
            if not has_ended(job) or share.node in job.completing_nodes or job.gpus_kept_until > clock.now():
                for gpu in share.gpus:
                    owners[_identity(share.node, gpu)].append(owner)
    return owners
