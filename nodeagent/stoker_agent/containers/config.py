"""The OCI runtime's config.json.

Tasks join a container instead of being started by its runtime, so this describes mounts and little else.
"""

import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from stoker.errors import StokerError
from stoker.layout import Layout
from stoker_agent.holder.container import outer_uid, root_of, tmp_of
from stoker_agent.keeper.protocol import Account

# The recursive forms also reach mounts below the source, and leave alone the flags that a user may not change.
_FLAGS = {"ro": "rro", "nosuid": "rnosuid", "nodev": "rnodev", "noexec": "rnoexec"}
# Every mount is a recursive bind that follows the host, on a mount point that is made as needed.
_IMPLIED_FLAGS = {"rw", "bind", "rbind", "private", "rprivate", "slave", "rslave"}
_NETWORK_FILES = ("/etc/hosts", "/etc/resolv.conf")
_INFINIBAND = "/dev/infiniband"


@dataclass(frozen=True)
class Mount:
    source: str
    target: str
    options: Sequence[str] = ()
    kind: str = "bind"


@dataclass
class Edits:
    """What a container needs for its devices."""

    mounts: list[Mount] = field(default_factory=list)
    # As in config.json.
    hooks: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)
    # Folders to add to the variables with these names.
    search_paths: dict[str, str] = field(default_factory=dict)


def bind(source: str, target: str = "", flags: Iterable[str] = ()) -> Mount:
    """Flags that mean nothing for a bind are left out."""
    return Mount(source, target or source, ["rbind", *(_FLAGS[flag] for flag in flags if flag in _FLAGS)])


def users_bind(source: str, target: str, flags: Sequence[str]) -> Mount:
    for flag in flags:
        if flag not in _FLAGS and flag not in _IMPLIED_FLAGS and not flag.startswith("x-create="):
            raise StokerError(f"cannot mount {source}: the flag {flag} is not supported; use {', '.join(_FLAGS)} or rw")
    target = os.path.normpath(f"/{(target or source).lstrip('/')}")
    if target == "/":
        raise StokerError(f"cannot mount {source} over the container's root")
    return bind(source, target, flags)


def system_mounts(layer: str, shared_memory_mb: int) -> list[Mount]:
    # What is written to /dev/shm counts as the job's memory, so the job's limit is the only one that it needs.
    size = [f"size={shared_memory_mb}m"] if shared_memory_mb else []
    return [
        # The host's processes and network, so that MPI, NCCL and nvidia-smi see what they do outside.
        bind("/proc"),
        bind("/sys", flags=["ro"]),
        Mount("tmpfs", "/dev", ["nosuid", "mode=755", "size=64m"], "tmpfs"),
        Mount("devpts", "/dev/pts", ["nosuid", "noexec", "newinstance", "ptmxmode=0666", "mode=0620"], "devpts"),
        Mount("shm", "/dev/shm", ["nosuid", "nodev", "mode=1777", *size], "tmpfs"),
        bind(tmp_of(layer), "/tmp"),
        *(bind(path, flags=["ro"]) for path in _NETWORK_FILES if os.path.exists(path)),
        *([bind(_INFINIBAND)] if os.path.isdir(_INFINIBAND) else []),
    ]


def command_mounts(layout: Layout, account: Account) -> list[Mount]:
    """Slurm's commands. They look for their server under the id that they have, which may be root's."""
    own = str(layout.user_run(account.uid))
    return [
        bind(str(layout.bin), flags=["ro"]),
        bind(str(layout.run)),
        Mount("tmpfs", os.path.dirname(own), ["mode=755", "size=4k"], "tmpfs"),
        *(bind(own, str(layout.user_run(uid))) for uid in {0, account.uid}),
    ]


def with_plain_flags(mount: Mount) -> Mount:
    """For crun, which fails to set the recursive ones on a file."""
    plain = {recursive: flag for flag, recursive in _FLAGS.items()}
    return replace(mount, options=[plain.get(option, option) for option in mount.options])


def render(layer: str, account: Account, mounts: Sequence[Mount], edits: Edits, program: str, read_only: bool) -> str:
    """`program` must exist in the container, and is never run. Of two mounts at one target, the later is seen."""
    if unusable := next((mount for mount in mounts if not _is_utf8(mount.source + mount.target)), None):
        raise StokerError(f"cannot mount {unusable.source}: a container runtime takes only paths in UTF-8")
    outermost_first = sorted(mounts, key=lambda mount: mount.target.count("/"))
    config = {
        "ociVersion": "1.0.2",
        "root": {"path": root_of(layer), "readonly": read_only},
        "process": {"args": [program], "cwd": "/", "user": {"uid": 0, "gid": 0}, "noNewPrivileges": True},
        "mounts": [
            {"source": mount.source, "destination": mount.target, "type": mount.kind, "options": mount.options}
            for mount in outermost_first
        ],
        "hooks": edits.hooks,
        "linux": {
            # No task joins the PID namespace, but a runtime without cgroups wants one.
            "namespaces": [{"type": kind} for kind in ("user", "mount", "pid")],
            "uidMappings": [{"containerID": 0, "hostID": outer_uid(account.uid), "size": 1}],
            "gidMappings": [{"containerID": 0, "hostID": account.gid, "size": 1}],
        },
    }
    return json.dumps(config)


def _is_utf8(path: str) -> bool:
    return not any("\ud800" <= character <= "\udfff" for character in path)
