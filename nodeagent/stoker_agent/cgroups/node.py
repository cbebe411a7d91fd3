"""One node's cgroups, across all the hierarchies that it can write to."""

import asyncio
import errno
import hashlib
import json
import os
import signal
from contextlib import suppress
from pathlib import Path

from stoker.files import write_durably
from stoker.jobs import step_name
from stoker_agent.cgroups.files import members, read, write
from stoker_agent.cgroups.homes import UNIFIED, find_homes, shelter
from stoker_agent.cgroups.trees import KINDS, Limits, Tree
from stoker_agent.core.state import JobKey, StepKey
from stoker_agent.keeper.processes import send

_BASES_FILE = "cgroups.json"
_FIRST_RETRY_SECONDS, _LAST_RETRY_SECONDS = 0.005, 1


class Cgroups:
    def __init__(self, bases: dict[str, Path]) -> None:
        """Make the folders in `bases`, and use those that could be made."""
        self._trees: dict[str, Tree] = {}
        for kind in sorted(bases, key=lambda kind: kind == UNIFIED):
            # On a hybrid host the unified tree has nothing to add to the memory tree.
            if kind != UNIFIED or "memory" not in self._trees:
                with suppress(OSError):
                    tree = KINDS[kind](bases[kind])
                    tree.make(tree.base, leaf=False)
                    self._trees[kind] = tree
        # The tree that every process joins. The others are joined only to be limited.
        self._tracker = self._trees.get("memory") or self._trees.get(UNIFIED)

    @classmethod
    def of_node(cls, folder: Path) -> "Cgroups":
        """An agent may be restarted from another cgroup, so bases that are still there stay in use."""
        name = f"stoker-{folder.name}-{hashlib.sha256(os.fsencode(folder)).hexdigest()[:12]}"
        bases = _bases_named(name) | _earlier_bases(folder)
        write_durably(folder / _BASES_FILE, json.dumps(bases, default=str).encode())
        return cls(bases)

    def enforces(self) -> set[str]:
        """Among ENFORCEABLE."""
        return set[str]().union(*(tree.enforces() for tree in self._trees.values()))

    def features(self) -> set[str]:
        return self.enforces() | ({"tracking"} if self._tracker else set())

    def adopt_keeper(self, pid: int) -> None:
        """It belongs with the jobs, where nothing that is done to the agent's unit reaches it."""
        if tree := self._trees.get(UNIFIED):
            shelter(tree.base.parent, pid)

    def make_job(self, key: JobKey, limits: Limits | None) -> None:
        """`limits` is None for a job that is not enforced, which may as well go without a cgroup as fail for one."""
        self._make(_job_name(key), limits, leaf=False)

    def make_step(self, key: StepKey, limits: Limits | None) -> list[str]:
        """Returns the files by which a process joins."""
        return self._make(_step_name(key), limits, leaf=True)

    def make_volume_servers(self, key: JobKey, limits: Limits | None) -> list[str]:
        """Beside the job's own, which is emptied before its volumes are flushed."""
        return self._make(f"volumes-{key}", limits, leaf=True)

    def oom_counter(self, key: StepKey) -> str:
        return f"{self._tracker.base}/{_step_name(key)}/{self._tracker.oom_counter}" if self._tracker else ""

    def resident_bytes(self, key: StepKey) -> int | None:
        if not self._tracker or not (text := read(self._tracker.base / _step_name(key) / "memory.stat")):
            return None
        lines = map(str.split, text.splitlines())
        return sum(int(line[1]) for line in lines if line[0] in self._tracker.resident_keys)

    async def remove_step(self, key: StepKey) -> None:
        await self._remove(_step_name(key))

    async def remove_job(self, key: JobKey) -> None:
        await self._remove(_job_name(key))

    async def remove_volume_servers(self, key: JobKey) -> None:
        await self._remove(f"volumes-{key}")

    async def remove_all(self) -> None:
        await self._remove("")

    def remove_if_unused(self) -> None:
        for tree in self._trees.values():
            with suppress(OSError):
                tree.base.rmdir()

    def _make(self, name: str, limits: Limits | None, leaf: bool) -> list[str]:
        trees = [tree for tree in self._trees.values() if limits or tree is self._tracker]
        try:
            for tree in trees:
                tree.make(folder := tree.base / name, leaf)
                if limits:
                    tree.limit(folder, limits)
        except OSError:
            if limits:
                raise
            return []
        return [f"{tree.base}/{name}/{tree.entrance}" for tree in trees]

    async def _remove(self, name: str) -> None:
        """Kill whatever is in it. This lasts for as long as a process will not die."""
        delay = _FIRST_RETRY_SECONDS
        for tree in self._trees.values():
            while not _try_to_remove(f"{tree.base}/{name}"):
                await asyncio.sleep(delay)
                delay = min(2 * delay, _LAST_RETRY_SECONDS)


def probe() -> tuple[str, set[str]]:
    """The host's kind of cgroups, and which of ENFORCEABLE and "tracking" they give this process."""
    own = _bases_named(f"stoker-probe-{os.getpid()}")
    cgroups = Cgroups(own)
    features = cgroups.features()
    cgroups.remove_if_unused()
    if UNIFIED in own:
        return "hybrid" if len(own) > 1 else "v2", features
    return "v1" if own else "none", features


def _bases_named(name: str) -> dict[str, Path]:
    return {kind: home / name for kind, home in find_homes().items() if kind in KINDS}


def _earlier_bases(folder: Path) -> dict[str, Path]:
    saved = json.loads(read(folder / _BASES_FILE) or "{}")
    return {kind: Path(base) for kind, base in saved.items() if kind in KINDS and os.access(base, os.W_OK)}


def _job_name(key: JobKey) -> str:
    return f"job-{key}"


def _step_name(key: StepKey) -> str:
    leaf = f"shell{key.step_id}" if key.is_shell else f"step-{step_name(key.step_id)}"
    return f"{_job_name(key.job)}/{leaf}"


def _try_to_remove(folder: str) -> bool:
    if _remove_empty(folder):
        return True
    with suppress(OSError):
        write(Path(folder, "cgroup.kill"), 1)
    for inner, _, _ in os.walk(folder, topdown=False):
        send(members(Path(inner)), signal.SIGKILL)
        _remove_empty(inner)
    return not os.path.exists(folder)


def _remove_empty(folder: str) -> bool:
    try:
        os.rmdir(folder)
    except OSError as error:
        return error.errno not in (errno.EBUSY, errno.ENOTEMPTY)
    return True
