"""The calls about users, their tokens and the audit log."""

import asyncio
import hashlib
import secrets
import ssl
import time
from collections.abc import AsyncIterator, Sequence

from stoker.errors import NotPermitted, StokerError
from stoker.trust.authority import Authority
from stoker_protos import access_pb2 as api
from stoker_protos.controller_pb2 import Done
from stoker_scheduler.core import members, tokens
from stoker_scheduler.core.events import Caller, Event, Reply
from stoker_scheduler.engine import Engine
from stoker_scheduler.rpc import auditing
from stoker_scheduler.rpc.identity import Identities
from stoker_scheduler.store.audit import read_audit
from stoker_scheduler.store.database import Store


class MemberService:
    def __init__(self, engine: Engine, store: Store, authority: Authority, identities: Identities) -> None:
        self._engine, self._store, self._authority, self._identities = engine, store, authority, identities

    async def ListUsers(self, request: api.MemberQuery, caller: Caller) -> api.Members:
        cluster = self._engine.cluster
        built_in = {name: api.Member(name=name, role=api.ADMIN, built_in=True) for name in self._identities.built_in}
        everyone = cluster.members | built_in
        return api.Members(members=(everyone[name] for name in sorted(everyone)), open=cluster.config.access.open)

    async def AddUsers(self, request: api.MemberAddition, caller: Caller) -> Done:
        _check_role(request.role)
        self._check_names(request.names)
        await self._withdrawing(members.MembersAdded(caller, request))
        return Done()

    async def RemoveUsers(self, request: api.MemberRemoval, caller: Caller) -> api.MembersRemoved:
        self._check_names(request.names)
        return await self._withdrawing(members.MembersDismissed(caller, list(request.names)))

    async def CreateToken(self, request: api.TokenRequest, caller: Caller) -> api.TokenIssued:
        if request.user.name in ("", caller.user.name):
            request.user.CopyFrom(caller.user)
        elif not caller.is_admin:
            raise NotPermitted("Access/permission denied: only an admin may make a token for another user")
        members.check_name(request.user.name)
        _check_role(request.role)
        # Not its user's alone: a node that is not trusted must not make an admin by way of a token.
        highest = min(caller.role, self._identities.role_of(request.user.name))
        if request.role > highest:
            word = api.Role.Name(highest).lower()
            raise NotPermitted(
                f"Access/permission denied: from here, a token of {request.user.name} can only be {word}"
            )
        request.role = request.role if request.HasField("role") else highest
        secret = secrets.token_bytes(32)
        asked = tokens.TokenAsked(caller, request, secrets.token_hex(6), _digest(secret))
        auditing.remark(f"(token {asked.token_id})")
        return self._issued(await self._engine.send(asked), secret)

    async def SignIn(self, request: api.Login, caller: Caller) -> api.TokenIssued:
        secret = secrets.token_bytes(32)
        used = tokens.LinkUsed(request.token_id, _digest(request.secret), _digest(secret))
        # Anyone may call, so a false link must not cost the engine a turn.
        tokens.check_link(self._engine.cluster, used, time.time())
        return self._issued(await self._engine.send(used), secret)

    async def ListTokens(self, request: api.TokenQuery, caller: Caller) -> api.Tokens:
        if request.all_users and not caller.is_admin:
            raise NotPermitted("Access/permission denied: only an admin may list other users' tokens")
        cluster, now = self._engine.cluster, time.time()
        found = cluster.tokens.values() if request.all_users else tokens.held_by(cluster, caller.user.name)
        valid = sorted((token for token in found if tokens.is_valid(token, now)), key=lambda token: token.created_at)
        return api.Tokens(tokens=map(_shown, valid))

    async def RevokeTokens(self, request: api.TokenRevocation, caller: Caller) -> Done:
        await self._withdrawing(tokens.TokensRevoked(caller, list(request.ids)))
        return Done()

    async def ReadAudit(self, request: api.AuditQuery, caller: Caller) -> AsyncIterator[api.AuditPage]:
        pages = read_audit(self._store, request)
        while page := await asyncio.to_thread(next, pages, None):
            yield page

    def _issued(self, token: api.Token, secret: bytes) -> api.TokenIssued:
        login = api.Login(
            token_id=token.id,
            secret=secret,
            controller_address=self._engine.cluster.config.controller.address,
            authority=ssl.PEM_cert_to_DER_cert(self._authority.certificate_pem.decode()),
        )
        console_url = self._engine.cluster.config.access.console_url
        return api.TokenIssued(token=_shown(token), login=login, console_url=console_url)

    async def _withdrawing(self, event: Event[Reply]) -> Reply:
        """Calls that rest on what the event takes away are ended, even if its sender has left by then."""
        done = self._engine.send(event)
        done.add_done_callback(lambda _: self._identities.end_void_calls())
        return await asyncio.shield(done)

    def _check_names(self, names: Sequence[str]) -> None:
        for name in names:
            members.check_name(name)
            if name in self._identities.built_in:
                raise StokerError(f"{name} is always an admin, as root and the user who runs the controller are")


def _check_role(role: api.Role.ValueType) -> None:
    if role not in api.Role.values():
        raise StokerError("this controller knows no such role")


def _digest(secret: bytes) -> bytes:
    return hashlib.sha256(secret).digest()


def _shown(token: api.Token) -> api.Token:
    copy = api.Token()
    copy.CopyFrom(token)
    copy.digest = copy.link_digest = b""
    return copy
