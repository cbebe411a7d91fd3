"""The GPUs, as NVIDIA's driver describes them through NVML."""

import errno
import os
import re
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

import pynvml

from stoker.text import legible
from stoker_protos.cluster_pb2 import GpuDevice, GpuProcess
from stoker_protos.job_pb2 import Gpu

_LIBRARY = "libnvidia-ml.so.1"
# With this but no library, the installation is half done.
_CONTROL_DEVICE = "/dev/nvidiactl"
# Waking eight GPUs that are not in persistence mode can take over ten seconds.
_PATIENCE_SECONDS = 30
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
    """A driver that fails to start is tried again at each survey, since it may be loaded after the agent.

    One that hangs cannot be interrupted. It gets a thread that nobody waits for, and no more calls until that returns.
    """

    def __init__(self, patience_seconds: float = _PATIENCE_SECONDS) -> None:
        self._patience_seconds = patience_seconds
        self._lock = threading.Lock()
        self._started = False
        self._latest: Future[Survey] | None = None
        self._due_at = 0.0

    def survey(self) -> Survey:
        with self._lock:
            if not self._latest or self._latest.done():
                self._latest, self._due_at = Future(), time.monotonic() + self._patience_seconds
                threading.Thread(target=self._answer, args=[self._latest], daemon=True).start()
            answer, due_at = self._latest, self._due_at
        try:
            return answer.result(max(0, due_at - time.monotonic()))
        except TimeoutError:
            return _broken("it hangs")

    def _answer(self, answer: Future[Survey]) -> None:
        try:
            if not self._started:
                pynvml.nvmlInit()
                self._started = True
            answer.set_result(_survey())
        except pynvml.NVMLError_LibraryNotFound as error:
            answer.set_result(_without_library(str(error.__context__)))
        except Exception as error:
            # Not only NVML's own errors: nonsense from a driver must not end the agent either.
            answer.set_result(_broken(str(error)))


def gpu_type(model: str) -> str:
    """The name that users ask for: "NVIDIA A100-SXM4-80GB" is "a100", "NVIDIA GeForce RTX 4090" is "rtx_4090"."""
    words = [word for word in re.findall("[a-z0-9]+", model.lower()) if word not in _BRANDS]
    return "_".join(takewhile(lambda word: not _PACKAGING.fullmatch(word), words))


def _broken(cause: str) -> Survey:
    return Survey(faults=[f"The NVIDIA driver is installed but does not work: {legible(cause)}"])


def _without_library(loader_complaint: str) -> Survey:
    """pynvml calls a library "not found" also if it is damaged, or lacks one that it needs."""
    is_absent = loader_complaint.startswith(f"{_LIBRARY}: ") and os.strerror(errno.ENOENT) in loader_complaint
    return Survey() if is_absent and not os.path.exists(_CONTROL_DEVICE) else _broken(loader_complaint)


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
