"""The calls by which nodes join and leave, and the configuration is reloaded."""

import time

from stoker.errors import StokerError, Untrusted
from stoker.trust.authority import Authority
from stoker.trust.scope import Scope
from stoker_protos import controller_pb2 as api
from stoker_protos.access_pb2 import AuditEntry
from stoker_scheduler.core import enrolment, events, members
from stoker_scheduler.core.events import Caller
from stoker_scheduler.engine import Engine
from stoker_scheduler.reloading import Reloader
from stoker_scheduler.store.database import Store


class OperationsService:
    def __init__(self, engine: Engine, store: Store, authority: Authority, reloader: Reloader) -> None:
        self._engine, self._store, self._authority = engine, store, authority
        self._reloader = reloader

    async def Invite(self, request: api.InvitationRequest, caller: Caller) -> api.Invited:
        if request.owner:
            members.check_name(request.owner)
        if request.owner == "root" and not request.trusted:
            raise StokerError(
                "a node that speaks for root can run jobs as root elsewhere: give --trusted, or no --owner"
            )
        cluster = self._engine.cluster
        own = cluster.config.controller
        serial = enrolment.next_serial(cluster, request.node, time.time())
        token = self._authority.invite(own.address, Scope(request.node, request.owner, request.trusted, serial))
        return api.Invited(token=token, controller_address=own.address, loopback_only=own.is_loopback)

    async def Join(self, request: api.JoinRequest, caller: Caller) -> api.Joined:
        invitation = self._authority.check_invitation(request.invitation)
        scope = Scope(invitation.node, invitation.owner, invitation.trusted, invitation.serial)
        own = self._engine.cluster.config.controller
        certificate = self._authority.certify_node(request.public_key, scope, own.certificate_seconds)
        if not self._store.spend_invitation(invitation.nonce, request.public_key):
            raise Untrusted("the invitation has been used: ask for another with `stoker invite`")
        details = f"trusted: {scope.trusted}" + (f" owner: {scope.owner}" if scope.owner else "")
        entry = AuditEntry(at=time.time(), origin=f"node {scope.node}", action="Join", details=details)
        await self._engine.send(events.Audited(entry, events.NodeJoined(scope)))
        return api.Joined(certificate=certificate, node_port=own.node_port)

    async def RevokeNodes(self, request: api.NodeRevocation, caller: Caller) -> api.NodesRevoked:
        return await self._engine.send(events.RevocationOrdered(caller, request))

    async def Reconfigure(self, request: api.Reconfiguration, caller: Caller) -> api.Reconfigured:
        return api.Reconfigured(need_restart=self._reloader.reload())
