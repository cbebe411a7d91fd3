"""The options for containers and volumes. Those named --container-* are spelt as pyxis spells them."""

import posixpath
import re
from collections.abc import MutableSequence
from typing import TypeVar

from stoker.errors import StokerError
from stoker.images import parse_image
from stoker.options.job.settings import JobOptions
from stoker.options.option import Option, comma_list, no_effect, one_of, refused, store, switch
from stoker.spelling import quoted
from stoker.text import encode
from stoker.volumes import parse_volume
from stoker_protos.job_pb2 import BindMount, JobRequest, Volume

MAX_MOUNTS = 256
MOUNT_FLAGS = (
    *("ro", "rw", "nosuid", "nodev", "noexec", "bind", "rbind", "private", "rprivate", "slave", "rslave"),
    *("x-create=auto", "x-create=dir", "x-create=file"),
)
# These choose a container, where the other variables only adjust one.
CHOOSING_VARIABLES = ("PYXIS_CONTAINER_IMAGE", "PYXIS_CONTAINER_NAME", "SRUN_CONTAINER")

_NAME = re.compile(r"(?P<name>\w[\w.+@=-]{0,127})(?::(?P<mode>.*))?", re.ASCII)
_VARIABLE = re.compile(r"[!-<>-~]+")

_Mounted = TypeVar("_Mounted", BindMount, Volume)


def names_container(request: JobRequest) -> bool:
    return bool(request.container_image or request.container_bundle or request.container_name)


def _set_image(options: JobOptions, text: str) -> None:
    parse_image(encode(text))
    options.request.container_image = encode(text)
    options.request.ClearField("container_bundle")


def _set_bundle(options: JobOptions, text: str) -> None:
    if not text or (":" in text and not text.startswith((".", "/"))):
        raise StokerError(f"{quoted(text)} is not the folder of an OCI bundle; for an image, use --container-image")
    options.request.container_bundle = encode(text)
    options.request.ClearField("container_image")


def _name(text: str) -> str:
    if not (match := _NAME.fullmatch(text)):
        raise StokerError(f"{quoted(text)} is not a name; use up to 128 letters, digits, dots, dashes and underscores")
    # With any of these, pyxis too gives the step the files of a container that exists.
    one_of("", "auto", "exec", "no_exec")(match["mode"] or "")
    return match["name"]


def _inner_path(text: str) -> bytes:
    if not text.startswith("/") or "\0" in text:
        raise StokerError(f"{quoted(text)} is not an absolute path in the container")
    return encode(posixpath.normpath("/" + text.lstrip("/")))


def _mount(text: str) -> BindMount:
    source, colon, rest = text.partition(":")
    target, _, flags = rest.partition(":")
    if source in ("tmpfs", "umount"):
        raise StokerError(f"{source} is not supported as a source; a container has its own /tmp and /dev/shm")
    if not source.startswith((".", "/")) or "\0" in source:
        raise StokerError(f"{quoted(source)} is not a source; write a path on the node that begins with / or ./")
    mount = BindMount(source=encode(source), target=_inner_path(target if colon else source))
    if mount.target == b"/":
        raise StokerError("nothing can be mounted over the container's root; give that folder as --container-image")
    mount.flags.extend(map(one_of(*MOUNT_FLAGS), filter(None, flags.split("+"))))
    return mount


def _add_mounts(options: JobOptions, text: str) -> None:
    for item in comma_list(text):
        _add_or_replace(options.request.container_mounts, _mount(item))


def _add_volume(options: JobOptions, text: str) -> None:
    _add_or_replace(options.request.volumes, parse_volume(text))


def _add_or_replace(mounts: MutableSequence[_Mounted], new: _Mounted) -> None:
    """Repeats add up, so the command line overrides a directive by naming the same target."""
    for earlier in [mount for mount in mounts if mount.target == new.target]:
        mounts.remove(earlier)
    if len(mounts) >= MAX_MOUNTS:
        raise StokerError(f"there may be at most {MAX_MOUNTS} of them; mount a folder that holds several")
    mounts.append(new)


