"""A restored controller calls its nodes, which may still be dialling the machine that it was on."""

import asyncio
import logging
from contextlib import suppress

import grpc

from stoker.channels import node_tls_name, open_channel
from stoker.trust.authority import Authority
from stoker_protos.cluster_pb2 import Node
from stoker_protos.node_pb2 import Summons
from stoker_protos.node_pb2_grpc import RelocationStub
from stoker_protos.trust_pb2 import Move
from stoker_scheduler.engine import Engine

_AT_ONCE = 256
_CALL_SECONDS = 5
_FIRST_PAUSE_SECONDS = 0.5
_LONGEST_PAUSE_SECONDS = 30

log = logging.getLogger(__name__)


async def summon_nodes(engine: Engine, authority: Authority, epoch: int) -> None:
    """Returns when each node of the backup has connected, or has been revoked."""
    turns = asyncio.Semaphore(_AT_ONCE)

    async def summon(node: Node) -> None:
        own = engine.cluster.config.controller
        move = Move(node=node.name, controller_address=own.address, nodes_address=own.nodes_address, epoch=epoch)
        async with turns, open_channel(node.address, node_tls_name(node.name), authority.certificate_pem) as channel:
            # It is off, or still has a controller, or is too old to be called. Its own log says which.
            with suppress(grpc.aio.AioRpcError):
                await RelocationStub(channel).Relocate(Summons(move=authority.sign_move(move)), timeout=_CALL_SECONDS)

    pause: float = _FIRST_PAUSE_SECONDS
    while awaited := [node.record for node in engine.cluster.nodes.values() if _is_awaited(node.record)]:
        if pause == _FIRST_PAUSE_SECONDS:
            log.info("calling the %d nodes that have not connected since the restore", len(awaited))
        await asyncio.gather(*map(summon, awaited))
        await asyncio.sleep(pause)
        pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)


def _is_awaited(node: Node) -> bool:
    return node.in_doubt and bool(node.address)
