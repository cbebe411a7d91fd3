"""Listening for the Tasks service."""

import asyncio
import ipaddress
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import cast

import grpc

from stoker import channels
from stoker.errors import StokerError
from stoker.files import write_durably
from stoker.trust.node import NodeIdentity
from stoker_agent.agent import Agent
from stoker_agent.retention import Retention
from stoker_agent.service.guard import Guarded
from stoker_agent.service.relocation import Relocation
from stoker_agent.service.servicer import Servicer
from stoker_protos.node_pb2_grpc import add_RelocationServicer_to_server
from stoker_protos.tasks_pb2_grpc import TasksServicer, add_TasksServicer_to_server


@asynccontextmanager
async def serve_tasks(agent: Agent, identity: NodeIdentity, retention: Retention, host: str) -> AsyncIterator[str]:
    """Yields its address. The controller fills in a host that stands for every address."""
    server = channels.new_server()
    guarded = Guarded(Servicer(agent, retention), agent, identity.check_permit)
    add_TasksServicer_to_server(cast(TasksServicer, guarded), server)
    add_RelocationServicer_to_server(Relocation(agent, identity), server)
    # With the port that it had before, an srun finds a restarted agent even while the controller is away.
    port_file, port = agent.site.layout.node(agent.site.name) / "port", 0
    with suppress(OSError, ValueError, StokerError):
        port = _listen(server, identity, host, int(port_file.read_text()))
    port = port or _listen(server, identity, host, 0)
    write_durably(port_file, b"%d\n" % port)
    await server.start()
    revoking = asyncio.create_task(guarded.keep_ending_revoked_calls())
    try:
        yield _address(host, port)
    finally:
        revoking.cancel()
        await server.stop(None)


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def _listen(server: grpc.aio.Server, identity: NodeIdentity, host: str, port: int) -> int:
    return channels.listen(server, _address(host, port), lambda: (identity.key, identity.certificate))


def _address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