def _add_variables(options: JobOptions, text: str) -> None:
    if not all(map(_VARIABLE.fullmatch, names := comma_list(text))):
        raise StokerError("list names alone, as in PATH,NCCL_DEBUG; set their values with --export")
    options.request.container_env[:] = dict.fromkeys([*options.request.container_env, *names])


def _either(feature: str, yes: str, no: str) -> list[Option]:
    field, variable = f"request.container_{feature}", f"PYXIS_CONTAINER_{feature.upper()}"
    name = f"container-{feature.replace('_', '-')}"
    return [
        Option(f"--{name}", yes, switch(field), variable),
        Option(f"--no-{name}", f"{no}, which is the default", switch(field, False), denials=variable),
    ]


# fmt: off
# Each does nothing without a container, and fills the field of the request that it is listed under.
ADJUSTMENTS = {
    "container_mounts": [
        Option("--container-mounts=SRC[:DST[:FLAGS]],...", "Show these files and folders of the node in the container; "
               "flags are joined by +, as in ro+rprivate", _add_mounts, "PYXIS_CONTAINER_MOUNTS"),
    ],
    "container_workdir": [
        Option("--container-workdir=DIR", "The working directory in the container",
               store("request.container_workdir", _inner_path), "PYXIS_CONTAINER_WORKDIR"),
    ],
    "container_env": [
        Option("--container-env=NAME,...", "Variables whose value in the job beats the image's", _add_variables,
               "PYXIS_CONTAINER_ENV"),
    ],
    "container_mount_home": _either("mount_home", "Show your home folder in the container",
                                    "Keep your home folder out of the container"),
    "container_remap_root": _either("remap_root", "Appear as root in the container, with no more privilege outside it",
                                    "Appear as yourself in the container"),
    "container_entrypoint": _either("entrypoint", "Run the command through the image's entrypoint",
                                    "Skip the image's entrypoint"),
    "container_writable": [
        Option("--container-writable", "Let the job change the container's files, but never the image; the default",
               switch("request.container_writable"), "PYXIS_CONTAINER_WRITABLE", denials="PYXIS_CONTAINER_READONLY"),
        Option("--container-readonly", "Make the container's own files read-only",
               switch("request.container_writable", False), "PYXIS_CONTAINER_READONLY",
               denials="PYXIS_CONTAINER_WRITABLE"),
    ],
}

FOR_ALL = [
    Option("--container-image=IMAGE", "Run in this image: [USER@][REGISTRY#]NAME[:TAG], or the path of a squashfs "
           "file, an OCI or Docker archive, or a root folder", _set_image, "PYXIS_CONTAINER_IMAGE"),
    Option("--container=BUNDLE", "Run in this OCI bundle, a folder on the node", _set_bundle,
           "SBATCH_CONTAINER SALLOC_CONTAINER SRUN_CONTAINER"),
    Option("--container-name=NAME", "Name the container, so that the job's later steps can use it again",
           store("request.container_name", _name), "PYXIS_CONTAINER_NAME"),
    *(option for options in ADJUSTMENTS.values() for option in options),
    Option("--volume=NAME_OR_URI:DIR[:ro]", "Mount a named volume, a folder, an NFS export or a bucket for the job; "
           "may be repeated (Stoker's own)", _add_volume),
    no_effect("--container-id=NAME", "The runtime's name for a container is Stoker's to choose"),
    refused("--container-save=FILE", "keep the container with --retain, and take files out with `stoker cp`",
            "PYXIS_CONTAINER_SAVE"),
    refused("--container-unshare=LIST", "a container always shares the node's network; leave it out",
            "PYXIS_CONTAINER_UNSHARE"),
    refused("--container-entrypoint-log", "what an entrypoint prints is always part of the job's output; leave it out",
            "PYXIS_CONTAINER_ENTRYPOINT_LOG"),
]
# fmt: on
