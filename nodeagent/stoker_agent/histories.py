"""What each job has used over time: a small file on its node, which outlasts the job."""

import asyncio
import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from google.protobuf.message import DecodeError

from stoker.files import write_durably
from stoker_agent.core.loads import thinned
from stoker_agent.core.state import JobKey
from stoker_protos.loads_pb2 import Load, Loads

_POINTS = 400
# Some four times what that many take.
_MOST_BYTES = 64 << 10
_MOST_FILES = 5000
_FILES_BETWEEN_PRUNINGS = 200

# One thread keeps the writes in order, and a slow disk from holding up the agent.
_DISK = ThreadPoolExecutor(1, "histories")


class Histories:
    def __init__(self, node_folder: Path) -> None:
        self._folder = node_folder / "histories"
        self._files_made = 0

    def add(self, loads: Mapping[JobKey, Load]) -> None:
        for key, load in loads.items():
            _DISK.submit(self._append, key, load)

    async def read(self, key: JobKey) -> list[Load]:
        return await asyncio.wrap_future(_DISK.submit(self._read, key))

    def _read(self, key: JobKey) -> list[Load]:
        try:
            return thinned(Loads.FromString((self._folder / str(key)).read_bytes()).loads, _POINTS)
        except OSError:
            return []
        except DecodeError:
            # A crash or a full disk has cut a point short. The history starts over.
            with suppress(OSError):
                (self._folder / str(key)).unlink()
            return []

    def _append(self, key: JobKey, load: Load) -> None:
        path = self._folder / str(key)
        # A full disk costs a chart some points, and nothing else.
        with suppress(OSError):
            if not path.exists():
                self._make_room()
            with path.open("ab") as file:
                file.write(Loads(loads=[load]).SerializeToString())
                size = file.tell()
            if size > _MOST_BYTES:
                write_durably(path, Loads(loads=self._read(key)).SerializeToString())

    def _make_room(self) -> None:
        self._folder.mkdir(mode=0o700, exist_ok=True)
        if self._files_made % _FILES_BETWEEN_PRUNINGS == 0:
            for entry in sorted(os.scandir(self._folder), key=lambda entry: entry.stat().st_mtime)[:-_MOST_FILES]:
                os.unlink(entry)
        self._files_made += 1
