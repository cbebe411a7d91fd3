"""The limits that the agent itself runs under, as in a container or a systemd slice."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath


@dataclass(frozen=True)
class Limits:
    """None means no limit."""

    cpus: int | None
    memory_bytes: int | None


def own_limits(membership: Path = Path("/proc/self/cgroup"), mounts: Path = Path("/sys/fs/cgroup")) -> Limits:
    """The tightest limits on this process's cgroups and their ancestors, under v2, v1 or both."""
    cpus, memory = [], []
    for folder in _cgroups(membership, mounts):
        memory += _numbers(folder, "memory.max") + _numbers(folder, "memory.limit_in_bytes")
        match _numbers(folder, "cpu.max") or _numbers(folder, "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period]:
                cpus.append(max(1, quota // period))
    return Limits(min(cpus, default=None), min(memory, default=None))


def process_capacity() -> int:
    """How many processes and threads the kernel allows at once."""
    return min(_numbers(Path("/proc/sys/kernel"), "pid_max", "threads-max"), default=0)


def _cgroups(membership: Path, mounts: Path) -> Iterator[Path]:
    """Some may not exist: a container can be told its full path and yet see its own cgroup as the root."""
    for line in _read(membership).splitlines():
        _, controllers, path = line.split(":", 2)
        own = PurePosixPath(path.lstrip("/"))
        for level in (own, *own.parents):
            yield mounts / controllers / level


def _numbers(folder: Path, *names: str) -> list[int]:
    """The words of these files that are limits. "max" and -1 are the two ways to say that there is none."""
    return [int(word) for name in names for word in _read(folder / name).split() if word.isdigit()]


def _read(path: Path) -> str:
    with suppress(OSError):
        return path.read_text(errors="surrogateescape")
    return ""
