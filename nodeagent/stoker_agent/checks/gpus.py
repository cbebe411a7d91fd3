"""The driver, its GPUs, the CUDA that it supports, and how containers get them."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from stoker.findings import Finding, fault, limited, sound
from stoker.text import counted
from stoker_agent.containers.gpus import find_spec
from stoker_agent.inventory.driver import Driver
from stoker_protos.cluster_pb2 import GpuSurvey

_NVIDIA, _DISPLAY_CONTROLLERS = "0x10de", "0x03"
# TensorFlow's and PyTorch's wheels bring a CUDA 12 of their own, which runs on any driver for 12.0 or later.
_WANTED_CUDA = 12000
_GENERATE = "Run `nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml`, now and after each upgrade of the driver."


def examine(patience_seconds: float) -> Iterator[Finding]:
    survey = Driver(patience_seconds).survey()
    if survey.remedy:
        yield fault("driver", survey.faults[0], survey.remedy)
    elif survey.driver_version or survey.gpus:
        yield sound("driver", f"{survey.driver_version}; its kernel module and library match")
        yield from _devices(survey)
        yield _cuda(survey)
        if survey.gpus:
            yield _cdi(survey)
    elif cards := _cards():
        fix = "Install NVIDIA's driver, and reboot. In a container, start it with the host's GPUs."
        yield limited("driver", f"none, though the machine has {counted(cards, 'NVIDIA GPU')}", fix)
    else:
        yield sound("driver", "no NVIDIA GPU and no driver, so this is a CPU node")


def _devices(survey: GpuSurvey) -> Iterator[Finding]:
    if survey.gpus:
        models = Counter(device.model for device in survey.gpus)
        yield sound("gpus", ", ".join(f"{count} x {model}" for model, count in models.items()))
    elif not survey.faults:
        yield limited("gpus", "the driver shows none", "If there should be some, see `dmesg | grep NVRM`.")
    for cause in survey.faults:
        yield fault("gpus", cause, "Turn the machine off and on. If it comes back, check the card's seat and power.")
    for device in survey.gpus:
        index = device.gpu.index
        if device.row_remapping_failed:
            yield fault("gpus", f"GPU {index} has failed to remap a row of its memory", "Have the card replaced.")
        elif errors := device.uncorrectable_ecc_errors:
            detail = f"GPU {index} has had {counted(errors, 'uncorrectable ECC error')} since the driver was loaded"
            yield limited("gpus", detail, f"When it is idle, reset it with `nvidia-smi -r -i {index}`.")


def _cuda(survey: GpuSurvey) -> Finding:
    if not (version := survey.cuda_version):
        return limited("cuda", "the driver names no CUDA version", "Install its libcuda, in the driver's own version.")
    detail = f"the driver supports CUDA up to {version // 1000}.{version % 1000 // 10}"
    if version < _WANTED_CUDA:
        return limited("cuda", f"{detail}, and today's frameworks need 12", "Install driver 525 or later, and reboot.")
    return sound("cuda", detail)


def _cdi(survey: GpuSurvey) -> Finding:
    flaws: list[str] = []
    if found := find_spec(survey.gpus, flaws.append):
        return sound("cdi", f"{found[0]} describes every GPU")
    if flaws:
        return limited("cdi", f"containers do without {'; '.join(flaws)}", _GENERATE)
    return sound("cdi", "no spec has every GPU, so containers get the driver's libraries as they are found")


def _cards() -> int:
    count = 0
    for device in Path("/sys/bus/pci/devices").glob("*"):
        with suppress(OSError):
            vendor, kind = ((device / name).read_text() for name in ("vendor", "class"))
            count += vendor.startswith(_NVIDIA) and kind.startswith(_DISPLAY_CONTROLLERS)
    return count
