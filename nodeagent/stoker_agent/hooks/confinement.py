"""The job's cgroup, and with `enforce` its processors, memory, processes and GPUs."""

import re
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from pathlib import Path

from stoker.binding import processors_of
from stoker_agent.cgroups import Device, Limits
from stoker_agent.core.state import JobRecord
from stoker_agent.hooks.hook import Hook
from stoker_agent.inventory.limits import process_capacity
from stoker_agent.keeper.protocol import Account
from stoker_agent.site import Site
from stoker_protos.cluster_pb2 import GpuDevice
from stoker_protos.job_pb2 import Gpu, Share

_RETAINED_PROCESSORS, _RETAINED_MEMORY_MB = 1, 2048
_SWEEP_MEMORY_MB = 1024
# Many libraries start a thread for each processor of the machine, however few the job has.
_LEAST_PROCESSES = 4096
_NVIDIA_MAJOR = 195
# The last two are the driver's own.
_GPU_MINORS = range(254)


class Confinement(Hook):
    async def prepare(self, record: JobRecord, account: Account) -> None:
        site = self._site
        share = _job_share(site, record)
        if limits := step_limits(site, record, share):
            limits = replace(
                limits, processes=_processes(site, record), denied_devices=_denied_devices(site, share.gpus)
            )
        site.cgroups.make_job(record.key, limits)
        # CUDA renumbers only if every other GPU is out of sight.
        hides_all = bool(site.inventory.gpus) and all(map(devices_of, site.inventory.gpus))
        record.gpus_confined = bool(limits) and hides_all and "gpus" in site.cgroups.enforces()

    async def release(self, record: JobRecord) -> None:
        await self._site.cgroups.remove_job(record.key)

    async def discard(self, record: JobRecord) -> None:
        await self._site.cgroups.remove_job(record.key)


def step_limits(site: Site, record: JobRecord, share: Share) -> Limits | None:
    """GPUs are confined by job, not by step: NCCL must open its peers."""
    if not record.settings.enforce:
        return None
    return Limits(_processors(site, share), share.memory_mb << 20)


def retained_limits(site: Site, record: JobRecord) -> Limits | None:
    """For all the shells of a job that has ended. Its resources are others' now, but for any GPUs that it keeps."""
    if not record.settings.enforce:
        return None
    share = _job_share(site, record)
    processors = _processors(site, share)[:_RETAINED_PROCESSORS]
    memory_mb = min(share.memory_mb or _RETAINED_MEMORY_MB, _RETAINED_MEMORY_MB)
    denied = _denied_devices(site, record.held_gpus(site.name))
    return Limits(processors, memory_mb << 20, _processes(site, record), denied)


def volume_server_limits(site: Site, record: JobRecord) -> Limits | None:
    if not record.settings.enforce:
        return None
    processors = _processors(site, record.share(site.name))
    return Limits(processors, processes=_processes(site, record), denied_devices=_denied_devices(site, held=()))


def devices_of(gpu: GpuDevice) -> set[Device]:
    """What a process must open to use it, beside the driver's own devices, which are denied to nobody."""
    own = {Device(_NVIDIA_MAJOR, gpu.minor)} if gpu.HasField("minor") else set()
    return own | {Device(major, minor) for minor in gpu.capabilities if (major := _capability_major())}


@cache
def _capability_major() -> int | None:
    """The kernel chooses it when the driver is loaded."""
    listed = re.search(r"^ *(\d+) nvidia-caps$", Path("/proc/devices").read_text(), re.MULTILINE)
    return int(listed[1]) if listed else None


def _denied_devices(site: Site, held: Iterable[Gpu]) -> list[Device]:
    known = {gpu.gpu.uuid: devices_of(gpu) for gpu in site.inventory.gpus}
    needs = [known.get(gpu.uuid, set()) for gpu in held if gpu.uuid]
    denied = set[Device]().union(*known.values())
    if site.inventory.gpu_fault and all(needs):
        # A GPU that the driver has stopped listing may still be at work for another job.
        denied |= {Device(_NVIDIA_MAJOR, minor) for minor in _GPU_MINORS}
    return sorted(denied.difference(*needs))


def _job_share(site: Site, record: JobRecord) -> Share:
    """A sweep's own job has been given nothing, and borrows the last processor."""
    share = record.share(site.name)
    return share if share.cpus else Share(cpus=[len(site.machine.topology) - 1], memory_mb=_SWEEP_MEMORY_MB)


def _processors(site: Site, share: Share) -> list[int]:
    return [processor.id for processor in processors_of(share, site.machine.topology)]


def _processes(site: Site, record: JobRecord) -> int:
    """Unless the site has set it: the job's share, by processors, of all but a quarter of what the machine can hold."""
    fraction = len(set(_processors(site, record.share(site.name)))) / len(site.machine.processors)
    return record.settings.max_processes or max(_LEAST_PROCESSES, int(0.75 * fraction * process_capacity()))
