"""Where in each hierarchy a node's cgroups go.

Under v2 a cgroup holds either processes or children with limits. systemd starts a service in its
unit's own cgroup, so it cannot restart one that has such children, and jobs get a unit of their own.
"""

import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from stoker_agent.cgroups.files import members, read, write

UNIFIED = "unified"
JOBS_UNIT = "stoker.slice/stoker-jobs.service"
# For the processes of a home itself, the keeper among them.
_DAEMONS = "stoker-daemons"
# Each pass leaves only the children that were born during it.
_VACATING_PASSES = 20
_ANSWER_SECONDS = 10


def find_homes() -> dict[str, Path]:
    """By controller, or UNIFIED: the jobs' unit if it runs and is ours to write to, or else this process's cgroup."""
    memberships: dict[str, PurePosixPath] = {}
    for line in read(Path("/proc/self/cgroup")).splitlines():
        _, controllers, path = line.split(":", 2)
        memberships |= dict.fromkeys(controllers.split(",") if controllers else [UNIFIED], PurePosixPath(path))
    found: dict[str, Path] = {}
    for kind, root, mount_point in _mounts():
        if kind == UNIFIED and os.access(mount_point / JOBS_UNIT, os.W_OK):
            found.setdefault(kind, mount_point / JOBS_UNIT)
        elif kind in memberships and memberships[kind].is_relative_to(root):
            own = mount_point / memberships[kind].relative_to(root)
            found.setdefault(kind, own.parent if own.name == _DAEMONS else own)
    return found


def vacate(home: Path) -> None:
    """Move a v2 home's processes into a leaf, if it has been delegated. Any other is not ours to rearrange."""
    if not members(home) or not _is_delegated(home):
        return
    (home / _DAEMONS).mkdir(exist_ok=True)
    for _ in range(_VACATING_PASSES):
        if not (pids := members(home)):
            return
        for pid in pids:
            shelter(home, pid)


def shelter(home: Path, pid: int) -> None:
    """Put a process among the daemons of a home that has been vacated."""
    with suppress(OSError):
        write(home / _DAEMONS / "cgroup.procs", pid)


def _is_delegated(cgroup: Path) -> bool:
    """systemd marks what it delegates. An older one may not, above all for a user's own units, and is asked."""
    for mark in ("user.delegate", "trusted.delegate"):
        with suppress(OSError):
            return os.getxattr(cgroup, mark) == b"1"
    if cgroup.suffix in (".scope", ".service"):
        manager = "--user" if any(part.startswith("user@") for part in cgroup.parent.parts) else "--system"
        question = ["systemctl", manager, "show", "--property=Delegate", "--value", "--", cgroup.name]
        with suppress(OSError, subprocess.TimeoutExpired):
            return subprocess.run(question, capture_output=True, timeout=_ANSWER_SECONDS).stdout.strip() == b"yes"
    return False


def _mounts() -> Iterator[tuple[str, str, Path]]:
    for line in read(Path("/proc/self/mountinfo")).splitlines():
        own, _, common = line.partition(" - ")
        file_system, options = common.split()[0], common.split()[-1]
        root, mount_point = (re.sub(r"\\(\d{3})", lambda code: chr(int(code[1], 8)), path) for path in own.split()[3:5])
        for kind in {"cgroup2": [UNIFIED], "cgroup": options.split(",")}.get(file_system, []):
            yield kind, root, Path(mount_point)
