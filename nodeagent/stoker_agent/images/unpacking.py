"""Making a root folder of an image. This runs as the image's user, so no layer can do more than they could."""

import json
import os
import re
import shlex
import shutil
import stat
import subprocess
import tarfile
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

from stoker.errors import StokerError
from stoker.images import LocalImage
from stoker.text import decode
from stoker_agent.images import tools
from stoker_agent.images.orders import Image
from stoker_agent.images.platforms import node_architecture
from stoker_agent.images.registry import TAG
from stoker_agent.keeper.stamps import is_oci_layout, is_own

_SQUASHFS_MAGIC = b"hsqs"
_MAX_DESCRIPTION_BYTES = 1 << 20
# unsquashfs's status when it has left out what only root may make, such as devices.
_SOME_FILES_LEFT_OUT = 2
_NOT_OURS_TO_COPY = (b"Permission denied", b"Operation not permitted")
_KINDS = "a squashfs file, an OCI or Docker archive, an OCI layout or a root folder"


def from_layout(layout: Path, destination: Path) -> Image:
    """The layout is our own, with one image."""
    config = _read_config(layout)
    command = [tools.find("umoci"), "--log=error", "raw", "unpack", "--rootless", f"--image=.:{TAG}"]
    tools.run([*command, str(destination / "root")], cwd=layout)
    return Image(
        str(destination / "root"),
        environment=[entry for entry in _texts(config.get("Env")) if "=" in entry[1:]],
        entrypoint=_texts(config.get("Entrypoint")),
        command=_texts(config.get("Cmd")),
        directory="".join(_texts([config.get("WorkingDir")])),
    )


def from_local(image: LocalImage, destination: Path) -> Image:
    source, root = Path(image.path), destination / "root"
    if transport := _transport(source):
        return _from_archive(transport, image, destination)
    if image.member:
        raise StokerError(f"only an archive or an OCI layout holds images by name, such as {image.member}")
    if not source.is_dir():
        command = [tools.find("unsquashfs"), "-no-progress", "-no-xattrs", "-d", str(root), str(source)]
        tools.run(command, success=(0, _SOME_FILES_LEFT_OUT))
    elif is_own(source.stat()):
        root = source
    else:
        _copy_readable(source, root)
    return _as_enroot_describes(root)


def settle(destination: Path) -> int:
    """Leave only plain files of the user's, and return the disk that they take.

    Most of this is for root's own jobs, where the tools can make devices and other people's files.
    """
    total, folders, linked = 0, [str(destination)], set()
    while folders:
        for entry in list(os.scandir(folders.pop())):
            status = entry.stat(follow_symlinks=False)
            mode = stat.S_IMODE(status.st_mode)
            if stat.S_ISCHR(status.st_mode) or stat.S_ISBLK(status.st_mode):
                os.unlink(entry)
                continue
            if not is_own(status):
                os.lchown(entry, os.geteuid(), os.getegid())
            if stat.S_ISDIR(status.st_mode):
                folders.append(entry.path)
                if mode & stat.S_IRWXU != stat.S_IRWXU:
                    os.chmod(entry, mode | stat.S_IRWXU)
            elif mode & (stat.S_ISUID | stat.S_ISGID):
                os.chmod(entry, mode & ~(stat.S_ISUID | stat.S_ISGID))
            if status.st_ino not in linked:
                total += 512 * status.st_blocks
            if status.st_nlink > 1:
                linked.add(status.st_ino)
    return total


def _transport(source: Path) -> str:
    """What skopeo calls it; empty for a squashfs file or a root folder."""
    if source.is_dir():
        return "oci" if is_oci_layout(str(source)) else ""
    with open(source, "rb") as file:
        if file.read(len(_SQUASHFS_MAGIC)) == _SQUASHFS_MAGIC:
            return ""
    names = set()
    with suppress(tarfile.TarError, EOFError, zlib.error), tarfile.open(source) as archive:
        names = {os.path.normpath(member.name) for member in archive}
    # Docker's newer archives are both, and name their images in Docker's way.
    if "manifest.json" in names:
        return "docker-archive"
    if "oci-layout" in names:
        return "oci-archive"
    raise StokerError(f"it is damaged, or is not {_KINDS}")


def _from_archive(transport: str, image: LocalImage, destination: Path) -> Image:
    work = destination / "work"
    work.mkdir()
    # skopeo takes no path that has a colon.
    (work / "source").symlink_to(image.path)
    source = f"{transport}:source:{image.member}".removesuffix(":")
    environment = dict.fromkeys(("HOME", "XDG_RUNTIME_DIR"), str(work))
    tools.run(tools.skopeo_copy(f"--tmpdir={work}", source, f"oci:layout:{TAG}"), cwd=work, env=environment)
    unpacked = from_layout(work / "layout", destination)
    shutil.rmtree(work)
    return unpacked


def _copy_readable(source: Path, root: Path) -> None:
    """A system's root has files that only root may read, such as /etc/shadow. They are left out."""
    command = [tools.find("cp"), "-R", "--no-dereference", "--one-file-system", "--reflink=auto"]
    command += ["--preserve=mode,timestamps,links", f"{source}/.", str(root)]
    ended = subprocess.run(command, capture_output=True, env={})
    faults = [line for line in ended.stderr.splitlines() if not line.endswith(_NOT_OURS_TO_COPY)]
    if faults or ended.returncode < 0 or not root.is_dir():
        raise tools.failure("cp", ended.returncode, b"\n".join(faults) or ended.stderr)


def _read_config(layout: Path) -> dict[str, Any]:
    def blob(descriptor: dict[str, str]) -> Any:
        return json.loads((layout / "blobs" / descriptor["digest"].replace(":", "/")).read_bytes())

    try:
        whole = blob(blob(json.loads((layout / "index.json").read_bytes())["manifests"][-1])["config"])
        architecture, config = whole.get("architecture"), dict(whole.get("config") or {})
    except (ValueError, LookupError, TypeError, AttributeError):
        raise StokerError("it is not an image that can be run") from None
    if architecture and architecture != node_architecture():
        raise StokerError(f"it is built for {architecture}, and this node is {node_architecture()}")
    return config


def _texts(values: object) -> list[str]:
    return [value for value in values if isinstance(value, str) and "\0" not in value] if type(values) is list else []


def _as_enroot_describes(root: Path) -> Image:
    """`enroot import` puts an image's variables in /etc/environment, and the rest of its configuration in /etc/rc."""
    image = Image(str(root))
    for name, value in re.findall(r"^(?:export )?([A-Za-z_][\w.-]*)=(.*)$", _read(root, "environment"), re.MULTILINE):
        is_quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "'\""
        image.environment.append(f"{name}={value[1:-1] if is_quoted else value}")
    script = _read(root, "rc")
    if directory := re.search(r'^cd "(.*)" && unset OLDPWD', script, re.MULTILINE):
        image.directory = directory[1]
    if commands := re.search(r'^\s*exec (.*)"\$@"\nelse\n\s*exec (.*)$', script, re.MULTILINE):
        with suppress(ValueError):
            image.entrypoint = shlex.split(commands[1])
            image.command = shlex.split(commands[2])[len(image.entrypoint) :]
    return image


def _read(root: Path, name: str) -> str:
    """A file of /etc. A link would be followed on the node, and not in the image."""
    path = root / "etc" / name
    with suppress(OSError):
        if not path.parent.is_symlink() and stat.S_ISREG(path.lstat().st_mode):
            with open(path, "rb") as file:
                return decode(file.read(_MAX_DESCRIPTION_BYTES)).replace("\0", "")
    return ""
