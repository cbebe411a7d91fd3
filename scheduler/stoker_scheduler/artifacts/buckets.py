"""A shelf in a bucket, or in any remote of rclone's. Starting rclone is the cost, so each run does many files."""

import errno
import functools
import json
import os
import shutil
import subprocess
from collections.abc import Iterable, Sequence
from datetime import datetime
from pathlib import Path
from subprocess import PIPE
from tempfile import TemporaryDirectory
from typing import Any

from stoker import rclone
from stoker.artifacts.trees import BATCH_BYTES
from stoker.config.model import ArtifactsConfig
from stoker.errors import StokerError
from stoker.volumes import Export, Folder, Store, parse_uri
from stoker_scheduler.artifacts.shelves import FolderShelf, Shelf, Span, Stored, make_durably, read_span

# The name of a bucket's remote in the credentials file.
REMOTE_NAME = "artifacts"

# A large file is read this far ahead, for so many readers at once.
_BLOCK_BYTES = 16 << 20
_BLOCKS_KEPT = 8
_NAMED = ("--files-from-raw=-", "--no-traverse", "--transfers=16", "--checkers=16")


def open_shelf(config: ArtifactsConfig, default: Path) -> Shelf:
    place = parse_uri(config.uri) if config.uri else Folder(str(default))
    if isinstance(place, Export):
        raise StokerError("[artifacts] uri cannot be nfs://: mount the export, and name that folder")
    if isinstance(place, Folder):
        return FolderShelf(Path(place.path))
    return BucketShelf(default, place, config.credentials_file)


class BucketShelf(Shelf):
    def __init__(self, local: Path, store: Store, credentials_file: str) -> None:
        super().__init__(local)
        self._store, self._credentials_file = store, credentials_file
        self._block = functools.lru_cache(_BLOCKS_KEPT)(self._read_block)
        self._running: set[subprocess.Popen[bytes]] = set()
        self._copies = local / "reading"
        shutil.rmtree(self._copies, ignore_errors=True)

    def folders(self, folder: str) -> list[str]:
        return [item["Name"] for item in self._list(folder, "--dirs-only")]

    def files(self, folder: str) -> dict[str, Stored]:
        return {
            item["Name"]: Stored(item["Size"], datetime.fromisoformat(item["ModTime"]).timestamp())
            for item in self._list(folder, "--files-only")
        }

    def put(self, source: Path, names: Sequence[str], folder: str) -> None:
        self._run("copy", *_NAMED, "--no-check-dest", str(source), self._remote(folder), names=names)
        for name in names:
            (source / name).unlink()

    def read(self, folder: str, spans: Sequence[Span]) -> list[bytes]:
        make_durably(self._copies)
        with TemporaryDirectory(dir=self._copies) as copies:
            if small := {span.name for span in spans if span.size <= BATCH_BYTES}:
                self._run("copy", *_NAMED, self._remote(folder), copies, names=small)
            return [
                read_span(Path(copies), span) if span.name in small else self._read_large(folder, span)
                for span in spans
            ]

    def delete(self, folder: str, names: Iterable[str]) -> None:
        if names := list(names):
            self._run("delete", *_NAMED, self._remote(folder), names=names)

    def close(self) -> None:
        for process in list(self._running):
            process.kill()

    def _read_large(self, folder: str, span: Span) -> bytes:
        data = b""
        while len(data) < span.length:
            number, start = divmod(span.offset + len(data), _BLOCK_BYTES)
            if not (more := self._block(f"{folder}/{span.name}", number)[start : start + span.length - len(data)]):
                break
            data += more
        return data

    def _read_block(self, path: str, number: int) -> bytes:
        # In a bucket, a file that is not there passes for an empty folder.
        if block := self._run(
            "cat", f"--offset={number * _BLOCK_BYTES}", f"--count={_BLOCK_BYTES}", self._remote(path)
        ):
            return block
        raise FileNotFoundError(errno.ENOENT, "No such file", path)

    def _list(self, folder: str, which: str) -> list[dict[str, Any]]:
        try:
            listed = self._run("lsjson", which, "--no-mimetype", "--use-server-modtime", self._remote(folder))
        except FileNotFoundError:
            return []
        return list(json.loads(listed))

    @functools.cached_property
    def _access(self) -> rclone.Access:
        """Not before it is needed: a controller schedules without its artifacts."""
        if self._credentials_file:
            return rclone.as_site(self._store, REMOTE_NAME, self._credentials_file, os.environ)
        return rclone.as_user(self._store, os.environ)

    def _remote(self, path: str) -> str:
        return rclone.join(self._access.top, path)

    def _run(self, *arguments: str, names: Iterable[str] = ()) -> bytes:
        access = self._access
        command = [access.program, *rclone.IMPATIENT, "--retries=1", "--s3-no-check-bucket", *arguments]
        with subprocess.Popen(command, env=access.environment, stdin=PIPE, stdout=PIPE, stderr=PIPE) as process:
            self._running.add(process)
            output, log = process.communicate("\n".join(names).encode())
            self._running.remove(process)
        if status := process.returncode:
            raise OSError(errno.ENOENT if status in rclone.NOT_FOUND else errno.EIO, access.complaint(log, status))
        return output
