"""The host's own files, with a job's volumes bound among them."""

from __future__ import annotations

import os

from stoker_agent.holder import kernel
from stoker_agent.holder.kernel import TryingTo

TYPE_CHECKING = False
if TYPE_CHECKING:
    from stoker_agent.holder.plan import PlannedBind

# Root may write anywhere, but should leave no mount points behind where jobs keep no files.
_NEVER_WRITTEN = ("/", "/mnt", "/media", "/srv")


def build(binds: list[PlannedBind]) -> list[int]:
    """Returns the namespaces to join."""
    is_root = os.geteuid() == 0
    # Root needs no user namespace, and would lose its rights in one.
    if not is_root:
        kernel.unshare_users(os.geteuid())
    kernel.unshare_mounts()
    for source, _, _ in binds:
        kernel.check_readable(source)
    sources = [kernel.pinned(source) for source, _, _ in binds]
    mirrors: list[str] = []
    for source, (_, target, read_only) in zip(sources, binds, strict=True):
        with TryingTo(f"mount a volume at {target}"):
            _make_mount_point(os.path.realpath(target), mirrors)
            kernel.bind(source, target)
            if read_only:
                kernel.restrict(target, kernel.READ_ONLY)
    for mirror in mirrors:
        # A file written there would be lost without a word.
        kernel.restrict(mirror, kernel.READ_ONLY, recursive=False)
    return [kernel.open_namespace(os.getpid(), kind) for kind in (("mnt",) if is_root else ("user", "mnt"))]


def _make_mount_point(target: str, mirrors: list[str]) -> None:
    """In a folder that the user can write to it is a real one, and stays: another job may be using it."""
    parent = target
    while not os.path.lexists(parent):
        parent = os.path.dirname(parent)
    is_mirrored = any(os.stat(mirror).st_dev == os.stat(parent).st_dev for mirror in mirrors)
    if parent != target and not is_mirrored and (parent in _NEVER_WRITTEN or not os.access(parent, os.W_OK)):
        mirrors.append(_mirror(parent))
    os.makedirs(target, exist_ok=True)


def _mirror(folder: str) -> str:
    """Cover a folder with one in memory that has the same entries, and room for more."""
    original, names = kernel.pinned(folder), os.listdir(folder)
    kernel.mount("tmpfs", folder, "mode=755")
    # A path that starts at the root does not see what has been mounted over the root. Its parent does.
    mirror = kernel.pinned("/.." if folder == "/" else folder)
    for name in names:
        entry, copy = f"{original}/{name}", f"{mirror}/{name}"
        if os.path.islink(entry):
            os.symlink(os.readlink(entry), copy)
        elif os.path.exists(entry):
            (os.mkdir if os.path.isdir(entry) else os.mknod)(copy)
            kernel.bind(entry, copy)
    if folder == "/":
        os.chroot(mirror)
    return mirror
