"""A run's folder under runs/: which files it needs, and putting each in its place. Every method blocks."""

import errno
import hashlib
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from stoker.artifacts import trees
from stoker.artifacts.downloads import Part
from stoker.artifacts.hashes import open_regular, stamp_of
from stoker.artifacts.ledgers import Ledger
from stoker.artifacts.placing import opened_folder, place_of
from stoker.errors import StokerError
from stoker.text import legible
from stoker_protos.artifacts_pb2 import Tree

# With these, going on with the other files is no use.
_FATAL = (errno.ENOSPC, errno.EDQUOT, errno.EROFS)
_EDITED = "you have changed it; move it away to get the run's"


def version_of(entry: Tree.Entry) -> str:
    """A file that is still on a node has no digest, so its size and time stand for its content."""
    return trees.digest_of(b"%s %d %f %s" % (entry.digest.encode(), entry.size, entry.modified_at, entry.path))


class Destination:
    def __init__(self, top: int, ledger: Ledger) -> None:
        self._top, self._ledger = top, ledger
        # By path: the stamp of what was there, and may be replaced. Empty if nothing was.
        self._replaceable: dict[bytes, str] = {}
        self.warnings: list[str] = []
        self.written_files = 0

    def wanted(self, entries: Iterable[Tree.Entry]) -> list[tuple[Tree.Entry, int]]:
        """The files to fetch, each with how much of it is here already. Folders and links are made at once."""
        wanted = []
        for entry in entries:
            with self._or_warning(entry):
                if entry.kind == trees.FOLDER:
                    with opened_folder(self._top, entry.path):
                        pass
                elif entry.kind == trees.LINK:
                    self._link(entry)
                elif self._needs(entry):
                    wanted.append((entry, self._ledger.part_size(version_of(entry))))
        return wanted

    def take(self, parts: Iterable[Part]) -> None:
        for entry, offset, data, is_last in parts:
            with self._ledger.open_part(version_of(entry), 0o777 if entry.executable else 0o666) as file:
                file.truncate(offset)
                file.write(data)
                if not is_last:
                    continue
                file.seek(0)
                digest = hashlib.file_digest(file, "sha256").hexdigest()
                if entry.modified_at:
                    with suppress(OSError, OverflowError, ValueError):
                        os.utime(file.fileno(), (entry.modified_at, entry.modified_at))
            if entry.digest and digest != entry.digest:
                self._ledger.drop_part(version_of(entry))
                raise StokerError(
                    f"{legible(entry.path)} did not arrive as it was stored; collect again to start it anew"
                )
            with self._or_warning(entry):
                self._place(entry, digest)

    def leave_out(self, entry: Tree.Entry, cause: str) -> None:
        self.warnings.append(f"{legible(entry.path)} was not collected: {cause}")

    def _needs(self, entry: Tree.Entry) -> bool:
        versions = self._ledger.versions[entry.path]
        with place_of(self._top, entry.path) as (folder, name):
            self._replaceable[entry.path] = _stamp(folder, name)
            if not self._replaceable[entry.path]:
                return True
            if not stat.S_ISREG(os.lstat(name, dir_fd=folder).st_mode):
                raise FileExistsError(errno.EEXIST, "a link or a folder is in its place")
            with open_regular(name, folder) as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()
        if digest == (entry.digest or versions.get(version_of(entry))):
            return False
        if digest not in versions.values():
            raise FileExistsError(errno.EEXIST, _EDITED)
        return True

    def _place(self, entry: Tree.Entry, digest: str) -> None:
        with place_of(self._top, entry.path) as (folder, name):
            if _stamp(folder, name) != self._replaceable[entry.path]:
                raise FileExistsError(errno.EEXIST, _EDITED)
            self._ledger.record(entry.path, version_of(entry), digest)
            self._ledger.move_part(version_of(entry), folder, name)
        self.written_files += 1

    def _link(self, entry: Tree.Entry) -> None:
        target = entry.link_target
        if not _stays_inside(entry.path, target):
            raise OSError(errno.EINVAL, f"it is a link to {legible(target)}, outside the run's folder")
        versions = self._ledger.versions[entry.path]
        with place_of(self._top, entry.path) as (folder, name):
            if _stamp(folder, name):
                is_link = stat.S_ISLNK(os.lstat(name, dir_fd=folder).st_mode)
                if (present := os.readlink(name, dir_fd=folder) if is_link else b"") == target:
                    return
                if _link_digest(present) not in versions.values():
                    raise FileExistsError(errno.EEXIST, _EDITED)
                os.unlink(name, dir_fd=folder)
            self._ledger.record(entry.path, _link_digest(target), _link_digest(target))
            os.symlink(target, name, dir_fd=folder)

    @contextmanager
    def _or_warning(self, entry: Tree.Entry) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno in _FATAL:
                raise
            self.leave_out(entry, error.strerror or str(error))


def _stamp(folder: int, name: bytes) -> str:
    try:
        return stamp_of(os.lstat(name, dir_fd=folder))
    except FileNotFoundError:
        return ""


def _link_digest(target: bytes) -> str:
    return f"link {trees.digest_of(target)}"


def _stays_inside(path: bytes, target: bytes) -> bool:
    """It may climb only at its start. Later, ".." could be taken from wherever another link leads."""
    parts = [part for part in target.split(b"/") if part not in (b"", b".")]
    climbs = parts.count(b"..")
    is_relative = bool(target) and not target.startswith(b"/") and b"\0" not in target
    return is_relative and climbs <= path.count(b"/") and b".." not in parts[climbs:]
