"""Reading what is new in a program's files of metrics, under the names that people type."""

import json
import os
import posixpath
import re
import zlib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import BinaryIO

from stoker.metrics.events import is_event_file, read_events
from stoker.metrics.lines import is_metrics_file, read_lines
from stoker.metrics.points import Point

_READ_BYTES = 1 << 20
# Of a file that grows faster than it is read, only so much of the end is kept up with.
_BACKLOG_BYTES = 32 << 20
_FINGERPRINT_BYTES = 256
# Keras and others write each split of the data to a folder of its own.
_SPLITS = {"train": "", "validation": "val_", "val": "val_", "eval": "eval_", "test": "test_"}
# Keras's second copy of each validation metric.
_BY_ITERATION = re.compile(r"evaluation_.*_vs_iterations")


@dataclass
class Bookmark:
    offset: int = 0
    lines: int = 0
    # Of the bytes before the offset. With the time, it tells a file that was written anew from one that has grown.
    fingerprint: int = 0
    modified_ns: int = 0


@dataclass
class Follower:
    # By path.
    bookmarks: dict[str, Bookmark] = field(default_factory=dict)
    # The folder of event files that had each name first.
    owners: dict[str, str] = field(default_factory=dict)
    # One for each file, by path.
    warnings: dict[str, str] = field(default_factory=dict)
    # The last `read` has left something for the next.
    is_behind: bool = False

    @classmethod
    def loads(cls, text: str) -> "Follower":
        saved = json.loads(text)
        return cls({path: Bookmark(**mark) for path, mark in saved["bookmarks"].items()}, saved["owners"])

    def dumps(self) -> str:
        return json.dumps(asdict(self))

    def skip(self, paths: Iterable[str]) -> None:
        """What these files hold now is from an earlier run."""
        for path in paths:
            with suppress(OSError), _open(path) as file:
                status, lines = os.fstat(file.fileno()), 0 if _has_events(path) else sum(1 for _ in file)
                fingerprint = _fingerprint(file.fileno(), status.st_size)
                self.bookmarks[path] = Bookmark(status.st_size, lines, fingerprint, status.st_mtime_ns)

    def read(self, paths: Iterable[str], *, finished: bool = False) -> list[Point]:
        """The next points of each file. Once the program has `finished`, a last line needs no line break."""
        points: list[Point] = []
        self.is_behind = False
        for path in paths:
            with suppress(OSError), _open(path) as file:
                points += self._read(path, file.fileno(), finished)
        return points

    def _read(self, path: str, descriptor: int, finished: bool) -> list[Point]:
        status, mark = os.fstat(descriptor), self.bookmarks.setdefault(path, Bookmark())
        if not _has_events(path) and _was_rewritten(descriptor, status, mark):
            mark = self.bookmarks[path] = Bookmark()
        start = max(mark.offset, status.st_size - _BACKLOG_BYTES)
        if start >= status.st_size:
            return []
        data = os.pread(descriptor, min(_READ_BYTES, status.st_size - start), start)
        is_full = len(data) == _READ_BYTES
        self.is_behind |= is_full
        if _has_events(path):
            tagged, used = read_events(data)
            mark.offset = start + used
            return [point._replace(name=name) for point in tagged if (name := self._name(path, point.name))]
        # A line that fills the buffer is no line of metrics, and is got past.
        used = len(data) if finished and not is_full else data.rfind(b"\n") + 1 or len(data) * is_full
        lines = mark.lines + data.count(b"\n", 0, used)
        self.bookmarks[path] = Bookmark(start + used, lines, _fingerprint(descriptor, start + used), status.st_mtime_ns)
        points, bad_lines = read_lines(data[:used], mark.lines)
        if bad_lines and start == mark.offset:
            name, line = posixpath.basename(path), bad_lines[0] + 1
            self.warnings.setdefault(path, f"line {line} of {name} is not a JSON object; such lines are passed over")
        return points

    def _name(self, path: str, tag: str) -> str:
        """Empty for one that is not kept. Folders are named for the time as a rule, so they count only in a clash."""
        folder = posixpath.dirname(path)
        if (prefix := _SPLITS.get(posixpath.basename(folder))) is not None:
            if _BY_ITERATION.fullmatch(tag):
                return ""
            folder, tag = posixpath.dirname(folder), prefix + tag.removeprefix("epoch_").removeprefix(prefix)
        owner = self.owners.setdefault(tag, folder)
        if owner == folder:
            return tag
        distinction = posixpath.relpath(folder, posixpath.commonpath([owner, folder]))
        return f"{posixpath.basename(folder) if distinction == '.' else distinction}/{tag}"


def has_metrics(path: str) -> bool:
    return _has_events(path) or is_metrics_file(posixpath.basename(path))


def _open(path: str) -> BinaryIO:
    # Without O_NONBLOCK, a named pipe would hang the open.
    return open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK))


def _has_events(path: str) -> bool:
    return is_event_file(posixpath.basename(path))


def _was_rewritten(descriptor: int, status: os.stat_result, mark: Bookmark) -> bool:
    if status.st_mtime_ns == mark.modified_ns:
        return False
    return status.st_size <= mark.offset or _fingerprint(descriptor, mark.offset) != mark.fingerprint


def _fingerprint(descriptor: int, offset: int) -> int:
    length = min(offset, _FINGERPRINT_BYTES)
    return zlib.crc32(os.pread(descriptor, length, offset - length))
