"""Content on its way in. It lies on disk, so an upload goes on from where it was cut off, even by a restart."""

import hashlib
import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from stoker.errors import StokerError
from stoker_scheduler.artifacts.shelves import local_files, make_durably

# The controller's own store is often on the same disk, and no job starts while that is full.
_SPARE_BYTES = 1 << 30
_SPARE_SHARE = 1 / 20
# So that the last sync of a large file is short, and does not hold up the controller's own.
_SYNC_EVERY_BYTES = 8 << 20


class Incoming:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.received = {digest: stored.size for digest, stored in local_files(folder).items()}
        self._hashers: dict[str, hashlib._Hash] = {}

    def make_room(self, size: int) -> None:
        make_durably(self.folder)
        disk = shutil.disk_usage(self.folder)
        if disk.free - size < min(_SPARE_BYTES, disk.total * _SPARE_SHARE):
            raise StokerError("the artifact store's disk is nearly full: tell an admin, or see `stoker storage`")

    def append(self, digest: str, data: bytes) -> None:
        before = self.received.get(digest, 0)
        try:
            with open(os.open(self.folder / digest, os.O_RDWR | os.O_CREAT, 0o600), "r+b") as file:
                if digest not in self._hashers:
                    self._hashers[digest] = hashlib.file_digest(file, "sha256")
                file.seek(before)
                file.write(data)
                if (before + len(data)) // _SYNC_EVERY_BYTES > before // _SYNC_EVERY_BYTES:
                    os.fdatasync(file.fileno())
        except OSError:
            self.discard([digest])
            raise
        self._hashers[digest].update(data)
        self.received[digest] = before + len(data)

    def is_true(self, digest: str) -> bool:
        return self._hashers[digest].hexdigest() == digest

    def idle_since(self, moment: float) -> list[str]:
        return [digest for digest, stored in local_files(self.folder).items() if stored.written_at <= moment]

    def discard(self, digests: Iterable[str]) -> None:
        for digest in digests:
            (self.folder / digest).unlink(missing_ok=True)
            self.received.pop(digest, None)
            self._hashers.pop(digest, None)
