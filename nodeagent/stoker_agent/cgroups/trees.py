"""The kinds of hierarchy, and the files that each has for limits and measurements."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from stoker_agent.cgroups import devices
from stoker_agent.cgroups.devices import Device
from stoker_agent.cgroups.files import read, write, write_if_present
from stoker_agent.cgroups.homes import UNIFIED, vacate

ENFORCEABLE = frozenset({"cpus", "memory", "processes", "gpus"})
_CONTROLLERS = {"cpuset": "cpus", "memory": "memory", "pids": "processes"}


@dataclass(frozen=True)
class Limits:
    """What is left empty is not limited."""

    processors: Sequence[int] = ()
    memory_bytes: int = 0
    # Threads count too.
    processes: int = 0
    # All others are allowed, so that InfiniBand, FUSE and the rest still work.
    denied_devices: Sequence[Device] = ()


class Tree:
    """One hierarchy, from the node's own folder in it."""

    # Moving the one thread of a new process spares the kernel a global lock that takes milliseconds.
    entrance = "tasks"
    # The file with the oom_kill line, and the lines of memory.stat that are not mere cache.
    oom_counter = ""
    resident_keys: tuple[str, ...] = ()

    def __init__(self, base: Path) -> None:
        self.base = base

    def make(self, folder: Path, leaf: bool) -> None:
        folder.mkdir(exist_ok=True)

    def limit(self, folder: Path, limits: Limits) -> None:
        raise NotImplementedError

    def enforces(self) -> set[str]:
        raise NotImplementedError


class UnifiedTree(Tree):
    entrance = "cgroup.procs"
    oom_counter = "memory.events"
    resident_keys = ("anon", "shmem")

    def make(self, folder: Path, leaf: bool) -> None:
        folder.mkdir(exist_ok=True)
        if folder == self.base:
            vacate(folder.parent)
            _hand_down_controllers(folder.parent)
        if not leaf:
            _hand_down_controllers(folder)

    def limit(self, folder: Path, limits: Limits) -> None:
        settings: dict[str, tuple[str, object]] = {
            "cpus": ("cpuset.cpus", _listed(limits.processors)),
            "memory": ("memory.max", limits.memory_bytes),
            "processes": ("pids.max", limits.processes),
        }
        for resource, (name, value) in settings.items():
            if value and resource in self._abilities:
                write(folder / name, value)
        if limits.memory_bytes:
            write_if_present(folder / "memory.swap.max", 0)
        if limits.denied_devices and "gpus" in self._abilities:
            devices.deny(folder, limits.denied_devices)

    def enforces(self) -> set[str]:
        return self._abilities

    @cached_property
    def _abilities(self) -> set[str]:
        handed_down = read(self.base / "cgroup.subtree_control").split()
        found = {resource for controller, resource in _CONTROLLERS.items() if controller in handed_down}
        # It takes root, a kernel with BPF, and no program above that forbids another.
        with suppress(OSError):
            (trial := self.base / "trial").mkdir(exist_ok=True)
            try:
                devices.deny(trial, [])
                found.add("gpus")
            finally:
                trial.rmdir()
        return found


class MemoryTree(Tree):
    oom_counter = "memory.oom_control"
    resident_keys = ("total_rss", "total_shmem")

    def limit(self, folder: Path, limits: Limits) -> None:
        if limits.memory_bytes:
            write(folder / "memory.limit_in_bytes", limits.memory_bytes)
            try:
                write(folder / "memory.memsw.limit_in_bytes", limits.memory_bytes)
            except FileNotFoundError:
                # Swap is not counted here, so a job could spill into it without end.
                write_if_present(folder / "memory.swappiness", 0)

    def enforces(self) -> set[str]:
        return {"memory"}


class CpusetTree(Tree):
    def make(self, folder: Path, leaf: bool) -> None:
        folder.mkdir(exist_ok=True)
        # A new cpuset is empty, and takes no process until both are filled.
        for name in ("cpuset.cpus", "cpuset.mems"):
            if not read(folder / name).strip():
                write(folder / name, read(folder.parent / name))

    def limit(self, folder: Path, limits: Limits) -> None:
        if limits.processors:
            write(folder / "cpuset.cpus", _listed(limits.processors))

    def enforces(self) -> set[str]:
        return {"cpus"}


class PidsTree(Tree):
    def limit(self, folder: Path, limits: Limits) -> None:
        if limits.processes:
            write(folder / "pids.max", limits.processes)

    def enforces(self) -> set[str]:
        return {"processes"}


class DevicesTree(Tree):
    def limit(self, folder: Path, limits: Limits) -> None:
        for major, minor in limits.denied_devices:
            write(folder / "devices.deny", f"c {major}:{minor} rwm")

    def enforces(self) -> set[str]:
        return {"gpus"}


KINDS: dict[str, type[Tree]] = {
    UNIFIED: UnifiedTree,
    "memory": MemoryTree,
    "cpuset": CpusetTree,
    "pids": PidsTree,
    "devices": DevicesTree,
}


def _hand_down_controllers(folder: Path) -> None:
    """Any may be missing, if it was not delegated.

    Beside processes the kernel refuses memory, but would take the others, and then let nothing into any child.
    """
    if read(folder / "cgroup.procs") and (folder / "cgroup.type").exists():
        return
    if offered := _CONTROLLERS.keys() & read(folder / "cgroup.controllers").split():
        with suppress(OSError):
            write(folder / "cgroup.subtree_control", " ".join(f"+{controller}" for controller in offered))


def _listed(processors: Sequence[int]) -> str:
    return ",".join(map(str, sorted(set(processors))))
