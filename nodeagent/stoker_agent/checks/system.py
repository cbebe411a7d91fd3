"""What jobs need of the operating system: cgroups, a container runtime and room on disk."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from stoker.findings import Finding, fault, limited, sound
from stoker.units import format_bytes
from stoker_agent.cgroups import probe
from stoker_agent.containers.gpus import find_program
from stoker_agent.containers.plans import RUNTIMES
from stoker_agent.disks import Disks
from stoker_agent.hooks.scratch import scratch_root

_LIMITS = {"cpus": "CPUs", "memory": "memory", "processes": "processes", "gpus": "GPUs"}
_IMAGE_TOOLS = {"skopeo": "skopeo", "umoci": "umoci", "unsquashfs": "squashfs-tools"}
_OLDEST_KERNEL = (5, 12)
# Each keeps ordinary users from making user namespaces: its value when it does, and one with which it does not.
_SWITCHES = {
    "user.max_user_namespaces": ("0", "15000"),
    "kernel.unprivileged_userns_clone": ("0", "1"),
    "kernel.apparmor_restrict_unprivileged_userns": ("1", "0"),
}
# A training image takes about this much while it is unpacked.
_COMFORTABLE_BYTES = 10 << 30


def cgroups() -> Iterator[Finding]:
    """For an agent that this user starts from here. One under systemd has the cgroup that its unit delegates."""
    version, abilities = probe()
    held = ", ".join(noun for limit, noun in _LIMITS.items() if limit in abilities)
    free = ", ".join(noun for limit, noun in _LIMITS.items() if limit not in abilities)
    parts = [
        version if abilities else "none that this user may write to",
        held and f"can enforce {held}",
        free and f"counted but not enforced: {free}",
    ]
    detail = "; ".join(filter(None, parts))
    scope = f"systemd-run{' --user' if os.geteuid() else ''} --scope -p Delegate=yes"
    fix = f"On a shared machine, run the agent as root by its systemd unit, or else under `{scope}`."
    yield limited("cgroups", detail, fix) if free else sound("cgroups", detail)


def containers() -> Iterator[Finding]:
    yield from list(_hindrances()) or [_runtime()]


def disks(folder: Path) -> Iterator[Finding]:
    """A folder that does not exist yet will be on the disk of the nearest one above it."""
    own, scratch = next(filter(os.path.exists, (folder, *folder.parents))), Path(scratch_root())
    # One finding for each disk.
    for path in {path.stat().st_dev: path for path in (scratch, own)}.values():
        free = shutil.disk_usage(path).free
        fix = f"Make room: `du -xh --max-depth=1 {path}` shows what takes it, and `df -i` whether files are too many."
        if Disks([path]).full():
            yield fault("disk", f"the disk of {path} is full", fix)
        elif os.statvfs(path).f_flag & os.ST_RDONLY:
            yield fault("disk", f"the disk of {path} is read-only", "See `dmesg` for errors, and mount it for writing.")
        elif free < _COMFORTABLE_BYTES:
            yield limited("disk", f"only {format_bytes(free)} free for {path}", fix)
        else:
            yield sound("disk", f"{format_bytes(free)} free for {path}")


def _hindrances() -> Iterator[Finding]:
    if not any(map(find_program, RUNTIMES)):
        fix = f"For --container-image, install {RUNTIMES[0]}, {', '.join(_IMAGE_TOOLS.values())}."
        yield limited("containers", "there is no runtime, so jobs run on the host only", fix)
    elif missing := [package for tool, package in _IMAGE_TOOLS.items() if not find_program(tool)]:
        yield limited("containers", "some kinds of image cannot be fetched", f"Install {', '.join(missing)}.")
    release = os.uname().release
    if tuple(map(int, re.findall(r"\d+", release)[:2])) < _OLDEST_KERNEL:
        yield limited("containers", f"Linux {release} is too old for them", "Boot Linux 5.12 or later.")
    for name, (forbids, allows) in _SWITCHES.items():
        with suppress(OSError):
            if Path("/proc/sys", *name.split(".")).read_text().strip() == forbids:
                fix = f"Run `sysctl {name}={allows}`, and keep that in /etc/sysctl.d."
                yield limited("containers", "ordinary users may not make user namespaces", fix)


def _runtime() -> Finding:
    runtime = next(filter(None, map(find_program, RUNTIMES)))
    with suppress(OSError, subprocess.CalledProcessError):
        said = subprocess.run([runtime, "--version"], capture_output=True, check=True, errors="replace").stdout
        return sound("containers", said.partition("\n")[0])
    return fault("containers", f"{runtime} does not run", "Install its package again.")
