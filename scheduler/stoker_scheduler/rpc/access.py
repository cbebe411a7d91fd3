"""The guard before the Controller service, which does what `stoker.trust.calls` says of each call."""

import functools
import inspect
import time
from collections.abc import Callable, Sequence
from contextlib import aclosing, nullcontext, suppress
from typing import Any

import grpc
from google.protobuf.message import Message

from stoker.channels import status_of
from stoker.errors import NotPermitted, StokerError, Unavailable, Untrusted
from stoker.trust.calls import CALLS, Load, Proof, Rule
from stoker_protos.access_pb2 import ADMIN
from stoker_protos.controller_pb2 import DESCRIPTOR
from stoker_protos.job_pb2 import User
from stoker_scheduler.core.events import Audited, Caller
from stoker_scheduler.engine import Engine
from stoker_scheduler.rpc import auditing
from stoker_scheduler.rpc.identity import Context, Identities
from stoker_scheduler.rpc.turns import Turns
from stoker_scheduler.store.sql import OUTAGES

Method = Callable[..., Any]


class Guarded:
    """A servicer made of `services`, whose methods take the request and the `Caller`, and raise `StokerError`."""

    def __init__(self, services: Sequence[object], engine: Engine, identities: Identities, turns: Turns) -> None:
        self._engine = engine
        self._identities = identities
        self._turns = turns
        self._denials = auditing.DenialRation()
        for name in DESCRIPTOR.services_by_name["Controller"].methods_by_name:
            setattr(self, name, _refuse)
        for name, rule in CALLS["Controller"].items():
            (method,) = (getattr(service, name) for service in services if hasattr(service, name))
            setattr(self, name, functools.partial(self._serve, name, rule, method))

    async def _serve(self, name: str, rule: Rule, method: Method, request: Message, context: Context) -> object:
        try:
            if rule.proof is Proof.IN_REQUEST:
                return await method(request, Caller(User()))
            return await self._serve_user(name, rule, method, request, context)
        except StokerError as error:
            return await context.abort(*status_of(error))
        except OUTAGES as error:
            return await context.abort(*status_of(Unavailable(f"the controller cannot use its store ({error})")))

    async def _serve_user(self, name: str, rule: Rule, method: Method, request: Message, context: Context) -> object:
        caller, entry = self._identities.caller(context), None
        try:
            self._check_role(rule, caller)
            if auditing.is_audited(self._engine.cluster, rule, caller, request):
                entry = auditing.entry_for(caller, context.peer(), name, request)
            limits, lasts = self._engine.cluster.config.limits, rule.load is not Load.BRIEF
            async with self._identities.open_calls.resting_on(caller) if lasts else nullcontext():
                with auditing.recording(self._engine, entry) if entry else nullcontext():
                    answer = self._answer(method, request, caller, context)
                    reply = await self._turns.serve(caller.user.name, name, request.ByteSize(), limits, answer)
        except NotPermitted as denial:
            if not entry and auditing.minds_denials(rule):
                await self._record_denial(caller, context, name, request, str(denial))
            raise
        if not entry and (cause := auditing.denial_in(reply)):
            await self._record_denial(caller, context, name, request, cause)
        return reply

    def _check_role(self, rule: Rule, caller: Caller) -> None:
        if caller.role < rule.role:
            who = "an admin" if rule.role == ADMIN else "an operator or an admin"
            is_capped = self._identities.role_of(caller.user.name) >= rule.role
            advice = ", and only from a trusted node or with a token of that role" if is_capped else ""
            raise NotPermitted(f"Access/permission denied: only {who} may do this{advice}")

    async def _record_denial(self, caller: Caller, context: Context, name: str, request: Message, cause: str) -> None:
        if self._denials.take(caller.user.name, time.monotonic()):
            entry = auditing.entry_for_denial(caller, context.peer(), name, request, cause)
            # With a full disk the answer is still no.
            with suppress(StokerError):
                await self._engine.send(Audited(entry))

    async def _answer(self, method: Method, request: object, caller: Caller, context: Context) -> object:
        if self._identities.is_void(caller):
            raise Untrusted("your access has been revoked")
        if not inspect.isasyncgenfunction(method):
            reply = await method(request, caller)
            await auditing.record(self._engine)
            return reply
        async with aclosing(method(request, caller)) as replies:
            async for reply in replies:
                await auditing.record(self._engine)
                await context.write(reply)
        await auditing.record(self._engine)
        return None


async def _refuse(request: Message, context: Context) -> None:
    await context.abort(grpc.StatusCode.UNIMPLEMENTED, "this controller does not serve that call")
