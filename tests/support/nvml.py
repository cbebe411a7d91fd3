"""A stand-in for NVIDIA's driver library, which the real pynvml loads in place of it.

driver = StandInDriver(tmp_path, [StandInGpu(), StandInGpu()])
cluster = make_cluster(env=driver.env)
driver.gpus[0].utilization = 90
driver.save()
"""

import os
import subprocess
from dataclasses import dataclass, field
from pathlib import Path
from uuid import uuid4

import pynvml

from tests.support.cluster import need

GIB = 2**30
# What NVML gives for the memory of a process that it cannot measure.
NOT_AVAILABLE = 2**64 - 1


@dataclass
class StandInGpu:
    """A figure that is None is not supported. `error` is an NVML code with which every call fails."""

    model: str = "NVIDIA A100-SXM4-80GB"
    uuid: str = field(default_factory=lambda: f"GPU-{uuid4()}")
    minor: int | None = None
    memory: int | None = 80 * GIB
    utilization: int | None = 0
    # Bytes by pid.
    processes: dict[int, int] = field(default_factory=dict)
    error: int | None = None
    memory_traffic: int = 0
    temperature: int | None = 35
    corrected_errors: int | None = 0
    uncorrectable_errors: int | None = 0
    # Correctable, uncorrectable, pending and failed.
    remapped_rows: tuple[int, int, int, int] | None = (0, 0, 0, 0)
    event_types: int | None = pynvml.nvmlEventTypeXidCriticalError | pynvml.nvmlEventTypeDoubleBitEccError
    # By the other GPU's position: NVML's level for the way over PCIe, and those that an NVLink reaches.
    ancestors: dict[int, int] = field(default_factory=dict)
    nvlinks: tuple[int, ...] = ()
    # A mask of the processors near it.
    affinity: int | None = None
    # In MIG mode: profiles such as "1g.10gb", by slot.
    slices: dict[int, str] | None = None

    def slice_uuid(self, slot):
        return f"MIG-{self.uuid.removeprefix('GPU-')}-{slot}"

    def slice_states(self, position):
        for slot, profile in (self.slices or {}).items():
            own = 100 + 8 * position + slot
            piece = StandInGpu(f"{self.model} MIG {profile}", self.slice_uuid(slot), memory=10 * GIB, utilization=None)
            yield f"{position}.slice_{slot}", own
            yield from ((f"{own}.{key}", value) for key, value in piece.state().items())
            yield f"{own}.compute_slices", profile[0]

    def state(self):
        used = sum(size for size in self.processes.values() if size != NOT_AVAILABLE)
        return vars(self) | {
            **{f"ancestor_{other}": level for other, level in self.ancestors.items()},
            **{f"nvlink_{other}": pynvml.NVML_P2P_STATUS_OK for other in self.nvlinks},
            "slots": None if self.slices is None else 7,
            "memory": self.memory and f"{self.memory} {used}",
            "remapped_rows": self.remapped_rows and " ".join(map(str, self.remapped_rows)),
            "processes": " ".join(f"{pid} {size}" for pid, size in self.processes.items()),
        }


class StandInDriver:
    """A process that starts with `env` finds this driver. It sees a change once that has been saved."""

    VERSION = "580.95.05"

    def __init__(self, folder, gpus=(), error=None):
        self.gpus = list(gpus)
        self.error = error
        self.cuda = 13000
        # True makes every call a segmentation fault.
        self.crashes = False
        self.env = {"LD_LIBRARY_PATH": os.pathsep.join(filter(None, [str(folder), os.environ.get("LD_LIBRARY_PATH")]))}
        self._state = folder / "nvml-state"
        self.xids = folder / "nvml-xids"
        self.xids.touch()
        paths = [f'-DSTATE_PATH="{self._state}"', f'-DXIDS_PATH="{self.xids}"']
        options = ["-shared", "-fPIC", *paths, "-o", folder / "libnvidia-ml.so.1"]
        subprocess.run([need("cc"), *options, Path(__file__).with_suffix(".c")], check=True)
        self.save()

    def save(self):
        state = {"version": self.VERSION, "count": len(self.gpus), "error": self.error, "crashes": self.crashes or None}
        state["cuda"] = self.cuda
        for position, gpu in enumerate(self.gpus):
            state |= {f"{position}.{key}": value for key, value in gpu.state().items()}
            state |= gpu.slice_states(position)
        draft = self._state.with_suffix(".draft")
        draft.write_text("".join(f"{key} {value}\n" for key, value in state.items() if value is not None))
        draft.replace(self._state)

    def raise_xid(self, position, xid):
        """As from the real driver, only those who have registered for the GPU's events by now will hear of it."""
        with self.xids.open("a") as xids:
            xids.write(f"{position} {xid}\n")

    def hang(self):
        """Every call from now on waits for ever, for a pipe that nobody opens."""
        os.mkfifo(draft := self._state.with_suffix(".draft"))
        draft.replace(self._state)
