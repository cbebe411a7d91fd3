"""Starting rclone on a mount that has been made for it. All of this runs as the server's account."""

import ctypes
import os
import select
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from stoker import rclone
from stoker.errors import StokerError
from stoker_agent.volumes.cache import Cache
from stoker_agent.volumes.plan import StoreMount

WRITE_BACK = "RCLONE_VFS_WRITE_BACK"

_PATIENCE_SECONDS = 300
_KEEP_SIZE, _LOG_RESERVE_BYTES = 1, 256 << 10
# As variables, so that a job's own beat them.
_DEFAULTS = {
    "RCLONE_ASK_PASSWORD": "false",
    "RCLONE_CONTIMEOUT": "15s",
    "RCLONE_TIMEOUT": "2m",
    "RCLONE_S3_NO_CHECK_BUCKET": "true",
    # A job's other nodes write too.
    "RCLONE_DIR_CACHE_TIME": "30s",
    "RCLONE_VFS_CACHE_MAX_SIZE": "10G",
    "RCLONE_VFS_CACHE_MAX_AGE": "168h",
    "RCLONE_VFS_CACHE_POLL_INTERVAL": "10s",
    # Long enough for a file that is written and then renamed to go up once.
    WRITE_BACK: "500ms",
}
# rclone has fusermount make its mount and send back the device. This one sends the device that is already mounted.
_HAND_OVER = """\
import os, socket, sys
if "-u" not in sys.argv:
    socket.send_fds(socket.socket(fileno=int(os.environ["_FUSE_COMMFD"])), [b"."], [{device}])
    os.write({ready}, b".")
"""


def environment(mount: StoreMount) -> dict[str, str]:
    return _DEFAULTS | mount.access.environment


def serve(mount: StoreMount, device: int, lock: int) -> int:
    """Returns rclone's process id, once it serves the mount and the store has answered."""
    mount.access.check_version()
    mount.cache.mkdir()
    ready, tell_ready = os.pipe()
    process = _start(mount, device, lock, tell_ready)
    os.close(tell_ready)
    _check_store(mount)
    if not select.select([ready], [], [], _PATIENCE_SECONDS)[0]:
        raise StokerError(f"rclone was not ready within {_PATIENCE_SECONDS} s")
    if not os.read(ready, 1):
        status = process.wait()
        raise StokerError(mount.access.complaint(mount.log.read_bytes(), status))
    if not Cache(mount.cache).note_top():
        raise StokerError(f"rclone cannot make its cache: {mount.access.complaint(mount.log.read_bytes(), 0)}")
    return process.pid


def _start(mount: StoreMount, device: int, lock: int, ready: int) -> subprocess.Popen[bytes]:
    # It checks the mount point that it is given, and would wait for itself at the real one.
    programs, decoy = mount.cache / "bin", mount.cache / "mount"
    for folder in (programs, decoy):
        folder.mkdir()
    _write_fusermount(programs, device, ready)
    variables = environment(mount)
    variables["PATH"] = f"{programs}:{variables['PATH']}"
    command = [mount.access.program, "mount", mount.access.top, str(decoy), f"--cache-dir={mount.cache}"]
    command += ["--vfs-cache-mode=full", "--daemon=false", "--log-file=", "--dry-run=false"]
    # A store has no modes, and a program in it should run.
    command += [f"--uid={mount.user.uid}", f"--gid={mount.user.gid}", "--umask=077", "--file-perms=0700"]
    command += ["--read-only"] * mount.read_only
    with open(mount.log, "wb") as log:
        # So that it can still say that the disk is full.
        ctypes.CDLL(None).fallocate(log.fileno(), _KEEP_SIZE, ctypes.c_long(0), ctypes.c_long(_LOG_RESERVE_BYTES))
        inherited = (device, lock, ready)
        return subprocess.Popen(command, env=variables, stdout=subprocess.DEVNULL, stderr=log, pass_fds=inherited)


def _write_fusermount(folder: Path, device: int, ready: int) -> None:
    python = shlex.join([sys.executable, "-I", "-S", "-c", _HAND_OVER.format(device=device, ready=ready)])
    for name in ("fusermount", "fusermount3"):
        (folder / name).write_text(f'#!/bin/sh\nexec {python} "$@"\n')
        (folder / name).chmod(0o700)


def _check_store(mount: StoreMount) -> None:
    """rclone mounts a store that is missing, or refuses it, as an empty folder."""
    command = [mount.access.program, "lsf", mount.access.top, "--log-file=", *rclone.IMPATIENT]
    with (
        tempfile.TemporaryFile(dir=mount.cache) as log,
        subprocess.Popen(command, env=environment(mount), stdout=subprocess.PIPE, stderr=log) as listing,
    ):
        assert listing.stdout
        answered = select.select([listing.stdout], [], [], _PATIENCE_SECONDS)[0]
        if not answered or listing.stdout.read(1):
            listing.kill()
            if answered:
                return
            raise StokerError(f"the store did not answer within {_PATIENCE_SECONDS} s")
        if (status := listing.wait()) in rclone.NOT_FOUND:
            raise StokerError("there is no such bucket or folder")
        if status:
            log.seek(0)
            raise StokerError(mount.access.complaint(log.read(), status))
        if mount.must_hold_files:
            raise StokerError("the bucket has nothing under that prefix")
