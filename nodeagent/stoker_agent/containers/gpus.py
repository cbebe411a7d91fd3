"""A container's GPUs and their driver: as a CDI spec describes them, or else as they are found on the node."""

import functools
import json
import logging
import os
import re
import shutil
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import filterfalse
from pathlib import Path
from typing import Any

import yaml

from stoker.errors import StokerError
from stoker_agent.containers.config import Edits, bind
from stoker_agent.core.environment import SYSTEM_PATH
from stoker_protos.cluster_pb2 import GpuDevice

# Later folders win.
_CDI_VARIABLE, _CDI_FOLDERS = "STOKER_CDI_PATH", "/etc/cdi:/var/run/cdi"
_CDI_KIND = "nvidia.com/gpu"
# NVIDIA's images search these already.
_LIBRARY_FOLDER, _PROGRAM_FOLDER = "/usr/local/nvidia/lib64", "/usr/local/nvidia/bin"
# The driver's own, which must match the kernel's module. The CUDA toolkit's belong to the image.
_LIBRARY = re.compile(r"lib(cuda|cudadebugger|nvcuvid|nvoptix|nvidia-(?!container|gtk)[\w-]+|\w+_nvidia)\.so[.\d]*")
_PROGRAMS = ("nvidia-smi", "nvidia-debugdump", "nvidia-cuda-mps-control", "nvidia-cuda-mps-server")
_UNIFIED_MEMORY = "/dev/nvidia-uvm"
_SHARED_DEVICES = ("/dev/nvidiactl", _UNIFIED_MEMORY, "/dev/nvidia-uvm-tools", "/dev/nvidia-caps-imex-channels")
_TOOL_SECONDS = 30

log = logging.getLogger(__name__)


def edits_for(gpus: Sequence[GpuDevice], library_folder: bytes) -> Edits:
    """It blocks."""
    if not gpus:
        return Edits()
    found = find_spec(gpus, on_flaw=lambda flaw: log.warning("ignoring the CDI spec %s", flaw))
    return found[1] if found else _from_driver(gpus, library_folder)


def find_spec(gpus: Sequence[GpuDevice], on_flaw: Callable[[str], None]) -> tuple[Path, Edits] | None:
    """The first that is sound and has all of `gpus`."""
    for path in _spec_files():
        try:
            if edits := _from_spec(_load(path, path.stat().st_mtime_ns), gpus):
                # A spec names each library by its version, so it does not outlive an upgrade of the driver.
                libraries = (mount.source for mount in edits.mounts if ".so" in os.path.basename(mount.source))
                if not (gone := next(filterfalse(os.path.exists, libraries), None)):
                    return path, edits
                on_flaw(f"{path}: it names {gone}, which is gone")
        except (OSError, ValueError, KeyError, TypeError, AttributeError, yaml.YAMLError) as error:
            on_flaw(f"{path}: it cannot be read ({type(error).__name__}: {' '.join(str(error).split())})")
    return None


def _spec_files() -> Iterator[Path]:
    for folder in reversed(os.environ.get(_CDI_VARIABLE, _CDI_FOLDERS).split(":")):
        yield from sorted(path for path in Path(folder).glob("*") if path.suffix in (".json", ".yaml"))


@functools.lru_cache(maxsize=16)
def _load(path: Path, version: int) -> Any:
    return (json.loads if path.suffix == ".json" else yaml.safe_load)(path.read_bytes())


def _from_spec(spec: Any, gpus: Sequence[GpuDevice]) -> Edits | None:
    """None unless it has all of them."""
    if spec["kind"] != _CDI_KIND:
        return None
    named = {str(device["name"]): device for device in spec["devices"]}
    devices = [named.get(device.gpu.uuid) or named.get(str(device.gpu.index)) for device in gpus]
    if not all(devices):
        return None
    edits = Edits()
    for part in filter(None, (spec, *devices)):
        _add(edits, part.get("containerEdits") or {})
    return edits


def _add(edits: Edits, given: Any) -> None:
    # A user cannot make a device node, but can bind the host's.
    for node in given.get("deviceNodes", ()):
        edits.mounts.append(bind(node.get("hostPath") or node["path"], node["path"]))
    for mount in given.get("mounts", ()):
        edits.mounts.append(bind(mount["hostPath"], mount["containerPath"], mount.get("options", ())))
    for hook in given.get("hooks", ()):
        fields = {name: hook[name] for name in ("path", "args", "env", "timeout") if name in hook}
        edits.hooks.setdefault(hook["hookName"], []).append(fields)
    edits.variables |= dict(entry.split("=", 1) for entry in given.get("env", ()))


def _from_driver(gpus: Sequence[GpuDevice], library_folder: bytes) -> Edits:
    libraries = _driver_libraries(library_folder)
    if not libraries:
        raise StokerError("cannot find the NVIDIA driver's libraries for the container; `nvidia-ctk cdi generate` can")
    if not os.path.exists(_UNIFIED_MEMORY):
        # CUDA would do this at its first use, but cannot from inside.
        _try_to_run("nvidia-modprobe", "--unified-memory", "--create-nvidia-device-file=0")
    devices = [*_SHARED_DEVICES, *(f"/dev/nvidia{gpu.minor}" for gpu in gpus if gpu.HasField("minor"))]
    devices += (f"/dev/nvidia-caps/nvidia-cap{minor}" for gpu in gpus for minor in gpu.capabilities)
    programs = {name: path for name in _PROGRAMS if (path := find_program(name))}
    mounts = [bind(device) for device in dict.fromkeys(devices) if os.path.exists(device)]
    mounts += [bind(path, f"{_LIBRARY_FOLDER}/{name}", ["ro"]) for name, path in libraries.items()]
    mounts += [bind(path, f"{_PROGRAM_FOLDER}/{name}", ["ro"]) for name, path in programs.items()]
    return Edits(mounts, search_paths={"LD_LIBRARY_PATH": _LIBRARY_FOLDER, "PATH": _PROGRAM_FOLDER})


def _driver_libraries(folder: bytes) -> dict[str, str]:
    found = Path(os.fsdecode(folder)).iterdir() if folder else ()
    return {path.name: str(path) for path in found if _LIBRARY.fullmatch(path.name) and path.exists()}


def find_program(name: str) -> str | None:
    return shutil.which(name) or shutil.which(name, path=SYSTEM_PATH)


def _try_to_run(name: str, *arguments: str) -> None:
    if program := find_program(name):
        with suppress(OSError, subprocess.TimeoutExpired):
            subprocess.run([program, *arguments], capture_output=True, check=False, timeout=_TOOL_SECONDS)
