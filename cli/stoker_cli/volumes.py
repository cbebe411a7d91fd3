"""Reaching a volume's files from outside a job.

A store that takes the user's own credentials is reached by rclone, here. For anything else that is
not on this machine, a small job mounts the volume and runs a few lines of shell on it: a node holds
the admin's credentials and may be all that an NFS server admits.
"""

import json
import os
import posixpath
import subprocess
import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import IO

from stoker import rclone
from stoker.client import find_layout
from stoker.environment import without_scheduler_variables
from stoker.errors import NotFound, StokerError
from stoker.options.job.containers import CHOOSING_VARIABLES
from stoker.text import decode
from stoker.volumes import Folder, Store, parse_uri
from stoker_protos.cluster_pb2 import NamedVolume

_MOUNT_POINT = "/mnt/.stoker-volume"
_SMALL_JOB = ("--job-name=stoker-volume", "--ntasks=1", "--nodes=1", "--gres=none", "--chdir=/", "--retain=0")
_UNPACK = ("tar", "--extract", "--file=-", "--no-same-owner", "--no-overwrite-dir", "--touch", "--directory")
_PACK = ("tar", "--create", "--file=-", "--dereference", "--hard-dereference", "--directory")
_MISSING = 66
_IF_IT_EXISTS = f'[ -e "$1" ] || exit {_MISSING}'


@dataclass(frozen=True)
class Item:
    name: str
    is_folder: bool
    size: int
    modified_at: float


class Location(ABC):
    """A file or folder in a volume. A folder is copied as its contents."""

    def __init__(self, title: str, name: str) -> None:
        self.title = title
        self._name = name

    @abstractmethod
    def items(self, recursive: bool) -> list[Item]: ...

    @abstractmethod
    def print(self, offset: int, descriptor: int) -> None: ...

    @abstractmethod
    def download(self, destination: str) -> None: ...

    @abstractmethod
    def upload(self, source: str, name: str) -> None:
        """To `name` below this location, which may be empty."""

    def _file_at(self, destination: str) -> str:
        into_folder = destination.endswith("/") or os.path.isdir(destination)
        return os.path.join(destination, self._name) if into_folder else destination

    def _not_found(self) -> NotFound:
        return NotFound(f"{self.title}: no such file or folder")


def locate(title: str, source: str, path: str, named: Sequence[NamedVolume]) -> Location:
    """`path` is below the top of `source`, which is a URI or the name of one of the volumes."""
    volume = next((volume for volume in named if volume.name == source), NamedVolume(uri=source))
    place = parse_uri(volume.uri)
    if isinstance(place, Store) and not volume.credentials_file:
        return _InStore(title, rclone.as_user(place, os.environ), path)
    if isinstance(place, Folder) and os.path.isdir(place.path):
        return _Mounted(title, posixpath.join(place.path, path), source="")
    return _Mounted(title, posixpath.join(_MOUNT_POINT, path), source)


class _InStore(Location):
    def __init__(self, title: str, access: rclone.Access, path: str) -> None:
        self._access, self._path = access, rclone.join(access.top, path.strip("/"))
        super().__init__(title, posixpath.basename(self._path[1:].partition(":")[2]))
        access.check_version()

    def items(self, recursive: bool) -> list[Item]:
        options = ["--no-mimetype", "--use-server-modtime", *["--recursive"] * recursive, *rclone.IMPATIENT]
        entries = json.loads(self._run("lsjson", self._path, *options))
        if not entries and self._is_in_bucket():
            raise self._not_found()
        return [
            Item(entry["Path"], entry["IsDir"], max(entry["Size"], 0), _timestamp(entry["ModTime"]))
            for entry in entries
        ]

    def print(self, offset: int, descriptor: int) -> None:
        if not self._is_file():
            raise self._not_found()
        self._run("cat", self._path, f"--offset={offset}", *rclone.IMPATIENT, stdout=descriptor)

    def download(self, destination: str) -> None:
        if self._is_file():
            self._copy("copyto", self._path, os.path.abspath(self._file_at(destination)))
        elif self.items(recursive=False):
            self._copy("copy", self._path, os.path.abspath(destination))

    def upload(self, source: str, name: str) -> None:
        # Only so that a store that is down, or refuses, is noticed at once.
        self._is_file()
        target = rclone.join(self._path, name)
        self._copy("copy" if os.path.isdir(source) else "copyto", os.path.realpath(source), target, "--copy-links")

    def _is_in_bucket(self) -> bool:
        """Below a bucket's top, a folder with nothing in it does not exist."""
        return self._path.startswith(":s3:") and "/" in self._path

    def _is_file(self) -> bool:
        try:
            return not json.loads(self._run("lsjson", "--stat", self._path, *rclone.IMPATIENT))["IsDir"]
        except NotFound:
            return False

    def _copy(self, *arguments: str) -> None:
        progress = ("--progress", "--stats-one-line") if sys.stdout.isatty() else ()
        self._run(*arguments, *progress, stdout=sys.stdout.fileno())

    def _run(self, *arguments: str, stdout: int = subprocess.PIPE) -> bytes:
        access = self._access
        ended = subprocess.run(
            [access.program, *arguments], env=access.environment, stdout=stdout, stderr=subprocess.PIPE
        )
        if ended.returncode in rclone.NOT_FOUND:
            raise self._not_found()
        if ended.returncode:
            raise StokerError(f"{self.title}: {access.complaint(ended.stderr, ended.returncode)}")
        return ended.stdout


