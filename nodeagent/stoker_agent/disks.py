"""Whether the disks that a launch writes to have room."""

import errno
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

_LEAST_BYTES, _LEAST_FILES = 256 << 10, 16
# No launch writes as much, so with more free a failure has another cause, such as a quota or a limit on cgroups.
_AMPLE_BYTES = 16 << 20
_RELIEF_BYTES = 1 << 20


class Disks:
    def __init__(self, folders: Iterable[Path]) -> None:
        self._wanted_bytes = dict.fromkeys(folders, _LEAST_BYTES)

    def full(self) -> list[str]:
        for folder, wanted in self._wanted_bytes.items():
            if _free_bytes(folder) >= wanted:
                self._wanted_bytes[folder] = _LEAST_BYTES
        return [str(folder) for folder, wanted in self._wanted_bytes.items() if _free_bytes(folder) < wanted]

    def take_blame(self, error: Exception) -> bool:
        """Whether a full disk explains the error. That disk then counts as full until it has more room than now."""
        if not isinstance(error, OSError) or error.errno != errno.ENOSPC:
            return False
        tight = {folder: free for folder in self._wanted_bytes if (free := _free_bytes(folder)) < _AMPLE_BYTES}
        self._wanted_bytes |= {folder: free + _RELIEF_BYTES for folder, free in tight.items()}
        return bool(tight)


def _free_bytes(folder: Path) -> int:
    with suppress(OSError):
        disk = os.statvfs(folder)
        # Some file systems have no count of files, and some none of blocks.
        if disk.f_files and disk.f_favail < _LEAST_FILES:
            return 0
        if disk.f_blocks:
            return disk.f_bavail * disk.f_frsize
    return _AMPLE_BYTES
