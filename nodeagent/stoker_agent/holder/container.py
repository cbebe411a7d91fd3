"""A container: an overlay on the image, and the namespaces that an OCI runtime makes of it."""

from __future__ import annotations

import os

from stoker_agent.holder import kernel
from stoker_agent.holder.kernel import Failure, TryingTo

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from stoker_agent.holder.plan import ContainerPlan

_CGROUPS = "/sys/fs/cgroup"
_SIGKILL = 9


def outer_uid(uid: int) -> int:
    """The user's id in the outer namespace. A runtime that took itself for root would not work there."""
    return uid or 1


def root_of(layer: str) -> str:
    return f"{_stage_of(layer)}/root"


def tmp_of(layer: str) -> str:
    return f"{layer}/tmp"


def build(plan: ContainerPlan) -> list[int]:
    """Returns the outer user namespace, the inner one, and the container's mounts."""
    if plan["donor"]:
        with TryingTo("reach the container's files"):
            kernel.join(plan["donor"])
    else:
        kernel.unshare_users(outer_uid(os.geteuid()))
        kernel.unshare_mounts()
        _mount_overlay(plan["image"], plan["layer"])
        _furnish(plan)
        if os.path.ismount(_CGROUPS):
            # The job has its cgroups, and so the runtime makes none that someone would have to remove.
            with TryingTo("protect the cgroups", "containers need Linux 5.12"):
                kernel.restrict(_CGROUPS, kernel.READ_ONLY)
    for source in plan["made"]:
        with TryingTo(f"make the folder {source}"):
            os.makedirs(source, exist_ok=True)
    for source in plan["sources"]:
        kernel.check_readable(source)
    with TryingTo(f"run the container runtime {plan['runtime']}"):
        first = _create(plan)
        namespaces = [kernel.open_namespace(os.getpid(), "user")]
        namespaces += [kernel.open_namespace(first, kind) for kind in ("user", "mnt")]
        # It waits to run a program that the image need not have. Descriptors hold namespaces as well.
        os.kill(first, _SIGKILL)
    return namespaces


def _stage_of(layer: str) -> str:
    """In memory, and seen by holders alone, so that the runtime's state needs no removing."""
    return f"{layer}/stage"


def _mount_overlay(image: str, layer: str) -> None:
    with TryingTo("make the container's writable layer"):
        for folder in (f"{layer}/upper", f"{layer}/work", _stage_of(layer)):
            os.makedirs(folder, exist_ok=True)
        if not os.path.isdir(tmp_of(layer)):
            os.mkdir(tmp_of(layer))
            os.chmod(tmp_of(layer), 0o1777)
        kernel.mount("tmpfs", _stage_of(layer), "mode=700")
        os.mkdir(root_of(layer))
    with TryingTo(f"read the image in {image}"):
        lower = kernel.pinned(image)
    upper, work = kernel.pinned(f"{layer}/upper"), kernel.pinned(f"{layer}/work")
    # Without `volatile`, the end of each container would wait until the whole disk had been synced.
    options = f"lowerdir={lower},upperdir={upper},workdir={work},userxattr,volatile"
    with TryingTo("mount the container's overlay", f"it needs Linux 5.12, and a local disk for {layer}"):
        _forget_last_mount(work)
        kernel.mount("overlay", root_of(layer), options, kernel.NO_SETUID | kernel.NO_DEVICES)


def _forget_last_mount(work: str) -> None:
    """The kernel refuses a layer with this mark, in case the machine has crashed since. That ends retention anyway."""
    if os.path.exists(mark := f"{work}/work/incompat/volatile"):
        for name in os.listdir(mark):
            os.unlink(f"{mark}/{name}")
        os.rmdir(mark)


def _furnish(plan: ContainerPlan) -> None:
    """Give the user a name and a home. It is done from inside, where no link of the image's leads out."""
    host = os.open("/", os.O_PATH)
    os.chroot(root_of(plan["layer"]))
    os.chdir("/")
    try:
        for folder in ("/etc", *plan["folders"]):
            _if_possible(os.makedirs, folder)
        for path, line in plan["lines"].items():
            _if_possible(_put_first, path, os.fsencode(line))
    finally:
        os.fchdir(host)
        os.chroot(".")


def _if_possible(act: Callable[..., None], *arguments: object) -> None:
    try:
        act(*arguments)
    except OSError:
        return


def _put_first(path: str, line: bytes) -> None:
    """Ahead of any other name that the image has for the same id, and instead of any line for the same name."""
    if os.path.lexists(path) and not os.path.isfile(path):
        return
    name = line.partition(b":")[0]
    with open(os.open(path, os.O_RDWR | os.O_CREAT, 0o644), "r+b") as file:
        lines = file.read().splitlines()
        if line not in lines:
            file.seek(0)
            file.write(b"\n".join([line, *(other for other in lines if other.partition(b":")[0] != name), b""]))
            file.truncate()


def _create(plan: ContainerPlan) -> int:
    """Returns the container's first process."""
    bundle = f"{_stage_of(plan['layer'])}/{os.urandom(8).hex()}"
    os.mkdir(bundle)
    with open(f"{bundle}/config.json", "wb") as config:
        config.write(os.fsencode(plan["config"]))
    command = [plan["runtime"], "--root", f"{bundle}/state", "--log", f"{bundle}/log", "--log-format", "json"]
    command += ["create", "--bundle", bundle, "--pid-file", f"{bundle}/pid", "--no-new-keyring", "stoker"]
    streams = [(os.POSIX_SPAWN_OPEN, 2, f"{bundle}/log", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)]
    runtime = os.posix_spawn(command[0], command, os.environ, file_actions=[*streams, (os.POSIX_SPAWN_DUP2, 2, 1)])
    if os.waitpid(runtime, 0)[1]:
        raise Failure(f"{os.path.basename(command[0])} cannot make the container: {_complaint(f'{bundle}/log')}")
    with open(f"{bundle}/pid", "rb") as file:
        return int(file.read())


def _complaint(log: str) -> str:
    import json

    with open(log, "rb") as file:
        last = os.fsdecode(file.read()).strip().rpartition("\n")[2]
    try:
        return str(json.loads(last)["msg"])
    except (ValueError, KeyError, TypeError):
        return last or "it did not say why"
