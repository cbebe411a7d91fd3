"""Sending the content that the store lacks: small files together, and a large one piece by piece."""

import asyncio
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from stoker.artifacts.hashes import open_regular
from stoker.artifacts.progress import Progress
from stoker.artifacts.trees import BATCH_BYTES, BATCH_PIECES
from stoker.client import Cluster
from stoker_protos.artifacts_pb2 import Content, Lacking, Piece, Pieces

# Reads so many bytes at an offset.
Source = Callable[[int, int], bytes]


def from_file(location: bytes) -> Source:
    return partial(_read_file, location)


def from_memory(content: bytes) -> Source:
    return partial(_slice, content)


async def send(cluster: Cluster, lacking: Sequence[Content], sources: Mapping[str, Source], progress: Progress) -> None:
    """Content whose source has changed is given up. The store goes on lacking it, and the caller finds that out."""
    waiting = deque(lacking)
    total = sum(content.size - content.received for content in waiting)
    done = 0
    while waiting:
        batch = await asyncio.to_thread(_next_batch, waiting, sources)
        begun_at = {piece.digest: piece.offset for piece in batch.pieces}
        # The store says where to go on: another upload of the same content may be further.
        for content in (await _put(cluster, batch)).contents:
            if content.received > begun_at[content.digest]:
                waiting.appendleft(content)
        done += sum(len(piece.data) for piece in batch.pieces)
        progress(done if waiting else total, total)


async def _put(cluster: Cluster, batch: Pieces) -> Lacking:
    return await cluster.call_artifacts(lambda stub, metadata: stub.Put(batch, metadata=metadata))


def _next_batch(waiting: deque[Content], sources: Mapping[str, Source]) -> Pieces:
    pieces: list[Piece] = []
    room = BATCH_BYTES
    while waiting and room and len(pieces) < BATCH_PIECES:
        content = waiting.popleft()
        length = min(room, content.size - content.received)
        data = sources[content.digest](content.received, length)
        if len(data) == length:
            pieces.append(Piece(digest=content.digest, size=content.size, offset=content.received, data=data))
            room -= length
    return Pieces(pieces=pieces)


def _read_file(location: bytes, offset: int, length: int) -> bytes:
    try:
        with open_regular(location) as file:
            file.seek(offset)
            return file.read(length)
    except OSError:
        return b""


def _slice(content: bytes, offset: int, length: int) -> bytes:
    return content[offset : offset + length]