class _Mounted(Location):
    """By a job that mounts `source` or, without one, on this machine. The tools say what goes wrong themselves."""

    def __init__(self, title: str, path: str, source: str) -> None:
        super().__init__(title, posixpath.basename(path))
        self._path, self._source = path, source

    def items(self, recursive: bool) -> list[Item]:
        depth = "" if recursive else "-maxdepth 1"
        describe = r"-printf '%Y %s %T@ {}\0'"
        of_folder, of_file = f'find -H "$1" -mindepth 1 {depth} {describe.format("%P")}', describe.format("%f")
        script = f'{_IF_IT_EXISTS}; if [ -d "$1" ]; then {of_folder}; else find -L "$1" {of_file}; fi'
        with self._start(script, stdout=subprocess.PIPE) as process:
            listing = process.communicate()[0]
        self._check(process)
        rows = (row.split(" ", 3) for row in decode(listing).split("\0")[:-1])
        return [
            Item(name, kind == "d", 0 if kind == "d" else int(size), float(time)) for kind, size, time, name in rows
        ]

    def print(self, offset: int, descriptor: int) -> None:
        self._check(self._start(f'{_IF_IT_EXISTS}; tail -c +{offset + 1} "$1"', stdout=descriptor))

    def download(self, destination: str) -> None:
        self._refuse_itself(self._path, destination if os.path.isdir(self._path) else self._file_at(destination))
        script = f'{_IF_IT_EXISTS}; if [ -d "$1" ]; then printf d; tar -cf - -C "$1" .; else printf f; cat "$1"; fi'
        with self._start(script, stdout=subprocess.PIPE) as sender:
            assert sender.stdout
            kind, receiver = os.read(sender.stdout.fileno(), 1), None
            if kind == b"d":
                os.makedirs(destination, exist_ok=True)
                receiver = subprocess.run([*_UNPACK, destination], stdin=sender.stdout)
            elif kind:
                (file := Path(self._file_at(destination))).parent.mkdir(parents=True, exist_ok=True)
                with file.open("wb") as output:
                    receiver = subprocess.run(["cat"], stdin=sender.stdout, stdout=output)
        self._check(sender)
        if receiver and receiver.returncode:
            raise StokerError(f"cannot write all of {destination}")

    def upload(self, source: str, name: str) -> None:
        target = posixpath.join(self._path, name) if name else self._path
        is_into_folder = os.path.isdir(target) and not os.path.isdir(source)
        self._refuse_itself(source, posixpath.join(target, os.path.basename(source)) if is_into_folder else target)
        if not os.path.isdir(source):
            script = 'if [ -d "$1" ]; then set -- "$1/$2"; fi; mkdir -p "${1%/*}" && cat > "$1"'
            with open(source, "rb") as file:
                self._check(self._start(script, os.path.basename(source), below=name, stdin=file))
            return
        with subprocess.Popen([*_PACK, source, "."], stdout=subprocess.PIPE) as packer:
            self._check(self._start(f'mkdir -p "$1" && {" ".join(_UNPACK)} "$1"', stdin=packer.stdout))
        if packer.returncode:
            raise StokerError(f"cannot read all of {source}")

    def _refuse_itself(self, source: str, target: str) -> None:
        """Opening the target would empty the source."""
        with suppress(OSError):
            if os.path.samefile(source, target):
                raise StokerError(f"{source} and {target} are the same")

    def _start(
        self, script: str, *more: str, below: str = "", stdin: IO[bytes] | None = None, stdout: int | None = None
    ) -> subprocess.Popen[bytes]:
        command = ["/bin/sh", "-c", script, "sh", posixpath.join(self._path, below) if below else self._path, *more]
        if self._source:
            volume = f"--volume={self._source}:{_MOUNT_POINT}{'' if stdin else ':ro'}"
            command = [str(find_layout(os.environ).bin / "srun"), *_SMALL_JOB, volume, *command]
        return subprocess.Popen(command, env=_outside_any_job(), stdin=stdin or subprocess.DEVNULL, stdout=stdout)

    def _check(self, process: subprocess.Popen[bytes]) -> None:
        if process.wait() == _MISSING:
            raise self._not_found()
        if process.returncode:
            raise StokerError(f"{self.title}: the transfer failed")


def _outside_any_job() -> dict[str, str]:
    """And with none of the variables that would change what srun runs in, or where its streams go."""
    environ = without_scheduler_variables(os.environ)
    unwanted = ("SRUN_", "SLURM_STD", "SLURM_LABELIO", *CHOOSING_VARIABLES)
    return {name: value for name, value in environ.items() if not name.startswith(unwanted)}


def _timestamp(text: str) -> float:
    return datetime.fromisoformat(text).timestamp() if text else 0
