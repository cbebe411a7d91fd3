"""A job's files: its logs, a run's results, and whatever lies in its folders."""

import posixpath
import stat
from collections.abc import AsyncGenerator, Callable
from functools import partial

from stoker import outputs
from stoker.errors import NotFound, StokerError
from stoker.patterns import NULL_DEVICE, batch_streams
from stoker.text import decode, encode, legible
from stoker.volumes import volume_holding
from stoker_protos.artifacts_pb2 import Tree
from stoker_protos.job_pb2 import Job
from stoker_protos.tasks_pb2 import FileChunk, TreeEntry, TreePart, TreeRequest
from stoker_web.jobs.subject import Subject

# From an offset to the file's present end. There is at least one chunk, and each has the file's size.
Reader = Callable[[int], AsyncGenerator[FileChunk, None]]

MOST_LISTED = 1000


async def logs_of(subject: Subject) -> dict[str, Reader]:
    """By name, the main one first."""
    job = subject.job
    if job.kind != Job.BATCH or not job.allocation:
        return {}
    if job.request.snapshot:
        names = [name for name in map(legible, (await subject.results()).entries) if outputs.is_log(name)]
        names.sort(key=lambda name: (name != outputs.STDOUT, name != outputs.STDERR, len(name), name))
        return {name: partial(read_result, subject, encode(name)) for name in names}
    paths = [path for path in dict.fromkeys(batch_streams(job)[1:]) if path != NULL_DEVICE]
    are_distinct = len(set(map(posixpath.basename, paths))) == len(paths)
    return {
        legible(posixpath.basename(path) if are_distinct else path): partial(_read_log, subject, path) for path in paths
    }


def _read_log(subject: Subject, path: bytes, offset: int) -> AsyncGenerator[FileChunk, None]:
    volume, inside = volume_holding(subject.job, path) or (None, b"")
    if volume and volume.uri.startswith("/"):
        return subject.read(posixpath.join(encode(volume.uri), inside), offset)
    if volume and not subject.can_be_entered:
        # That would take the user's credentials for the store, which the console never has.
        raise StokerError(
            f"the log is in {volume.source}, which is no longer mounted: use `stoker logs {subject.name}`"
        )
    return subject.read(path, offset, in_volume=bool(volume))


async def read_result(subject: Subject, path: bytes, offset: int) -> AsyncGenerator[FileChunk, None]:
    results = await subject.results()
    if (entry := results.entries.get(path)) is None or entry.kind != Tree.Entry.FILE:
        raise NotFound(f"the results of job {subject.name} have no file {legible(path)}")
    if place := results.on_nodes.get(path):
        async for chunk in subject.read(place.location, offset, node=place.node):
            yield chunk
        return
    yield FileChunk(size=entry.size)
    if offset < entry.size:
        async for data in results.read(entry, offset):
            yield FileChunk(data=data, size=entry.size)


async def list_folder(subject: Subject, path: bytes) -> list[TreeEntry]:
    """One more than `MOST_LISTED` at most. A job that can be entered shows it as it sees it, in its container."""
    entries = []
    async for part in _walk(subject, TreeRequest(path=_from_directory(subject, path), only_listing=True)):
        entries.append(part.entry)
        if len(entries) > MOST_LISTED:
            break
    return entries


async def read_file(subject: Subject, path: bytes) -> AsyncGenerator[bytes, None]:
    if not subject.can_be_entered:
        async for chunk in subject.read(_from_directory(subject, path), 0):
            yield chunk.data
        return
    async for part in _walk(subject, TreeRequest(path=path)):
        if part.HasField("entry") and not stat.S_ISREG(part.entry.mode):
            raise StokerError(f"{decode(path)} is not a file; `stoker cp` copies folders")
        yield part.data


def _from_directory(subject: Subject, path: bytes) -> bytes:
    return path if subject.can_be_entered else posixpath.join(subject.job.request.directory, path)


async def _walk(subject: Subject, request: TreeRequest) -> AsyncGenerator[TreePart, None]:
    route = await subject.route()
    request.permit = route.permit
    call = subject.cluster.tasks(route).ReadTree(request)
    try:
        with subject.calling(route):
            async for part in call:
                yield part
    finally:
        call.cancel()
