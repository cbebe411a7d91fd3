"""Mounting an NFS export: by the kernel if the admin has chosen it, and else as the user.

A server believes root's mount, from a reserved port, about who is asking, and root finds its way
to any folder. So an export that a user names is reached with no more than the user's own rights.
"""

import errno
import os
import select
import shutil
import subprocess
import sys

from stoker.errors import StokerError
from stoker.text import decode
from stoker_agent.holder import kernel
from stoker_agent.volumes.nfs import READY
from stoker_agent.volumes.plan import ExportMount

_PATIENCE_SECONDS = 60


def mount_in_kernel(mount: ExportMount) -> bool:
    """Returns whether that is the way for this one."""
    if not mount.trusted or os.geteuid() != 0 or not _has_kernel_client(mount.point):
        return False
    if not (program := shutil.which("mount.nfs")):
        raise StokerError("mount.nfs is not installed; it comes in the package nfs-common, or nfs-utils")
    try:
        ended = subprocess.run([program, *kernel_arguments(mount)], capture_output=True, timeout=_PATIENCE_SECONDS)
    except subprocess.TimeoutExpired:
        raise StokerError(f"the server did not answer within {_PATIENCE_SECONDS} s") from None
    if ended.returncode:
        raise StokerError(_last_line(ended.stderr) or f"mount.nfs exited with status {ended.returncode}")
    return True


def kernel_arguments(mount: ExportMount) -> list[str]:
    export = mount.export
    settings = {"port": export.port, "mountport": export.mountport, "vers": export.version}
    options = ["ro" if mount.read_only else "rw", "nosuid", "nodev", "retry=0"]
    options += [f"{name}={value}" for name, value in settings.items() if value]
    return [f"{export.host}:{export.path}", mount.point, "-n", "-o", ",".join(options)]


def serve(mount: ExportMount, device: int, lock: int) -> int:
    """Returns the process id of the client in user space, once the server has let it in."""
    export = mount.export
    if export.version not in ("", "3"):
        raise StokerError("only the kernel's client speaks NFS 4, and it takes a root agent and a volume with a name")
    arguments = (device, export.host, export.path, export.port, export.mountport)
    command = [sys.executable, "-P", "-X", "utf8", "-m", "stoker_agent.volumes.nfs", *map(str, arguments)]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, pass_fds=(device, lock))
    assert process.stdout
    if not select.select([process.stdout], [], [], _PATIENCE_SECONDS)[0]:
        raise StokerError(f"the server did not answer within {_PATIENCE_SECONDS} s")
    if (said := decode(process.stdout.readline().strip())) != READY:
        raise StokerError(said or f"the NFS client exited with status {process.wait()}")
    return process.pid


def _has_kernel_client(point: str) -> bool:
    """A mount that names no server loads the module if there is one, and fails in any case."""
    try:
        kernel.mount("nfs", point)
    except OSError as error:
        return error.errno != errno.ENODEV
    return True


def _last_line(text: bytes) -> str:
    return decode(text).strip().rpartition("\n")[2].removeprefix("mount.nfs: ")
