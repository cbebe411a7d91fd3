"""The Relocation service, by which a restored controller tells the node where it now is."""

import logging
from typing import Any

import grpc

from stoker.channels import status_of
from stoker.errors import StokerError
from stoker.trust.node import NodeIdentity
from stoker_agent.agent import Agent
from stoker_protos.node_pb2 import Summoned, Summons
from stoker_protos.node_pb2_grpc import RelocationServicer

log = logging.getLogger(__name__)


class Relocation(RelocationServicer):
    def __init__(self, agent: Agent, identity: NodeIdentity) -> None:
        self._agent, self._identity = agent, identity

    async def Relocate(self, request: Summons, context: grpc.aio.ServicerContext[Any, Any]) -> Summoned:
        try:
            self._follow(request)
        except StokerError as error:
            await context.abort(*status_of(error))
        return Summoned()

    def _follow(self, summons: Summons) -> None:
        move, site = self._identity.check_move(summons.move), self._agent.site
        if move.nodes_address == self._identity.nodes_address:
            return
        # Or trying a backup out would take the nodes from the controller that is running.
        if self._agent.connected_at is not None:
            refusal = f"not following a controller to {move.controller_address}, for the present one still answers"
            log.warning("%s", refusal)
            raise StokerError(refusal)
        log.warning("the controller has moved to %s", move.controller_address)
        try:
            self._identity.moved(move.controller_address, move.nodes_address, move.epoch).save(
                site.layout.node_identity(site.name)
            )
        except OSError as error:
            raise StokerError(f"cannot keep the new address: {error.strerror}") from None
