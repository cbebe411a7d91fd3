"""Reaching a place below a folder through no link, so that nothing is ever written outside it."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from stoker.artifacts.trees import is_inside
from stoker.text import legible


@contextmanager
def opened_top(folder: Path) -> Iterator[int]:
    """The folder itself is the user's choice, so it may be a link."""
    folder.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def opened_folder(top: int, path: bytes) -> Iterator[int]:
    """It is made if need be. An empty path is the top."""
    if path and not is_inside(path):
        raise OSError(errno.EINVAL, "Not a path inside the folder")
    descriptor = os.dup(top)
    try:
        for name in path.split(b"/") if path else ():
            descriptor, above = _enter(descriptor, name), descriptor
            os.close(above)
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def place_of(top: int, path: bytes) -> Iterator[tuple[int, bytes]]:
    """The folder that `path` is in, and its name there."""
    if not is_inside(path):
        raise OSError(errno.EINVAL, "Not a path inside the folder")
    above, _, name = path.rpartition(b"/")
    with opened_folder(top, above) as folder:
        yield folder, name


def _enter(folder: int, name: bytes) -> int:
    with suppress(FileExistsError):
        os.mkdir(name, dir_fd=folder)
    try:
        return os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
    except OSError as error:
        if error.errno in (errno.ENOTDIR, errno.ELOOP):
            raise OSError(errno.ENOTDIR, f"{legible(name)} is a link or a file, where a folder belongs") from None
        raise
