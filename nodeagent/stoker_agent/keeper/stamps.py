"""Telling whether an image on a file system has changed, without reading it."""

import errno
import hashlib
import os
import stat
from collections.abc import Iterator
from contextlib import suppress

# What is read once from a folder that is otherwise used where it lies.
_DESCRIPTIONS = ("index.json", "etc/environment", "etc/rc")


def stamp(path: str) -> str:
    """Changes when the image does. Raises unless this process may read it."""
    # Without O_NONBLOCK, a named pipe would hang the open.
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    status = os.fstat(descriptor)
    os.close(descriptor)
    digest = hashlib.sha256(_facts(path, status))
    if stat.S_ISDIR(status.st_mode):
        whole = not is_own(status) and not is_oci_layout(path)
        for inner in _everything_in(path) if whole else (os.path.join(path, name) for name in _DESCRIPTIONS):
            with suppress(OSError):
                digest.update(_facts(inner, os.lstat(inner)))
    elif not stat.S_ISREG(status.st_mode):
        raise OSError(errno.EINVAL, "Not a file or a folder")
    return digest.hexdigest()


def is_own(status: os.stat_result) -> bool:
    """A container maps one user and one group, and cannot write over the files of any other."""
    return (status.st_uid, status.st_gid) == (os.geteuid(), os.getegid())


def is_oci_layout(path: str) -> bool:
    return os.path.exists(os.path.join(path, "oci-layout"))


def _facts(path: str, status: os.stat_result) -> bytes:
    # Nobody can set the time of the last change back.
    return ascii((path, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)).encode()


def _everything_in(folder: str) -> Iterator[str]:
    device = os.stat(folder).st_dev
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(name for name in folders if _lies_on(device, os.path.join(parent, name)))
        yield from (os.path.join(parent, name) for name in (*folders, *sorted(files)))


def _lies_on(device: int, path: str) -> bool:
    with suppress(OSError):
        return os.lstat(path).st_dev == device
    return False
