"""stoker forward: reach a server in a job, such as Jupyter or TensorBoard, from this machine."""

import asyncio
import os
import socket
from contextlib import closing, suppress
from functools import partial
from ipaddress import ip_address
from typing import Annotated

import grpc
import typer

from stoker import tcp
from stoker.channels import error_of
from stoker.client import find_layout
from stoker.client.entrance import Entrance
from stoker.errors import NotFound, StokerError, Unavailable
from stoker.spelling import quoted
from stoker.text import defused
from stoker_cli.admin.entering import NodeOption, find_entrance
from stoker_cli.invocation import Invocation
from stoker_cli.process import run_in_process
from stoker_protos.tasks_pb2 import Forwarded

_HOST = "127.0.0.1"
_HIGHEST_PORT = 65535
_CHUNK_BYTES = 256 << 10
_RENEWAL_SECONDS = 1


def forward(
    words: Annotated[
        list[str], typer.Argument(metavar="[JOB] PORT", help="Default: your latest running or retained job.")
    ],
    local_port: Annotated[
        int | None,
        typer.Option(min=0, max=_HIGHEST_PORT, help="The port here. Default: the same if it is free, or else any."),
    ] = None,
    node: NodeOption = None,
) -> None:
    """Reach a server in a job, such as Jupyter or TensorBoard, at a port of this machine."""
    *jobs, port = words
    if len(jobs) > 1 or not (port.isdecimal() and len(port) <= 5 and 0 < int(port) <= _HIGHEST_PORT):
        raise StokerError(f"{quoted(' '.join(words))} is not a job and a port; write it as in: stoker forward 7 8888")
    serve = partial(_serve, next(iter(jobs), None), node, int(port), local_port)
    raise typer.Exit(run_in_process("stoker", serve, find_layout(os.environ)))


async def _serve(job: str | None, node: str | None, port: int, local_port: int | None, call: Invocation) -> int:
    forwarder = _Forwarder(call, await find_entrance(call.cluster, job, node), port)
    with closing(await forwarder.listen(local_port)):
        await forwarder.follow_job()
    return 0


class _Forwarder:
    def __init__(self, call: Invocation, entrance: Entrance, port: int) -> None:
        self._call = call
        self._entrance = entrance
        self._port = port
        self._last_complaint = ""

    async def listen(self, chosen: int | None) -> asyncio.Server:
        server, entrance = await self._bind(chosen), self._entrance
        if not tcp.can_tell_owners():
            await self._call.note("warning: this system does not say who connects, so all of its users can")
        there = f"port {self._port} of job {entrance.job.id} on {entrance.route.node}"
        await self._call.out(f"http://{_HOST}:{server.sockets[0].getsockname()[1]} leads to {there}; Ctrl-C ends it\n")
        return server

    async def follow_job(self) -> None:
        """Keep the route fresh until the job can no longer be entered."""
        while True:
            await asyncio.sleep(_RENEWAL_SECONDS)
            try:
                self._entrance = await self._entrance.renewed(self._call.cluster)
            except Unavailable:
                continue
            except NotFound as ending:
                return await self._call.note(str(ending))

    async def _bind(self, chosen: int | None) -> asyncio.Server:
        # On the job's own machine, taking its port would keep the job's server from starting.
        is_here = _is_here(self._entrance.route.address)
        if chosen == self._port and is_here:
            raise StokerError(f"the job is on this machine, where port {chosen} is its own; give another --local-port")
        if chosen is None and not is_here:
            with suppress(OSError):
                return await asyncio.start_server(self._accept, _HOST, self._port)
        try:
            return await asyncio.start_server(self._accept, _HOST, chosen or 0)
        except OSError as error:
            cause = os.strerror(error.errno or 0)
            raise StokerError(f"cannot listen on port {chosen or 0}: {cause}; give another --local-port") from None

    async def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        # The loop cancels the connections that are left at the end, and asyncio would log each as a failure.
        with closing(writer), suppress(OSError, asyncio.CancelledError):
            if await asyncio.to_thread(_is_the_callers, writer):
                await self._carry(reader, writer)

    async def _carry(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        route = self._entrance.route
        stream = self._call.cluster.tasks(route).Forward()
        sender = asyncio.create_task(_send(stream, Forwarded.Open(permit=route.permit, port=self._port), reader))
        try:
            async for item in stream:
                self._last_complaint = ""
                writer.write(item.data)
                await writer.drain()
                if item.end:
                    writer.write_eof()
        except grpc.aio.AioRpcError as failure:
            await self._complain(f"on {route.node}: {error_of(failure)}")
        finally:
            sender.cancel()
            stream.cancel()

    async def _complain(self, message: str) -> None:
        """A browser tries again and again."""
        if message != self._last_complaint:
            self._last_complaint = message
            await self._call.error(defused(message))


async def _send(
    stream: "grpc.aio.StreamStreamCall[Forwarded, Forwarded]", opening: Forwarded.Open, reader: asyncio.StreamReader
) -> None:
    # The reading side hears of a broken stream too, and with its cause.
    with suppress(grpc.aio.AioRpcError, asyncio.InvalidStateError):
        await stream.write(Forwarded(open=opening))
        try:
            while data := await reader.read(_CHUNK_BYTES):
                await stream.write(Forwarded(data=data))
        except OSError:
            stream.cancel()
        else:
            await stream.write(Forwarded(end=True))


def _is_the_callers(writer: asyncio.StreamWriter) -> bool:
    """A login node's loopback address is open to all of its users."""
    if not (ends := writer.get_extra_info("peername")):
        return False
    theirs, ours = ((ip_address(host), port) for host, port in (ends, writer.get_extra_info("sockname")))
    return not tcp.can_tell_owners() or tcp.owner_of(theirs, ours) == os.geteuid()


def _is_here(address: str) -> bool:
    """Whether it is one of this machine's own, which is so if a socket can be bound to it."""
    host = address.rpartition(":")[0].strip("[]")
    with suppress(OSError), socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
        probe.bind((host, 0))
        return True
    return False
