"""What stands here for the shares that a Batch AI job mounts: folders of the snapshot, or named volumes."""

import posixpath
import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from stoker.training.files.entries import Entry

ROOTS = ("AZ_BATCHAI_JOB_MOUNT_ROOT", "AZ_BATCHAI_MOUNT_ROOT")

_VOLUMES_AT = "/mnt/batchai"
_UNDER_ROOT = re.compile(rf"\$\{{?(?:{'|'.join(ROOTS)})\}}?(?:/([\w./-]*))?")


@dataclass(frozen=True)
class Mounts:
    # By their paths under the root.
    folders: list[str]
    volumes: dict[str, str]

    def options(self) -> tuple[str, ...]:
        return tuple(f"{name}:{_VOLUMES_AT}/{path}" for path, name in self.volumes.items())

    def shell_lines(self) -> list[str]:
        """They set both roots. Where there are volumes, the root is a folder of links."""
        first, second = ROOTS
        lines = [f'export {first}="{"$(mktemp -d)" if self.volumes else "$PWD"}"', f'export {second}="${first}"']
        if not self.volumes:
            return lines
        places = dict.fromkeys(self.folders, '"$PWD"') | dict.fromkeys(self.volumes, _VOLUMES_AT)
        for path, place in places.items():
            if parent := posixpath.dirname(path):
                lines.append(f'mkdir -p "${first}"/{shlex.quote(parent)}')
            lines.append(f'ln -s {place}/{shlex.quote(path)} "${first}"/{shlex.quote(path)}')
        return lines

    def resolved(self, path: str) -> str:
        """A path that may begin with a root, as an option of sbatch needs it."""
        if not (root := _UNDER_ROOT.match(path)):
            return path
        inside = posixpath.normpath((root[1] or "") + path[root.end() :])
        return f"{_VOLUMES_AT}/{inside}" if any(_is_in(inside, mount) for mount in self.volumes) else inside


def read_mounts(section: Entry, commands: str, outputs: str, folder: Path, notes: list[str]) -> Mounts:
    """`commands` is all the text that the job runs, and `outputs` the prefixes of its logs and output folders."""
    used, written = _paths_in(commands), _paths_in(outputs)
    mounts = Mounts([], {})
    for entry, name in _declared(section):
        path = posixpath.normpath(entry["relativeMountPath"].text() or name)
        if path.startswith(("/", "..")) or path == ".":
            raise entry["relativeMountPath"].error("must be a path below the mount root, such as data")
        if (folder / path).is_dir():
            mounts.folders.append(path)
            notes.append(entry.remark(f"becomes the folder {path}/ of the snapshot"))
        elif any(_meet(use, path) for use in used) or not any(_meet(use, path) for use in written):
            mounts.volumes[path] = name
            entry.for_option("--volume", f"{name}:{_VOLUMES_AT}/{path}")
            notes.append(entry.remark(f"becomes the cluster's volume {name}, since there is no folder {path}/ here"))
        else:
            notes.append(entry.remark("holds only logs and outputs, which are kept with the run's results instead"))
    # The others were mounted by the cluster, which had a file of its own.
    for use in used:
        top = use.partition("/")[0]
        if not any(_meet(use, path) for path in (*mounts.folders, *mounts.volumes)):
            if (folder / top).exists():
                mounts.folders.append(top)
            else:
                mounts.volumes[top] = top
                notes.append(f"the mount {top} becomes the cluster's volume {top}, since there is no such folder here")
    return mounts


def _declared(section: Entry) -> list[tuple[Entry, str]]:
    """Each with the name of the volume that would stand for it."""
    shares = [(entry, entry["azureFileUrl"].text()) for entry in section["azureFileShares"].items()]
    shares += [(entry, entry["containerName"].text()) for entry in section["azureBlobFileSystems"].items()]
    shares += [(entry, entry["fileServer"]["id"].text()) for entry in section["fileServers"].items()]
    shares += [(entry, "") for entry in section["unmanagedFileSystems"].items()]
    # After a ? there may be a signature, which is a credential.
    named = [(entry, where.partition("?")[0] or entry["relativeMountPath"].text()) for entry, where in shares]
    return [(entry, posixpath.basename(where.rstrip("/"))) for entry, where in named]


def _paths_in(text: str) -> list[str]:
    return [posixpath.normpath(path.lstrip("/")) for path in _UNDER_ROOT.findall(text) if path.strip("./")]


def _is_in(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder}/")


def _meet(one: str, other: str) -> bool:
    return _is_in(one, other) or _is_in(other, one)
