"""Carrying one TCP connection to a server that a job's owner runs on this node."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import closing, suppress

from stoker import tcp
from stoker.errors import NotFound, NotPermitted, StokerError
from stoker_agent.keeper.protocol import Account
from stoker_protos.tasks_pb2 import Forwarded

_CHUNK_BYTES = 256 << 10
_CONNECT_SECONDS = 10
_LOOPBACK = {4: "127.0.0.1", 6: "::1"}


async def relay(
    account: Account, port: int, inputs: AsyncIterator[Forwarded], write: Callable[[Forwarded], Awaitable[None]]
) -> None:
    """Until both sides have ended, or the server's has broken."""
    host = await asyncio.to_thread(_own_listener, account, port)
    try:
        async with asyncio.timeout(_CONNECT_SECONDS):
            reader, writer = await asyncio.open_connection(host, port, limit=_CHUNK_BYTES)
    except OSError as error:
        raise StokerError(f"cannot connect to port {port}: {error.strerror or 'it does not answer'}") from None
    inward = asyncio.create_task(_pass_inputs(inputs, writer))
    try:
        with closing(writer), suppress(OSError):
            while data := await reader.read(_CHUNK_BYTES):
                await write(Forwarded(data=data))
            await write(Forwarded(end=True))
            await inward
    finally:
        inward.cancel()


def _own_listener(account: Account, port: int) -> str:
    """Its address. The agent may be root, and the caller may send a token, so no other user's server will do."""
    listeners = tcp.listeners_on(port)
    if not listeners:
        raise NotFound(f"nothing listens on port {port}; start the server in the job, or with `stoker shell`")
    if any(listener.uid != account.uid for listener in listeners):
        raise NotPermitted(f"port {port} is another user's; start your server on a different one")
    address, _ = listeners[0].local
    return _LOOPBACK[address.version] if address.is_unspecified else str(address)


async def _pass_inputs(inputs: AsyncIterator[Forwarded], writer: asyncio.StreamWriter) -> None:
    with suppress(OSError):  # The reading side hears of it too.
        async for item in inputs:
            writer.write(item.data)
            await writer.drain()
            if item.end:
                break
        writer.write_eof()
