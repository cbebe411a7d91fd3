"""How far each GPU is from the others, and which processors are near it."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import pynvml

from stoker_agent.inventory.queries import optional
from stoker_protos.cluster_pb2 import GpuDevice

# NVML's levels run from 0, for one board, to 50, for different sockets.
_LEVEL_STEP, _WITHOUT_NVLINK = 10, 10
_MASK_WORDS, _WORD_BITS = 64, 64


class Links:
    """The wiring does not change, so each question is asked once."""

    def __init__(self) -> None:
        self._distances: dict[tuple[str, str], int] = {}
        self._processors: dict[str, list[int]] = {}

    def describe(self, devices: list[GpuDevice], handles: Mapping[int, Any]) -> None:
        """`near_cpus` gets the kernel's numbers."""
        by_index = {device.gpu.index: device for device in devices}
        for index, device in by_index.items():
            # The next survey will report a GPU that is lost meanwhile.
            with suppress(pynvml.NVMLError_GpuIsLost):
                if device.gpu.uuid not in self._processors:
                    self._processors[device.gpu.uuid] = _near_processors(handles[index])
                device.near_cpus.extend(self._processors[device.gpu.uuid])
                others = (by_index.get(other, device) for other in range(max(by_index) + 1))
                distances = [self._between(device, other, handles) for other in others]
                device.distances.extend(distances)
        # If all are equally far apart, there is nothing to choose by.
        if len({distance for device in devices for distance in device.distances if distance}) < 2:
            for device in devices:
                device.ClearField("distances")

    def _between(self, one: GpuDevice, other: GpuDevice, handles: Mapping[int, Any]) -> int:
        pair = one.gpu.uuid, other.gpu.uuid
        if one is not other and pair not in self._distances:
            self._distances[pair] = _distance(handles[one.gpu.index], handles[other.gpu.index])
        return self._distances.get(pair, 0)


def _distance(one: Any, other: Any) -> int:
    level = optional(pynvml.nvmlDeviceGetTopologyCommonAncestor, one, other)
    level = pynvml.NVML_TOPOLOGY_SYSTEM if level is None else level
    # Unlike the state of each link, this also sees through an NVSwitch.
    status = optional(pynvml.nvmlDeviceGetP2PStatus, one, other, pynvml.NVML_P2P_CAPS_INDEX_NVLINK)
    return int(1 + level // _LEVEL_STEP if status == pynvml.NVML_P2P_STATUS_OK else _WITHOUT_NVLINK + level)


def _near_processors(handle: Any) -> list[int]:
    words = optional(pynvml.nvmlDeviceGetCpuAffinity, handle, _MASK_WORDS) or ()
    return [
        _WORD_BITS * n + bit for n, word in enumerate(words) if word for bit in range(_WORD_BITS) if word >> bit & 1
    ]
