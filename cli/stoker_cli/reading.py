"""Reading a caller's files, with failures in one line."""

from collections.abc import AsyncIterator

from stoker.errors import StokerError
from stoker.spelling import quoted
from stoker_cli.invocation import Invocation, OpenMode


async def open_file(call: Invocation, path: str, mode: OpenMode = OpenMode.READ) -> int:
    try:
        return await call.open(path, mode)
    except OSError as failure:
        raise StokerError(f"Unable to open file {path}: {failure.strerror}") from None


async def chunks(call: Invocation, descriptor: int, name: str, *, forget: bool = False) -> AsyncIterator[bytes]:
    offset = 0
    try:
        while data := await call.read(descriptor, offset, forget=forget):
            offset += len(data)
            yield data
    except OSError as failure:
        raise StokerError(f"Unable to read {name}: {failure.strerror}") from None


async def read_all(call: Invocation, descriptor: int, name: str, limit: int) -> bytes:
    """All of it, or just over `limit` bytes of it, which tells the caller that there is too much."""
    content = bytearray()
    async for data in chunks(call, descriptor, name):
        content += data
        if len(content) > limit:
            break
    return bytes(content)


async def read_file(call: Invocation, path: str, limit: int) -> bytes:
    content = await read_all(call, await open_file(call, path), path, limit)
    if len(content) > limit:
        raise StokerError(f"{quoted(path)} is too large: the limit is {limit >> 20} MiB")
    return content
