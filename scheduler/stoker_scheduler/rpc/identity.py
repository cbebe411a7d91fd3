"""Who is calling."""

import functools
import hashlib
import hmac
import os
import pwd
import time
from typing import Any
from urllib.parse import unquote

import grpc
from google.protobuf.message import DecodeError

from stoker.channels import CREDENTIAL_EXPIRED, CREDENTIAL_KEY, TOKEN_KEY
from stoker.errors import StokerError, Untrusted
from stoker.trust.authority import Authority
from stoker.trust.open_calls import OpenCalls
from stoker.trust.scope import Scope
from stoker_protos.access_pb2 import ADMIN, USER, Login, Role
from stoker_scheduler.core import members, tokens
from stoker_scheduler.core.events import Caller
from stoker_scheduler.engine import Engine

Context = grpc.aio.ServicerContext[Any, Any]


class Identities:
    def __init__(self, engine: Engine, authority: Authority) -> None:
        self._engine = engine
        # Always admins, so that nobody can lock everyone out.
        self.built_in = frozenset({"root", _own_name()})
        self.open_calls: OpenCalls[Caller] = OpenCalls()
        # Two signatures cost more than the rest of a submission, and a credential is used many times.
        self._check = functools.lru_cache(maxsize=4096)(authority.check_credential)

    def caller(self, context: Context) -> Caller:
        self._engine.check_lead()
        for key, value in context.invocation_metadata() or ():
            if key in (CREDENTIAL_KEY, TOKEN_KEY) and isinstance(value, bytes):
                return self._vouched_for(value) if key == CREDENTIAL_KEY else self._bearer(value)
        raise Untrusted("the call carries no credential")

    def role_of(self, name: str) -> Role.ValueType:
        return ADMIN if name in self.built_in else members.role_of(self._engine.cluster, name)

    def end_void_calls(self) -> None:
        self.open_calls.end(self.is_void)

    def is_void(self, caller: Caller) -> bool:
        """Something has been taken from them since their call was let in."""
        try:
            self._engine.cluster.check_enrolled(Scope(caller.node, serial=caller.serial))
            members.check_still_welcome(self._engine.cluster, caller)
            return self.role_of(caller.user.name) < caller.role
        except StokerError:
            return True

    def _bearer(self, proof: bytes) -> Caller:
        try:
            login = Login.FromString(proof)
        except DecodeError:
            login = Login()
        token = self._engine.cluster.tokens.get(login.token_id)
        if token is None or not hmac.compare_digest(token.digest, hashlib.sha256(login.secret).digest()):
            raise Untrusted("the controller does not know your token: get another with `stoker token create`")
        role = self.role_of(token.user.name)
        tokens.check_valid(token, time.time())
        return Caller(token.user, min(role, token.role), token=token.id)

    def _vouched_for(self, signed: bytes) -> Caller:
        credential, scope = self._check(signed)
        self._engine.cluster.check_enrolled(scope)
        if credential.expires_at < time.time():
            raise Untrusted(CREDENTIAL_EXPIRED)
        role = self.role_of(credential.user.name)
        return Caller(credential.user, role if scope.trusted else USER, scope.node, serial=scope.serial)


def host_of(peer: str) -> str:
    """From gRPC's name for a caller, such as ipv4:10.0.0.2:40312."""
    return unquote(peer).partition(":")[2].rpartition(":")[0]


def _own_name() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return str(os.getuid())
