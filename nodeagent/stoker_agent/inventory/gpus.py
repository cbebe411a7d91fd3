"""The GPUs, as NVIDIA's driver describes them through NVML."""

import re
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

import pynvml

from stoker_protos.cluster_pb2 import GpuDevice, GpuProcess
from stoker_protos.job_pb2 import Gpu

_BRANDS = frozenset({"nvidia", "geforce", "tesla", "quadro"})
# Form factors and memory sizes, and all that follows them, are no part of a type.
_PACKAGING = re.compile(r"sxm\d*|pcie|nvl|hbm\w*|\d+gb|laptop|generation|gpu|with")


@dataclass
class Survey:
    gpus: list[GpuDevice] = field(default_factory=list)
    driver_version: str = ""
    # Why the driver or some GPU cannot be used. A machine with no driver has no fault.
    faults: list[str] = field(default_factory=list)


class Driver:
    """A driver that fails to start is tried again at each survey, since it may be loaded after the agent."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._started = False

    def survey(self) -> Survey:
        with self._lock:
            try:
                if not self._started:
                    pynvml.nvmlInit()
                    self._started = True
                return _survey()
            except pynvml.NVMLError_LibraryNotFound:
                return Survey()
            except pynvml.NVMLError as error:
                return Survey(faults=[f"The NVIDIA driver is installed but does not work: {error}"])


def gpu_type(model: str) -> str:
    """The name that users ask for: "NVIDIA A100-SXM4-80GB" is "a100", "NVIDIA GeForce RTX 4090" is "rtx_4090"."""
    words = [word for word in re.findall("[a-z0-9]+", model.lower()) if word not in _BRANDS]
    return "_".join(takewhile(lambda word: not _PACKAGING.fullmatch(word), words))


def _survey() -> Survey:
    survey = Survey(driver_version=_optional(pynvml.nvmlSystemGetDriverVersion) or "")
    index = 0
    for position in range(pynvml.nvmlDeviceGetCount()):
        try:
            survey.gpus.append(_describe(pynvml.nvmlDeviceGetHandleByIndex(position), index))
        except pynvml.NVMLError_NoPermission:
            # A cgroup keeps this one from us. CUDA does not count it, so neither do we.
            continue
        except pynvml.NVMLError as error:
            survey.faults.append(f"GPU {index} does not answer: {error}")
        index += 1
    return survey


def _describe(handle: object, index: int) -> GpuDevice:
    model = _optional(pynvml.nvmlDeviceGetName, handle) or ""
    memory = _optional(pynvml.nvmlDeviceGetMemoryInfo, handle)
    utilization = _optional(pynvml.nvmlDeviceGetUtilizationRates, handle)
    processes = _optional(pynvml.nvmlDeviceGetComputeRunningProcesses, handle) or []
    return GpuDevice(
        gpu=Gpu(index=index, uuid=pynvml.nvmlDeviceGetUUID(handle), type=gpu_type(model)),
        model=model,
        minor=_optional(pynvml.nvmlDeviceGetMinorNumber, handle),
        memory_bytes=memory.total if memory else None,
        used_memory_bytes=memory.used if memory else None,
        utilization_percent=utilization.gpu if utilization else None,
        processes=[GpuProcess(pid=process.pid, memory_bytes=process.usedGpuMemory) for process in processes],
    )


def _optional(query: Callable[..., Any], *arguments: object) -> Any:
    """A figure, or None if this model, driver or user does not get it. Only a GPU that is gone is an error."""
    try:
        return query(*arguments)
    except pynvml.NVMLError_GpuIsLost:
        raise
    except (pynvml.NVMLError, UnicodeDecodeError):
        return None
