"""The slices of a GPU in MIG mode. Each is offered as a GPU of its own, whose type is its profile."""

import re
from collections.abc import Iterator
from contextlib import suppress
from copy import copy
from pathlib import Path
from typing import Any

import pynvml

from stoker_agent.inventory.queries import optional
from stoker_protos.cluster_pb2 import GpuDevice, GpuProcess
from stoker_protos.job_pb2 import Gpu

_MOST_SLICES = 8
_CAPABILITIES = Path("/proc/driver/nvidia-caps/mig-minors")


def is_sliced(handle: Any) -> bool:
    current, _ = optional(pynvml.nvmlDeviceGetMigMode, handle) or (None, None)
    return bool(current == pynvml.NVML_DEVICE_MIG_ENABLE)


def slices_of(handle: Any, parent: GpuDevice, gpus: int) -> Iterator[GpuDevice]:
    """They are numbered after the node's `gpus` and by their slots, so that none's number depends on another."""
    slots = optional(pynvml.nvmlDeviceGetMaxMigDeviceCount, handle) or 0
    for slot in range(min(slots, _MOST_SLICES)):
        if piece := optional(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, handle, slot):
            yield _describe(piece, parent, gpus + _MOST_SLICES * parent.gpu.index + slot, slots)


def capabilities(minor: int, gpu_instance: int, compute_instance: int, table: Path = _CAPABILITIES) -> list[int]:
    instance = f"gpu{minor}/gi{gpu_instance}"
    with suppress(OSError):
        found = re.findall(rf"^{instance}(?:/ci{compute_instance})?/access (\d+)$", table.read_text(), re.MULTILINE)
        return list(map(int, found))
    return []


def _describe(piece: Any, parent: GpuDevice, index: int, slots: int) -> GpuDevice:
    """Its health and temperature are its parent's. The driver does not measure a slice's load."""
    device = copy(parent)
    for field in ("utilization_percent", "memory_traffic_percent", "distances", "processes"):
        device.ClearField(field)
    attributes = optional(pynvml.nvmlDeviceGetAttributes, piece)
    profile = (optional(pynvml.nvmlDeviceGetName, piece) or "").partition(" MIG ")[2] or "mig"
    device.gpu.CopyFrom(
        Gpu(
            index=index,
            uuid=pynvml.nvmlDeviceGetUUID(piece),
            type=re.sub("[^a-z0-9.]", "_", profile.lower()),
            parent_uuid=parent.gpu.uuid,
            part_of_parent=(attributes.computeInstanceSliceCount if attributes else 1) / slots,
        )
    )
    if memory := optional(pynvml.nvmlDeviceGetMemoryInfo, piece):
        device.memory_bytes, device.used_memory_bytes = memory.total, memory.used
    for process in optional(pynvml.nvmlDeviceGetComputeRunningProcesses, piece) or ():
        device.processes.append(GpuProcess(pid=process.pid, memory_bytes=process.usedGpuMemory))
    instances = (
        optional(ask, piece) for ask in (pynvml.nvmlDeviceGetGpuInstanceId, pynvml.nvmlDeviceGetComputeInstanceId)
    )
    device.capabilities.extend(capabilities(parent.minor, next(instances), next(instances)))
    return device
