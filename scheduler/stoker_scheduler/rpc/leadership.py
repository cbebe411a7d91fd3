"""The Leadership service, and the refusal of all else by a controller that does not lead."""

import asyncio
from collections.abc import AsyncIterator, Callable
from typing import Any

import grpc

from stoker_protos.leadership_pb2 import Stance, StanceQuery
from stoker_protos.leadership_pb2_grpc import LeadershipServicer
from stoker_scheduler.rpc.identity import Context


class LeadershipService(LeadershipServicer):
    def __init__(self, stance: Callable[[], Stance]) -> None:
        self._stance = stance
        self._changed = asyncio.Event()

    def announce(self) -> None:
        """The stance has changed."""
        self._changed.set()
        self._changed = asyncio.Event()

    async def Watch(self, request: StanceQuery, context: Context) -> AsyncIterator[Stance]:
        while True:
            changed = self._changed
            yield self._stance()
            await changed.wait()


class Refusal(grpc.GenericRpcHandler):
    """It must be a server's last handler, since it takes every call."""

    def __init__(self, words: Callable[[], str]) -> None:
        self._words = words

    def service(self, handler_call_details: grpc.HandlerCallDetails) -> "grpc.RpcMethodHandler[Any, Any]":
        return grpc.stream_stream_rpc_method_handler(self._refuse)

    async def _refuse(self, requests: object, context: Context) -> None:
        await context.abort(grpc.StatusCode.UNAVAILABLE, self._words())
