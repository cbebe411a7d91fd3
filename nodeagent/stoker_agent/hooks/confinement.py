"""The job's cgroup, and with `enforce` its processors, memory and GPUs."""

from collections.abc import Container
from dataclasses import replace

from stoker.binding import processors_of
from stoker_agent.cgroups import Limits
from stoker_agent.core.state import JobRecord
from stoker_agent.hooks.hook import Hook
from stoker_agent.keeper.protocol import Account
from stoker_agent.site import Site
from stoker_protos.job_pb2 import Share

_RETAINED_PROCESSORS, _RETAINED_MEMORY_MB = 1, 2048


class Confinement(Hook):
    async def prepare(self, record: JobRecord, account: Account) -> None:
        site = self._site
        share = record.share(site.name)
        limits = step_limits(site, record, share)
        denied = _gpu_minors(site, but={gpu.uuid for gpu in share.gpus})
        site.cgroups.make_job(record.key, limits and replace(limits, denied_gpus=denied))
        # CUDA renumbers only if every other GPU is out of sight.
        hides_all = bool(site.inventory.gpus) and all(device.HasField("minor") for device in site.inventory.gpus)
        record.gpus_confined = bool(limits) and hides_all and "gpus" in site.cgroups.enforces()

    async def release(self, record: JobRecord) -> None:
        await self._site.cgroups.remove_job(record.key)

    async def discard(self, record: JobRecord) -> None:
        await self._site.cgroups.remove_job(record.key)


def step_limits(site: Site, record: JobRecord, share: Share) -> Limits | None:
    """GPUs are confined by job, not by step: NCCL must open its peers."""
    if not record.settings.enforce:
        return None
    return Limits([processor.id for processor in processors_of(share, site.machine.topology)], share.memory_mb << 20)


def retained_limits(site: Site, record: JobRecord) -> Limits | None:
    """For all the shells of a job that has ended. Its resources are others' now, but for any GPUs that it keeps."""
    if not record.settings.enforce:
        return None
    share = record.share(site.name)
    processors = [processor.id for processor in processors_of(share, site.machine.topology)][:_RETAINED_PROCESSORS]
    memory_mb = min(share.memory_mb or _RETAINED_MEMORY_MB, _RETAINED_MEMORY_MB)
    return Limits(processors, memory_mb << 20, _gpu_minors(site, but={gpu.uuid for gpu in record.held_gpus(site.name)}))


def _gpu_minors(site: Site, but: Container[str] = ()) -> list[int]:
    return [device.minor for device in site.inventory.gpus if device.HasField("minor") and device.gpu.uuid not in but]
