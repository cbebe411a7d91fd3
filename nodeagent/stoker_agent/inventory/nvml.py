"""The GPUs, as NVIDIA's driver describes them through NVML. Only the surveyor calls this; the agent never does."""

import re
from collections.abc import Iterator
from ctypes import c_void_p, cast
from itertools import takewhile
from typing import Any

import pynvml

from stoker.text import legible
from stoker_agent.inventory import mig
from stoker_agent.inventory.installation import loaded_library
from stoker_agent.inventory.links import Links
from stoker_agent.inventory.queries import optional
from stoker_protos.cluster_pb2 import GpuDevice, GpuProcess, GpuSurvey
from stoker_protos.job_pb2 import Gpu, GpuFault

_BRANDS = frozenset({"nvidia", "geforce", "tesla", "quadro"})
# Form factors and memory sizes, and all that follows them, are no part of a type.
_PACKAGING = re.compile(r"sxm\d*|pcie|nvl|hbm\w*|\d+gb|laptop|generation|gpu|with")
# Drivers also give the second for a GPU that has fallen off the bus.
_OFF_THE_BUS = (pynvml.NVML_ERROR_GPU_IS_LOST, pynvml.NVML_ERROR_UNKNOWN)
# A GPU in trouble can raise them faster than they are read.
_MOST_EVENTS = 1000


class Nvml:
    """Raises pynvml's errors if the driver itself does not work."""

    def __init__(self) -> None:
        pynvml.nvmlInit()
        # The driver queues events in the set until they are asked for.
        self._events = optional(pynvml.nvmlEventSetCreate)
        # By handle, since a GPU that has raised an Xid may no longer say who it is.
        self._watched: dict[int | None, Gpu] = {}
        self._library_folder = bytes(library.parent) if (library := loaded_library()) else b""
        self._cuda_version = optional(pynvml.nvmlSystemGetCudaDriverVersion_v2)
        self._links = Links()

    def survey(self) -> GpuSurvey:
        version = optional(pynvml.nvmlSystemGetDriverVersion)
        survey = GpuSurvey(driver_version=version, library_folder=self._library_folder, cuda_version=self._cuda_version)
        index, count = 0, pynvml.nvmlDeviceGetCount()
        handles, whole, slices = {}, [], list[GpuDevice]()
        for position in range(count):
            try:
                handle = pynvml.nvmlDeviceGetHandleByIndex(position)
                device = _describe(handle, index)
                self._watch(handle, device.gpu)
                if mig.is_sliced(handle):
                    self._links.describe([device], {index: handle})
                    slices += mig.slices_of(handle, device, count)
                else:
                    handles[index] = handle
                    whole.append(device)
            except pynvml.NVMLError_NoPermission:
                # A cgroup keeps this one from us. CUDA does not count it, so neither do we.
                continue
            except pynvml.NVMLError as error:
                survey.faults.append(f"GPU {index} does not answer: {error}")
                if error.value in _OFF_THE_BUS:
                    survey.lost.append(index)
            index += 1
        self._links.describe(whole, handles)
        for device in (*whole, *slices):
            device.gpu.goes_by_uuid = bool(slices)
            survey.gpus.append(device)
        survey.xids.extend(self._xids())
        return survey

    def _watch(self, handle: Any, gpu: Gpu) -> None:
        if self._events is None or _address(handle) in self._watched:
            return
        if (optional(pynvml.nvmlDeviceGetSupportedEventTypes, handle) or 0) & pynvml.nvmlEventTypeXidCriticalError:
            optional(pynvml.nvmlDeviceRegisterEvents, handle, pynvml.nvmlEventTypeXidCriticalError, self._events)
        self._watched[_address(handle)] = gpu

    def _xids(self) -> Iterator[GpuFault]:
        seen = set()
        for _ in range(_MOST_EVENTS if self._watched else 0):
            try:
                event = pynvml.nvmlEventSetWait_v2(self._events, 0)
            except pynvml.NVMLError:
                # A timeout says that there are no more.
                return
            gpu = self._watched.get(_address(event.device))
            if gpu and (gpu.uuid, event.eventData) not in seen:
                seen.add((gpu.uuid, event.eventData))
                yield GpuFault(kind=GpuFault.XID, gpu=gpu, xid=event.eventData)


def gpu_type(model: str) -> str:
    """The name that users ask for: "NVIDIA A100-SXM4-80GB" is "a100", "NVIDIA GeForce RTX 4090" is "rtx_4090"."""
    words = [word for word in re.findall("[a-z0-9]+", model.lower()) if word not in _BRANDS]
    return "_".join(takewhile(lambda word: not _PACKAGING.fullmatch(word), words))


def _describe(handle: object, index: int) -> GpuDevice:
    model = legible(optional(pynvml.nvmlDeviceGetName, handle) or "")
    memory = optional(pynvml.nvmlDeviceGetMemoryInfo, handle)
    utilization = optional(pynvml.nvmlDeviceGetUtilizationRates, handle)
    processes = optional(pynvml.nvmlDeviceGetComputeRunningProcesses, handle) or []
    uncorrected = pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, pynvml.NVML_VOLATILE_ECC
    *_, remapping_failed = optional(pynvml.nvmlDeviceGetRemappedRows, handle) or [False]
    return GpuDevice(
        gpu=Gpu(index=index, uuid=pynvml.nvmlDeviceGetUUID(handle), type=gpu_type(model)),
        model=model,
        minor=optional(pynvml.nvmlDeviceGetMinorNumber, handle),
        memory_bytes=memory.total if memory else None,
        used_memory_bytes=memory.used if memory else None,
        utilization_percent=utilization.gpu if utilization else None,
        memory_traffic_percent=utilization.memory if utilization else None,
        temperature_celsius=optional(pynvml.nvmlDeviceGetTemperature, handle, pynvml.NVML_TEMPERATURE_GPU),
        uncorrectable_ecc_errors=optional(pynvml.nvmlDeviceGetTotalEccErrors, handle, *uncorrected),
        row_remapping_failed=bool(remapping_failed),
        processes=[GpuProcess(pid=process.pid, memory_bytes=process.usedGpuMemory) for process in processes],
    )


def _address(handle: Any) -> int | None:
    return cast(handle, c_void_p).value
