"""A cgroup's files, which cannot be created, and which judge each write by itself."""

import os
from contextlib import suppress
from pathlib import Path


def read(path: Path) -> str:
    with suppress(OSError):
        return path.read_text(errors="surrogateescape")
    return ""


def write(path: Path, value: object) -> None:
    descriptor = os.open(path, os.O_WRONLY)
    try:
        os.write(descriptor, str(value).encode())
    except OSError as error:
        raise OSError(error.errno, f"{error.strerror} for {value}", str(path)) from None
    finally:
        os.close(descriptor)


def write_if_present(path: Path, value: object) -> None:
    with suppress(FileNotFoundError):
        write(path, value)


def members(cgroup: Path) -> list[int]:
    """A process of another PID namespace is listed as 0, which to the kernel would mean the caller."""
    return [pid for pid in map(int, read(cgroup / "cgroup.procs").split()) if pid]
