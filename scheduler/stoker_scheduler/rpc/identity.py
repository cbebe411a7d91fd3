"""Who is calling."""

import functools
import os
import pwd
import time
from typing import Any

import grpc

from stoker.channels import CREDENTIAL_KEY
from stoker.errors import Untrusted
from stoker.trust.authority import Authority
from stoker_protos.access_pb2 import ADMIN, USER
from stoker_scheduler.core.events import Caller
from stoker_scheduler.engine import Engine

Context = grpc.aio.ServicerContext[Any, Any]


class Identities:
    def __init__(self, engine: Engine, authority: Authority) -> None:
        self._engine = engine
        self._admins = {"root", _own_name()}
        # Two signatures cost more than the rest of a submission, and a credential is used many times.
        self._check = functools.lru_cache(maxsize=4096)(authority.check_credential)

    def caller(self, context: Context) -> Caller:
        signed = next((value for key, value in context.invocation_metadata() or () if key == CREDENTIAL_KEY), None)
        if not isinstance(signed, bytes):
            raise Untrusted("the call carries no credential")
        credential, scope = self._check(signed)
        if credential.expires_at < time.time():
            raise Untrusted("the credential has expired")
        is_admin = scope.trusted and credential.user.name in self._admins
        return Caller(credential.user, ADMIN if is_admin else USER, scope.node)


def _own_name() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return str(os.getuid())
