"""How a worker runs programs, and its own functions, as someone else."""

import ctypes
import errno
import json
import os
import re
import shutil
import subprocess
from collections.abc import Callable, Collection
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from stoker.errors import StokerError
from stoker.text import decode
from stoker_agent.keeper import processes
from stoker_agent.keeper.protocol import Account

_PACKAGES = {"unsquashfs": "squashfs-tools"}
_SYSTEM_POLICY = "/etc/containers/policy.json"
_MAX_CAUSE_CHARACTERS = 300
_NO_ROOM = re.compile("no space left on device|disk quota exceeded", re.IGNORECASE)


class DiskFull(StokerError):
    def __init__(self) -> None:
        super().__init__("the node's disk has no room for it (No space left on device)")


def find(tool: str) -> str:
    if not (path := shutil.which(tool)):
        raise StokerError(f"{tool} is not installed on this node; it comes in the package {_PACKAGES.get(tool, tool)}")
    return path


def skopeo() -> list[str]:
    """It refuses to work without a policy on signatures, so a site that has none accepts every image."""
    return [
        find("skopeo"),
        *(["--policy", _SYSTEM_POLICY] if os.path.exists(_SYSTEM_POLICY) else ["--insecure-policy"]),
    ]


def skopeo_copy(*options: str) -> list[str]:
    """To an OCI layout that any umoci reads: layers that are not in gzip already are put in it, quickly."""
    compression = ["--dest-compress-format=gzip", "--dest-compress-level=1"]
    return [*skopeo(), "copy", "--quiet", "--remove-signatures", *compression, *options]


def run(command: list[str], success: Collection[int] = (0,), **options: Any) -> bytes:
    ended = subprocess.run(command, capture_output=True, **options)
    if ended.returncode not in success or _NO_ROOM.search(decode(ended.stderr)):
        raise failure(command[0], ended.returncode, ended.stderr)
    return bytes(ended.stdout)


def failure(program: str, status: int, complaints: bytes) -> StokerError:
    """The last thing that it said, without the trimmings of a Go program's log."""
    text = decode(complaints).strip()
    if _NO_ROOM.search(text):
        return DiskFull()
    line = text.rpartition("\n")[2].strip(" \t\N{VECTOR OR CROSS PRODUCT}")
    if logged := re.search(r'\bmsg="(.*)"', line):
        line = logged[1].replace('\\"', '"').replace("\\n", " ").strip()
    if len(line) > _MAX_CAUSE_CHARACTERS:
        line = f"...{line[-_MAX_CAUSE_CHARACTERS:]}"
    ending = f"exited with status {status}" if status > 0 else f"was killed by signal {-status}"
    return StokerError(line or f"{os.path.basename(program)} {ending}")


def explained(error: OSError) -> StokerError:
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return DiskFull()
    return StokerError(f"{error.filename}: {error.strerror}" if error.filename else error.strerror or str(error))


def as_user(account: Account, function: Callable[[], object], within: Path = Path("/")) -> Any:
    """Call it in a child that has become the user, and return its result as JSON gives it back.

    The child starts in `within`, and so can read that folder even if the path to it is closed to the user.
    """
    readable, writable = os.pipe()
    child = processes.fork(partial(_answer, account, function, within, writable), [writable])
    os.close(writable)
    with open(readable, "rb") as pipe:
        answer = pipe.read()
    if os.waitpid(child, 0)[1]:
        raise StokerError("the process that was reading it died")
    match json.loads(answer):
        case {"full": True}:
            raise DiskFull
        case {"failure": cause}:
            raise StokerError(cause)
        case whole:
            return whole["result"]


def _answer(account: Account, function: Callable[[], object], within: Path, pipe: int) -> int:
    answer: dict[str, object]
    try:
        os.chdir(within)
        processes.become(account)
        answer = {"result": function()}
    except (StokerError, OSError) as error:
        cause = explained(error) if isinstance(error, OSError) else error
        answer = {"failure": str(cause), "full": isinstance(cause, DiskFull)}
    with open(pipe, "w") as file:
        json.dump(answer, file, default=asdict)
    return 0


def sync(folder: Path) -> None:
    """After a power cut, a cached image must not turn out to be a tree of empty files."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        if ctypes.CDLL(None, use_errno=True).syncfs(descriptor):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    finally:
        os.close(descriptor)
