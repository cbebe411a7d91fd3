"""The node's downloads: an OCI layout for each digest of each repository, which all its users share.

Nothing is shared between repositories. A registry admits users by repository, and anyone can
publish a manifest that lists the digest of somebody else's layer.

Whoever uses a download holds a shared lock on its folder, so it is safe to remove under an exclusive one.
"""

import fcntl
import hashlib
import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from stoker.text import encode
from stoker_agent.images import tools
from stoker_agent.images.registry import POLL_SECONDS, Manifest, Registry, downloader_id

_COMPLETE, _WRITER_LOCK, _BLOBS = "complete", "lock", "blobs/sha256"
_PARTIAL_BLOBS = "oci-put-blob*"


@dataclass
class Download:
    folder: Path
    disk_bytes: int
    used_at: float


@contextmanager
def downloaded(
    downloads: Path, origin: str, registry: Registry, manifest: Manifest, on_progress: Callable[[int], None]
) -> Iterator[Path]:
    """The layout of an image, downloaded by this process unless another has done so or is doing it."""
    repository = hashlib.sha256(encode(origin)).hexdigest()
    folder = downloads / f"{repository}-{manifest.platform_digest.removeprefix('sha256:')}"

    def measure() -> int:
        on_progress(arrived := _size(folder))
        return arrived

    _let_downloader_in(downloads)
    with _in_use(folder):
        with _sole_writer(folder, while_waiting=measure):
            if not (folder / _COMPLETE).exists():
                _prepare(folder, manifest, kin=list(downloads.glob(f"{repository}-*")))
                registry.download(manifest, folder, measure)
                tools.sync(folder)
                (folder / _COMPLETE).touch(exist_ok=False)
        yield folder


def survey(downloads: Path) -> list[Download]:
    """Those that are whole. The rest are removed, unless someone is at work on them."""
    found = []
    for folder in downloads.iterdir():
        if (folder / _COMPLETE).exists():
            found.append(Download(folder, _size(folder), folder.stat().st_mtime))
        else:
            remove_unless_in_use(folder)
    return found


def remove_unless_in_use(folder: Path) -> None:
    with _opened(folder, os.O_DIRECTORY) as descriptor:
        if _try_to_lock(descriptor):
            (folder / _COMPLETE).unlink(missing_ok=True)
            shutil.rmtree(folder, ignore_errors=True)


def _let_downloader_in(downloads: Path) -> None:
    if os.geteuid() == 0:
        os.chown(downloads, 0, downloader_id())
        downloads.chmod(0o710)


@contextmanager
def _in_use(folder: Path) -> Iterator[None]:
    while True:
        # Users unpack from it, and must not be able to open it and take its lock.
        folder.mkdir(mode=0o711, exist_ok=True)
        try:
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        except FileNotFoundError:
            continue
        try:
            fcntl.flock(descriptor, fcntl.LOCK_SH)
            # It may have been removed while we waited for the lock.
            if os.fstat(descriptor).st_nlink:
                os.utime(descriptor)
                yield
                return
        finally:
            os.close(descriptor)


@contextmanager
def _sole_writer(folder: Path, while_waiting: Callable[[], object]) -> Iterator[None]:
    with _opened(folder / _WRITER_LOCK, os.O_CREAT) as descriptor:
        while not _try_to_lock(descriptor):
            while_waiting()
            time.sleep(POLL_SECONDS)
        yield


def _prepare(folder: Path, manifest: Manifest, kin: list[Path]) -> None:
    """Start from the layers that other versions of the image have brought, since most are the same."""
    for partial in folder.glob(_PARTIAL_BLOBS):
        partial.unlink()
    (folder / _BLOBS).mkdir(parents=True, exist_ok=True)
    for inner in (folder, (folder / _BLOBS).parent, folder / _BLOBS):
        os.chown(inner, downloader_id(), -1, follow_symlinks=False)
    for other in (other for other in kin if (other / _COMPLETE).exists()):
        for digest in manifest.layers:
            blob = Path(_BLOBS, digest.removeprefix("sha256:"))
            with suppress(FileNotFoundError, FileExistsError):
                os.link(other / blob, folder / blob, follow_symlinks=False)


def _size(folder: Path) -> int:
    total = 0
    for blob in (*folder.glob(f"{_BLOBS}/*"), *folder.glob(_PARTIAL_BLOBS)):
        with suppress(FileNotFoundError):
            total += blob.lstat().st_size
    return total


@contextmanager
def _opened(path: Path, flags: int) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | flags, 0o600)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _try_to_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
