"""Copying one of the caller's files to a job's nodes, reading it once."""

import asyncio
import stat
from collections.abc import Sequence
from contextlib import suppress

import grpc

from stoker.channels import error_of
from stoker.errors import StokerError
from stoker.text import encode
from stoker_cli.invocation import Invocation
from stoker_cli.reading import chunks, open_file
from stoker_protos.controller_pb2 import Route
from stoker_protos.tasks_pb2 import FilePart, FileWritten


async def broadcast(
    call: Invocation, source: str, destination: str, routes: Sequence[Route], *, overwrite: bool, keep_time: bool
) -> dict[str, StokerError]:
    """Returns why the copy failed, for each node where it did. The others have the file."""
    descriptor = await open_file(call, source)
    mode, modified_at = await call.file_status(descriptor)
    if stat.S_ISDIR(mode):
        raise StokerError(f"{source} is a folder; pack it into one file first, as with tar")
    copies = [_Copy(call, route) for route in routes]
    try:
        for copy in copies:
            header = FilePart.Header(
                permit=copy.route.permit,
                path=encode(destination),
                mode=mode & 0o777,
                overwrite=overwrite,
                modified_at=modified_at if keep_time else None,
            )
            await copy.send(FilePart(header=header))
        async for data in chunks(call, descriptor, source, forget=True):
            await asyncio.gather(*(copy.send(FilePart(data=data)) for copy in copies))
            if all(copy.stream.done() for copy in copies):
                break
        outcomes = await asyncio.gather(*(copy.finish() for copy in copies))
    finally:
        # A stream that merely ended would leave half a file in place of the whole.
        for copy in copies:
            copy.stream.cancel()
    return {route.node: failure for route, failure in zip(routes, outcomes, strict=True) if failure}


class _Copy:
    def __init__(self, call: Invocation, route: Route) -> None:
        self.route = route
        self.stream: grpc.aio.StreamUnaryCall[FilePart, FileWritten] = call.cluster.tasks(route).WriteFile()

    async def send(self, part: FilePart) -> None:
        with suppress(grpc.aio.AioRpcError, asyncio.InvalidStateError):  # `finish` gets the cause.
            await self.stream.write(part)

    async def finish(self) -> StokerError | None:
        try:
            await self.stream.done_writing()
            await self.stream
        except grpc.aio.AioRpcError as failure:
            return error_of(failure)
        return None
