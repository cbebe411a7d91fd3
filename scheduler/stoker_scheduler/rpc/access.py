"""Who is calling, and who may call what."""

import functools
import inspect
import os
import pwd
import time
from collections.abc import AsyncIterator, Callable
from enum import Enum, auto
from typing import Any

import grpc

from stoker.channels import CREDENTIAL_KEY, status_of
from stoker.errors import NotPermitted, StokerError, Untrusted
from stoker.trust.authority import Authority
from stoker_protos.job_pb2 import User
from stoker_scheduler.core.events import Caller

Context = grpc.aio.ServicerContext[Any, Any]


class Role(Enum):
    # The request carries its own proof.
    ANYONE = auto()
    # What a user may do to a particular job is the core's to decide.
    USER = auto()
    ADMIN = auto()


ROLES = {
    "Submit": Role.USER,
    "ListJobs": Role.USER,
    "AwaitJob": Role.USER,
    "ControlJobs": Role.USER,
    "GetScript": Role.USER,
    "GetEvents": Role.USER,
    "StartStep": Role.USER,
    "AccessJob": Role.USER,
    "DescribeCluster": Role.USER,
    "UpdateNodes": Role.ADMIN,
    "UpdatePartition": Role.ADMIN,
    "SaveReservation": Role.ADMIN,
    "DeleteReservation": Role.ADMIN,
    "Join": Role.ANYONE,
}


class Guarded:
    """A servicer made of `service`, whose methods take the request and the `Caller`, and raise `StokerError`."""

    def __init__(self, service: object, authority: Authority) -> None:
        self._authority = authority
        self._admins = {"root", _own_name()}
        # Two signatures cost more than the rest of a submission, and a credential is used many times.
        self._check = functools.lru_cache(maxsize=4096)(self._check_credential)
        for name, role in ROLES.items():
            setattr(self, name, self._guard(getattr(service, name), role))

    def _guard(self, method: Callable[..., Any], role: Role) -> Callable[..., Any]:
        async def unary(request: object, context: Context) -> object:
            try:
                return await method(request, self._caller(context, role))
            except StokerError as error:
                return await context.abort(*status_of(error))

        async def streaming(request: object, context: Context) -> AsyncIterator[object]:
            try:
                async for reply in method(request, self._caller(context, role)):
                    yield reply
            except StokerError as error:
                await context.abort(*status_of(error))

        return streaming if inspect.isasyncgenfunction(method) else unary

    def _caller(self, context: Context, role: Role) -> Caller:
        if role is Role.ANYONE:
            return Caller(User())
        signed = next((value for key, value in context.invocation_metadata() or () if key == CREDENTIAL_KEY), None)
        if not isinstance(signed, bytes):
            raise Untrusted("the call carries no credential")
        caller, expires_at = self._check(signed)
        if expires_at < time.time():
            raise Untrusted("the credential has expired")
        if role is Role.ADMIN and not caller.is_admin:
            raise NotPermitted("Access/permission denied: only an admin may change nodes, partitions and reservations")
        return caller

    def _check_credential(self, signed: bytes) -> tuple[Caller, float]:
        credential, scope = self._authority.check_credential(signed)
        is_admin = scope.trusted and credential.user.name in self._admins
        return Caller(credential.user, is_admin, scope.node), credential.expires_at


def _own_name() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return str(os.getuid())
