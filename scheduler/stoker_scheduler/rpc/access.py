"""The guard before the Controller service, which does what `stoker.trust.calls` says of each call."""

import functools
import inspect
from collections.abc import Callable, Sequence
from contextlib import aclosing, nullcontext
from typing import Any

from stoker.channels import status_of
from stoker.errors import NotPermitted, StokerError
from stoker.trust.authority import Authority
from stoker.trust.calls import CALLS, Proof, Rule
from stoker_protos.access_pb2 import ADMIN
from stoker_protos.job_pb2 import User
from stoker_scheduler.core.events import Caller
from stoker_scheduler.engine import Engine
from stoker_scheduler.rpc import auditing
from stoker_scheduler.rpc.identity import Context, Identities

Method = Callable[..., Any]


class Guarded:
    """A servicer made of `services`, whose methods take the request and the `Caller`, and raise `StokerError`."""

    def __init__(self, services: Sequence[object], engine: Engine, authority: Authority) -> None:
        self._engine = engine
        self._identities = Identities(engine, authority)
        for name, rule in CALLS["Controller"].items():
            (method,) = (getattr(service, name) for service in services if hasattr(service, name))
            setattr(self, name, functools.partial(self._serve, name, rule, method))

    async def _serve(self, name: str, rule: Rule, method: Method, request: object, context: Context) -> object:
        try:
            caller = self._admit(rule, context)
            audited = auditing.is_audited(self._engine.cluster, rule, caller, request)
            entry = auditing.entry_for(caller, context.peer(), name, request) if audited else None
            with auditing.recording(self._engine, entry) if entry else nullcontext():
                return await self._answer(method, request, caller, context)
        except StokerError as error:
            return await context.abort(*status_of(error))

    def _admit(self, rule: Rule, context: Context) -> Caller:
        if rule.proof is Proof.IN_REQUEST:
            return Caller(User())
        caller = self._identities.caller(context)
        if caller.role < rule.role:
            who = "an admin" if rule.role == ADMIN else "an operator or an admin"
            raise NotPermitted(f"Access/permission denied: only {who} may do this")
        return caller

    async def _answer(self, method: Method, request: object, caller: Caller, context: Context) -> object:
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
