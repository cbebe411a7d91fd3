"""The driver as it is installed: its library, its kernel module, and what is wrong when they do not work together."""

import os
import re
from contextlib import suppress
from pathlib import Path

import pynvml

from stoker_agent.inventory.driver import LIBRARY, broken
from stoker_protos.cluster_pb2 import GpuSurvey

_MODULE_VERSION = Path("/sys/module/nvidia/version")
_REMEDIES = {
    pynvml.NVML_ERROR_DRIVER_NOT_LOADED: (
        "Run `modprobe nvidia`. If that fails, install this kernel's headers and run `dkms autoinstall`;"
        " under Secure Boot the module must also be signed."
    ),
    pynvml.NVML_ERROR_NO_PERMISSION: "Let this user read and write /dev/nvidia*, or join the group that owns them.",
}
_REINSTALL = "Install the driver's packages again. In a container, start it with the host's GPUs."
_RELOAD = (
    "Reboot, to load the new module. Then hold the driver's packages, so that no unattended upgrade does it again."
)


def loaded_library() -> Path | None:
    """The one that the loader found has the right architecture."""
    return Path(os.fsdecode(mapping[1])) if (mapping := _mapping()) else None


def has_been_replaced() -> bool:
    """The library that this process has loaded is not the one that a new process would get, as after an upgrade."""
    if not (mapping := _mapping()):
        return False
    loaded = Path(os.fsdecode(mapping[1]))
    current = loaded.with_name(LIBRARY)
    return bool(mapping[2]) or (current.exists() and current.resolve() != loaded)


def diagnose(error: pynvml.NVMLError) -> GpuSurvey:
    if error.value == pynvml.NVML_ERROR_LIBRARY_NOT_FOUND:
        # pynvml says that also of one that is damaged; the loader knows better.
        return broken(str(error.__context__), _REINSTALL)
    if error.value == pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH:
        # sinfo -R shows the first 20 characters.
        cause = f"GPU driver mismatch: {_module()} and {_library()} differ, as after an upgrade"
        return GpuSurvey(faults=[cause], remedy=_RELOAD, mismatched=True)
    return broken(str(error), _REMEDIES[error.value]) if error.value in _REMEDIES else broken(str(error))


def _mapping() -> re.Match[bytes] | None:
    return re.search(rb"(/.*/libnvidia-ml\.so\S*)( \(deleted\))?", Path("/proc/self/maps").read_bytes())


def _module() -> str:
    with suppress(OSError):
        return f"kernel module {_MODULE_VERSION.read_text().strip()}"
    return "the kernel module"


def _library() -> str:
    version = re.search(r"\.so\.(\d+\.[\d.]+)$", str(loaded_library()))
    return f"library {version[1]}" if version else "the library"
