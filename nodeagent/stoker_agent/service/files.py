"""Reading and writing a user's files. The agent only carries the bytes: the keeper sends a child that is the user."""

import errno
import os
from collections.abc import AsyncIterator, Awaitable, Callable

from stoker.errors import NotFound, NotPermitted, StokerError, Unavailable
from stoker.text import decode, encode, legible
from stoker_agent.containers.sandboxes import Visit
from stoker_agent.core.state import JobRecord
from stoker_agent.keeper.protocol import (
    Account,
    Chunk,
    Entry,
    Errand,
    Finished,
    ListFolder,
    Message,
    ReadFile,
    ReadTree,
    WriteFile,
)
from stoker_agent.keepers import Link
from stoker_agent.site import Site
from stoker_protos.tasks_pb2 import FileChunk, FilePart, FileRequest, TreeEntry, TreePart, TreeRequest

_ERRORS: dict[int, type[StokerError]] = {errno.ENOENT: NotFound, errno.EACCES: NotPermitted}


async def read(
    site: Site,
    account: Account,
    request: FileRequest,
    write: Callable[[FileChunk], Awaitable[None]],
    visit: Visit | None = None,
) -> None:
    path = _absolute(request.path)
    errand = ReadFile(account, path, request.offset, sandbox=visit.sandbox if visit else None)
    async with site.keepers.converse(site.keepers.current, errand) as link:
        while True:
            reply, data = await link.receive()
            if not isinstance(reply, Chunk):
                return _check(reply, f"cannot read {path} on {site.name}")
            await write(FileChunk(data=data, size=reply.file_size))


async def read_tree(
    site: Site, record: JobRecord, visit: Visit, request: TreeRequest, write: Callable[[TreePart], Awaitable[None]]
) -> None:
    assert record.account
    first, slash, rest = decode(request.path).partition("/")
    path = os.path.join(visit.directory, (record.scratch if first == "$TMPDIR" else first) + slash + rest)
    kind = ListFolder if request.only_listing else ReadTree
    await _walk(site, kind(record.account, path, sandbox=visit.sandbox), write)


async def list_folder(site: Site, account: Account, path: bytes, write: Callable[[TreePart], Awaitable[None]]) -> None:
    await _walk(site, ListFolder(account, _absolute(path)), write)


async def _walk(site: Site, errand: Errand, write: Callable[[TreePart], Awaitable[None]]) -> None:
    async with site.keepers.converse(site.keepers.current, errand) as link:
        while True:
            reply, data = await link.receive()
            if not isinstance(reply, Entry | Chunk):
                return _check(reply, f"cannot read {errand.path} on {site.name}")
            part = TreePart(entry=_tree_entry(reply) if isinstance(reply, Entry) else None, data=data)
            if isinstance(errand, ListFolder):
                part.entry.size, part.data = int(data), b""
            await write(part)


def _tree_entry(entry: Entry) -> TreeEntry:
    return TreeEntry(
        depth=entry.depth,
        name=encode(entry.name),
        mode=entry.mode,
        modified_at=entry.modified_at,
        inode=entry.inode,
        link_target=encode(entry.link_target),
        problem=legible(entry.problem),
    )


async def write(site: Site, account: Account, first: FilePart, rest: AsyncIterator[FilePart]) -> None:
    header, path = first.header, _absolute(first.header.path)
    modified_at = header.modified_at if header.HasField("modified_at") else None
    errand = WriteFile(account, path, header.mode, header.overwrite, modified_at)
    async with site.keepers.converse(site.keepers.current, errand) as link:
        reply, _ = await link.receive()
        if isinstance(reply, Chunk):
            await _send(link, first.data)
            async for part in rest:
                await _send(link, part.data)
            link.send(Chunk())
            reply, _ = await link.receive()
        _check(reply, f"cannot write {path} on {site.name}")


async def _send(link: Link, data: bytes) -> None:
    if data:
        link.send(Chunk(), data)
        await link.flush()


def _absolute(path: bytes) -> str:
    if not os.path.isabs(path):
        raise StokerError(f"{decode(path)} is not an absolute path")
    return decode(path)


def _check(reply: Message | None, what: str) -> None:
    if not isinstance(reply, Finished):
        raise Unavailable(f"{what}: the transfer was cut off")
    if reply.errno:
        raise _ERRORS.get(reply.errno, StokerError)(f"{what}: {reply.error}")
