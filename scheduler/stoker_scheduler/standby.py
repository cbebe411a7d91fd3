"""A controller whose store is in PostgreSQL: standing by, taking the lead, and stepping down.

Until it has the lease it says so to whoever asks, refuses every other call, and does not listen for nodes. It holds
none of the cluster in memory, so taking over is a start like any other. Stepping down is a crash like any other: the
program starts anew in the same process, which leaves no thread, connection or memory of a leader's behind.
"""

import asyncio
import logging
import signal
from collections.abc import Awaitable, Callable
from contextlib import closing, nullcontext
from typing import NoReturn

import uvloop

from stoker import channels
from stoker.config.model import ControllerConfig
from stoker.leadership import NOT_LEADING
from stoker.trust.authority import Authority
from stoker_protos.leadership_pb2 import Stance
from stoker_protos.leadership_pb2_grpc import add_LeadershipServicer_to_server
from stoker_scheduler.monitoring import Health, serve_monitoring
from stoker_scheduler.rpc.leadership import LeadershipService, Refusal
from stoker_scheduler.store.database import Store
from stoker_scheduler.store.postgres.backend import Postgres
from stoker_scheduler.store.postgres.lease import Lease
from stoker_scheduler.store.postgres.server import Server
from stoker_scheduler.store.sql import PostgresError

_POLL_SECONDS = 0.2
# A server that hangs gives no error.
_SILENCE_SECONDS = 3
_LACKS_DATABASE = "the controller cannot reach its database"

log = logging.getLogger(__name__)


class Standby:
    def __init__(self, own: ControllerConfig, server: Server, start_over: Callable[[], NoReturn]) -> None:
        self._own, self._server, self._start_over = own, server, start_over
        self._lease = Lease(server, own.own_host, own.lease_seconds, self._step_down)
        self._leader = self._trouble = ""
        self._leadership = LeadershipService(
            lambda: Stance(lacks_database=bool(self._trouble), controller_address=own.address)
        )

    def run(self, authority: Authority, lead: Callable[[Store], Awaitable[None]]) -> None:
        """Until it is told to stop."""

        async def wait_and_lead() -> None:
            if await self._await_lease(authority):
                with closing(Store(Postgres(self._server, self._lease))) as store:
                    await lead(store)

        try:
            uvloop.run(wait_and_lead())
        except PostgresError as error:
            self._step_down(str(error))
        except SystemExit:
            # The engine's way out. Unlike a damaged file, a database may be back by itself.
            self._step_down("the store cannot be read")
        finally:
            self._lease.release()

    async def _await_lease(self, authority: Authority) -> bool:
        """Returns False if it has been told to stop instead."""
        own, for_users = self._own, channels.new_server()
        add_LeadershipServicer_to_server(self._leadership, for_users)
        for_users.add_generic_rpc_handlers([Refusal(self._refusal)])
        channels.listen(
            for_users, f"{own.listen}:{own.port}", authority.controller_keys(lambda: own.certificate_seconds)
        )
        await for_users.start()
        contending = asyncio.create_task(self._contend())
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, contending.cancel)
        try:
            with serve_monitoring(own.metrics, self._health, list) if own.metrics else nullcontext():
                await asyncio.wait([contending])
        finally:
            await for_users.stop(grace=0)
            for number in (signal.SIGTERM, signal.SIGINT):
                asyncio.get_running_loop().remove_signal_handler(number)
        return not contending.cancelled() and contending.result()

    async def _contend(self) -> bool:
        while True:
            attempt = self._lease.contend_in_thread()
            if not (await asyncio.wait([attempt], timeout=_SILENCE_SECONDS))[0]:
                self._note("", "it does not answer")
            try:
                leader = await attempt
            except PostgresError as error:
                self._note("", str(error))
            else:
                if leader is None:
                    self._lease.keep()
                    log.info("this controller has the lease, and leads")
                    return True
                self._note(leader, "")
            await asyncio.sleep(_POLL_SECONDS)

    def _note(self, leader: str, trouble: str) -> None:
        if (leader, trouble) == (self._leader, self._trouble):
            return
        self._leader, self._trouble = leader, trouble
        self._leadership.announce()
        if trouble:
            log.error("waiting for %s: %s", self._server, trouble)
        else:
            log.info("standing by, while %s has the lease", leader)

    def _refusal(self) -> str:
        if self._trouble:
            return f"{NOT_LEADING}: {_LACKS_DATABASE}, and goes on by itself when that is back"
        if self._leader in ("", self._own.own_host):
            return f"{NOT_LEADING}: it is starting"
        return f"{NOT_LEADING}: it stands by for {self._leader}"

    def _health(self) -> Health:
        if self._trouble:
            return {"role": "standby", "cause": _LACKS_DATABASE}
        return {"role": "standby", "leader": self._leader}

    def _step_down(self, cause: str) -> NoReturn:
        log.error("this controller leads no longer: %s", cause)
        self._start_over()
