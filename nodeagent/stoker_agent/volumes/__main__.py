"""Run as `python -m stoker_agent.volumes mount|flush SESSION`, by the agent's user."""

import os
import signal
import sys
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

from stoker.errors import StokerError
from stoker_agent.holder import kernel
from stoker_agent.volumes import exports, stores, uploads
from stoker_agent.volumes.children import Child
from stoker_agent.volumes.plan import ExportMount, Mount, Mounted, Plan, StoreMount
from stoker_agent.volumes.session import Session, open_lock, take_lock

_NO_SETUID_OR_DEVICES = kernel.NO_SETUID | kernel.NO_DEVICES


def mount(session: Session, plan: Plan) -> None:
    take_lock(session.lock)
    try:
        namespaces = _make_namespaces()
        starting = [(each, _start(each, plan)) for each in plan.mounts]
        servers = {each.point: _started(each, child, plan) for each, child in starting if child}
    except (StokerError, kernel.Failure) as failure:
        session.save_outcome(str(failure))
        return
    session.save_outcome(Mounted(namespaces, servers))
    while True:
        signal.pause()


def flush(session: Session, plan: Plan) -> None:
    take_lock(f"{session.lock}.flush")
    if session.failures() is not None:
        return
    deadline, outcome = time.monotonic() + plan.upload_timeout_seconds, session.outcome()
    servers = outcome.servers if isinstance(outcome, Mounted) else {}
    children, failures = [], []
    for store in filter(lambda store: os.path.exists(store.folder), plan.stores):
        if os.stat(store.folder).st_uid != store.server.uid:
            # An earlier flush has given it to the user, so it is no longer safe for the admin's account.
            failures.append(store.cut_short(plan.node))
            continue
        lock = open_lock(store.lock)
        work = partial(uploads.finish, store, servers.get(store.point), lock, deadline, plan.node)
        children.append((store, Child(store.server, work, keep=[lock])))
    for store, child in children:
        try:
            child.result()
        except StokerError as failure:
            failures.append(f"volume {store.title}: {failure}")
        with suppress(OSError):
            os.rmdir(store.folder)
    session.save_failures(failures)


def _make_namespaces() -> list[str]:
    kinds = ["mnt"]
    if os.geteuid() != 0:
        kernel.unshare_users(os.geteuid())
        kinds.insert(0, "user")
    kernel.unshare_mounts()
    return [f"/proc/{os.getpid()}/ns/{kind}" for kind in kinds]


def _start(mount: Mount, plan: Plan) -> Child | None:
    """Returns what starts its server, if it has one."""
    try:
        os.mkdir(mount.point, 0o700)
        if isinstance(mount, ExportMount):
            if exports.mount_in_kernel(mount):
                return None
            serve = partial(exports.serve, mount)
        else:
            assert isinstance(mount, StoreMount)
            os.mkdir(mount.folder, 0o700)
            os.chown(mount.folder, mount.server.uid, mount.server.gid)
            serve = partial(stores.serve, mount)
        handed = [_mount_fuse(mount), take_lock(mount.lock)]
        child = Child(mount.server, partial(serve, *handed), keep=handed)
    except (StokerError, OSError) as error:
        raise _refusal(mount, plan, error) from None
    # With no copy left here, the server's death is an error to the job, and not a hang.
    for descriptor in handed:
        os.close(descriptor)
    return child


def _started(mount: Mount, child: Child, plan: Plan) -> int:
    try:
        return child.result()
    except StokerError as error:
        raise _refusal(mount, plan, error) from None


def _mount_fuse(mount: Mount) -> int:
    """As fusermount would for that user. Without allow_other, the kernel turns away everyone else, even root."""
    try:
        device = os.open("/dev/fuse", os.O_RDWR)
    except OSError as error:
        raise StokerError(f"it needs FUSE, and the node's agent cannot open /dev/fuse: {error.strerror}") from None
    options = f"fd={device},rootmode=40000,user_id={mount.user.uid},group_id={mount.user.gid}"
    kernel.mount("fuse.stoker", mount.point, options, _NO_SETUID_OR_DEVICES | kernel.READ_ONLY * mount.read_only)
    return device


def _refusal(mount: Mount, plan: Plan, error: Exception) -> StokerError:
    cause = error.strerror if isinstance(error, OSError) else error
    return StokerError(f"cannot mount {mount.title} on {plan.node}: {cause}")


def main(role: str, folder: str) -> None:
    # A job's `pkill python` is not meant for this process.
    kernel.name_process(b"stoker-volumes")
    session = Session(Path(folder))
    if plan := session.plan():
        {"mount": mount, "flush": flush}[role](session, plan)


if __name__ == "__main__":
    main(*sys.argv[1:])
