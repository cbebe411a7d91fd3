"""Reading from the store. With `job_id` it is that run's content, which may be another user's."""

import asyncio
import hashlib
import os
from collections import deque
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from stoker.artifacts import trees
from stoker.artifacts.placing import opened_folder, opened_top, place_of
from stoker.client import Cluster
from stoker.errors import StokerError
from stoker.text import legible
from stoker_protos.artifacts_pb2 import Piece, Spans, Tree


class Part(NamedTuple):
    """Some of a file. Each file has at least one, and its parts come together and in order."""

    entry: Tree.Entry
    offset: int
    data: bytes
    is_last: bool


async def read_tree(cluster: Cluster, digest: str, job_id: int = 0) -> Tree:
    manifest = bytearray()
    async for parts in fetch(cluster, [(Tree.Entry(path=b"the list of files", digest=digest), 0)], job_id):
        manifest += parts[0].data
        if len(manifest) > trees.MAX_MANIFEST_BYTES:
            raise StokerError(f"{digest} is not a list of files")
    return await asyncio.to_thread(trees.parse, bytes(manifest))


async def read_files(cluster: Cluster, entries: Iterable[Tree.Entry], job_id: int = 0) -> dict[bytes, bytes]:
    """Each file's content by its path."""
    chunks: dict[bytes, list[bytes]] = {}
    async for parts in fetch(cluster, [(entry, 0) for entry in trees.files_in(entries)], job_id):
        for part in parts:
            chunks.setdefault(part.entry.path, []).append(part.data)
    return {path: b"".join(data) for path, data in chunks.items()}


async def unpack(cluster: Cluster, tree: Tree, folder: Path, job_id: int = 0) -> None:
    """A file or a link that is in the way is replaced."""
    with opened_top(folder) as top:
        async for parts in fetch(cluster, [(entry, 0) for entry in trees.files_in(tree.entries)], job_id):
            _write(top, parts)
        for entry in tree.entries:
            if entry.kind == trees.FOLDER:
                with opened_folder(top, entry.path):
                    pass
            elif entry.kind == trees.LINK:
                with place_of(top, entry.path) as (above, name):
                    _remove(above, name)
                    os.symlink(entry.link_target, name, dir_fd=above)


async def fetch(
    cluster: Cluster, wanted: Iterable[tuple[Tree.Entry, int]], job_id: int = 0
) -> AsyncIterator[list[Part]]:
    """Each file from its offset on. One that is read from its start is checked before its last part is given."""
    waiting, hasher, is_checked = deque(wanted), hashlib.sha256(), False
    while waiting:
        parts = []
        for piece in await _get(cluster, islice(waiting, trees.BATCH_PIECES), job_id):
            entry, offset = waiting.popleft()
            part = Part(entry, offset, piece.data, is_last=offset + len(piece.data) >= piece.size)
            if not offset:
                hasher, is_checked = hashlib.sha256(), True
            hasher.update(part.data)
            if not part.is_last:
                waiting.appendleft((entry, offset + len(part.data)))
            elif is_checked and hasher.hexdigest() != entry.digest:
                raise StokerError(f"{legible(entry.path)} is damaged in the artifact store, as {entry.digest}")
            else:
                is_checked = False
            parts.append(part)
        yield parts


async def _get(cluster: Cluster, wanted: Iterable[tuple[Tree.Entry, int]], job_id: int) -> Sequence[Piece]:
    spans = Spans(spans=[Spans.Span(digest=entry.digest, offset=offset) for entry, offset in wanted], job_id=job_id)
    return (await cluster.call_artifacts(lambda stub, metadata: stub.Get(spans, metadata=metadata))).pieces


def _write(top: int, parts: Iterable[Part]) -> None:
    for part in parts:
        flags = os.O_WRONLY | os.O_NOFOLLOW | (os.O_APPEND if part.offset else os.O_CREAT | os.O_EXCL)
        with place_of(top, part.entry.path) as (above, name):
            if not part.offset:
                _remove(above, name)
            descriptor = os.open(name, flags, 0o777 if part.entry.executable else 0o666, dir_fd=above)
        with open(descriptor, "ab") as file:
            file.write(part.data)


def _remove(folder: int, name: bytes) -> None:
    with suppress(FileNotFoundError):
        os.unlink(name, dir_fd=folder)
