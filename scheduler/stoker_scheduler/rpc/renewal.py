"""The Nodes service in whole: the streams, and the renewal of certificates."""

from stoker.channels import status_of
from stoker.errors import StokerError
from stoker.trust.authority import Authority
from stoker.trust.scope import Scope
from stoker_protos.node_pb2 import Renewal, Renewed
from stoker_scheduler.engine import Engine
from stoker_scheduler.rpc.identity import Context
from stoker_scheduler.rpc.nodes import Links, NodeService, certificate_of


class RenewingNodeService(NodeService):
    def __init__(self, engine: Engine, links: Links, epoch: int, authority: Authority) -> None:
        super().__init__(engine, links, epoch)
        self._authority = authority

    async def Renew(self, request: Renewal, context: Context) -> Renewed:
        cluster, certificate = self._engine.cluster, certificate_of(context)
        try:
            cluster.check_enrolled(Scope.of(certificate))
            renewed = self._authority.renew(certificate, cluster.config.controller.certificate_seconds)
        except StokerError as error:
            await context.abort(*status_of(error))
        return Renewed(certificate=renewed)
