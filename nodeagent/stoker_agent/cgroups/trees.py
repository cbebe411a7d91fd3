"""The kinds of hierarchy, and the files that each has for limits and measurements."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

UNIFIED = "unified"
# With systemd's DelegateSubgroup=agent the agent starts in this leaf, and the unit's own cgroup is ours to arrange.
_AGENT_LEAF = "agent"
_NVIDIA_MAJOR = 195


@dataclass(frozen=True)
class Limits:
    """What is left empty is not limited."""

    processors: Sequence[int] = ()
    memory_bytes: int = 0
    # The N of each /dev/nvidiaN that may not be opened.
    denied_gpus: Sequence[int] = ()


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
        if folder == self.base:
            _hand_down_controllers(folder.parent)
        folder.mkdir(exist_ok=True)
        if not leaf:
            _hand_down_controllers(folder)

    def limit(self, folder: Path, limits: Limits) -> None:
        if limits.processors:
            _set_if_present(folder / "cpuset.cpus", _listed(limits.processors))
        if limits.memory_bytes:
            _set_if_present(folder / "memory.max", limits.memory_bytes)
            _set_if_present(folder / "memory.swap.max", 0)

    def enforces(self) -> set[str]:
        controllers = read(self.base / "cgroup.subtree_control").split()
        return {name for name, controller in (("cpus", "cpuset"), ("memory", "memory")) if controller in controllers}


class MemoryTree(Tree):
    oom_counter = "memory.oom_control"
    resident_keys = ("total_rss", "total_shmem")

    def limit(self, folder: Path, limits: Limits) -> None:
        if limits.memory_bytes:
            _set(folder / "memory.limit_in_bytes", limits.memory_bytes)
            _set_if_present(folder / "memory.memsw.limit_in_bytes", limits.memory_bytes)

    def enforces(self) -> set[str]:
        return {"memory"}


class CpusetTree(Tree):
    def make(self, folder: Path, leaf: bool) -> None:
        folder.mkdir(exist_ok=True)
        # A new cpuset is empty, and takes no process until both are filled.
        for name in ("cpuset.cpus", "cpuset.mems"):
            if not read(folder / name).strip():
                _set(folder / name, read(folder.parent / name))

    def limit(self, folder: Path, limits: Limits) -> None:
        if limits.processors:
            _set(folder / "cpuset.cpus", _listed(limits.processors))

    def enforces(self) -> set[str]:
        return {"cpus"}


class DevicesTree(Tree):
    def limit(self, folder: Path, limits: Limits) -> None:
        # Only other jobs' GPUs are denied, so that InfiniBand, FUSE and the rest still work.
        for minor in limits.denied_gpus:
            _set(folder / "devices.deny", f"c {_NVIDIA_MAJOR}:{minor} rwm")

    def enforces(self) -> set[str]:
        return {"gpus"}


KINDS: dict[str, type[Tree]] = {
    UNIFIED: UnifiedTree,
    "memory": MemoryTree,
    "cpuset": CpusetTree,
    "devices": DevicesTree,
}


def own_cgroups() -> dict[str, Path]:
    """This process's cgroup in each hierarchy that is mounted and of use."""
    memberships: dict[str, PurePosixPath] = {}
    for line in read(Path("/proc/self/cgroup")).splitlines():
        _, controllers, path = line.split(":", 2)
        memberships |= dict.fromkeys(controllers.split(",") if controllers else [UNIFIED], PurePosixPath(path))
    found: dict[str, Path] = {}
    for kind, root, mount_point in _mounts():
        if kind in KINDS and kind in memberships and memberships[kind].is_relative_to(root):
            found.setdefault(kind, mount_point / memberships[kind].relative_to(root))
    if UNIFIED in found and found[UNIFIED].name == _AGENT_LEAF:
        found[UNIFIED] = found[UNIFIED].parent
    return found


def read(path: Path) -> str:
    with suppress(OSError):
        return path.read_text(errors="surrogateescape")
    return ""


def _mounts() -> Iterator[tuple[str, str, Path]]:
    for line in read(Path("/proc/self/mountinfo")).splitlines():
        own, _, common = line.partition(" - ")
        file_system, options = common.split()[0], common.split()[-1]
        root, mount_point = (re.sub(r"\\(\d{3})", lambda code: chr(int(code[1], 8)), path) for path in own.split()[3:5])
        for kind in {"cgroup2": [UNIFIED], "cgroup": options.split(",")}.get(file_system, []):
            yield kind, root, Path(mount_point)


def _hand_down_controllers(folder: Path) -> None:
    """Each may be refused: it was not delegated, or the cgroup has processes of its own."""
    for controller in ("memory", "cpuset"):
        with suppress(OSError):
            _set(folder / "cgroup.subtree_control", f"+{controller}")


def _listed(processors: Sequence[int]) -> str:
    return ",".join(map(str, sorted(set(processors))))


def _set(path: Path, value: object) -> None:
    descriptor = os.open(path, os.O_WRONLY)
    try:
        os.write(descriptor, str(value).encode())
    finally:
        os.close(descriptor)


def _set_if_present(path: Path, value: object) -> None:
    with suppress(FileNotFoundError):
        _set(path, value)
