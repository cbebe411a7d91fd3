"""Leadership: one row, which says who may write, and until when by the database's clock.

Each transaction that writes first locks the row's key, and so finds that the lease is still its own. Renewing changes
no key, and waits for no transaction. Taking over changes the key, and so waits for all of the former holder's: none of
them can commit after the new holder has begun to read. A frozen holder would never finish, so its sessions are ended.

Answers that come from memory touch no row. For those the holder keeps its own, earlier, deadline.
"""

import asyncio
import secrets
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import NoReturn

import psycopg

from stoker_scheduler.store.postgres import tables
from stoker_scheduler.store.postgres.server import Connection, Server

_RENEWALS_PER_LEASE = 5
# The two clocks may run at slightly different rates.
_TRUSTED_SHARE = 0.95
_WATCH_SECONDS = 0.1
# A controller that has not asked after its lease for this long is stuck, however well its threads renew it.
_STUCK_SECONDS = 60

_IS_OURS = "holder = %(holder)s AND expires_at > clock_timestamp()"
_EXPIRY = "expires_at = clock_timestamp() + make_interval(secs => %(seconds)s)"
_END_SESSIONS = """
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE application_name = %s AND datname = current_database() AND usename = current_user"""
_TAKE = f"UPDATE lease SET holder = %(holder)s, host = %(host)s, {_EXPIRY} WHERE expires_at <= clock_timestamp()"


class Lease:
    def __init__(self, server: Server, host: str, seconds: float, lose: Callable[[str], NoReturn]) -> None:
        """`lose` is called with the cause, from any thread, when the holder must stop acting at once."""
        self._server, self._seconds, self.lose = server, seconds, lose
        # It is also the name of each of its sessions.
        self.holder = f"stoker {secrets.token_hex(8)}"
        self._values = {"holder": self.holder, "host": host, "seconds": seconds}
        self._connection: Connection | None = None
        self._trusted_until = self._checked_at = 0.0
        self._is_released = threading.Event()

    def contend(self) -> str | None:
        """Take it if it has run out. Returns the host that has it instead, or None if that is now this one."""
        if self._connection is None or self._connection.closed:
            self._connection = self._server.connect(self.holder)
        sql = self._connection
        with self._server.reporting():
            tables.check_version(sql, str(self._server))
            ((holder, host, is_held),) = sql.execute("SELECT holder, host, expires_at > clock_timestamp() FROM lease")
            # It may be our own, if the reply to an earlier try was lost. That one is left to run out.
            if is_held:
                return str(host)
            if holder != self.holder:
                sql.execute(_END_SESSIONS, [holder])
            asked_at = _now()
            if not sql.execute(_TAKE, self._values).rowcount:
                return str(host)
        self._trust_from(asked_at)
        self._checked_at = time.monotonic()
        return None

    def contend_in_thread(self) -> asyncio.Future[str | None]:
        """Not one of the loop's own, for which the process would wait before it ends."""
        outcome: Future[str | None] = Future()
        outcome.set_running_or_notify_cancel()

        def attempt() -> None:
            try:
                outcome.set_result(self.contend())
            except Exception as error:
                outcome.set_exception(error)

        threading.Thread(target=attempt, daemon=True).start()
        return asyncio.wrap_future(outcome)

    def keep(self) -> None:
        """In threads, so that a long batch does not lose it, and a database that hangs is noticed."""
        for work in (self._renew, self._watch):
            threading.Thread(target=work, daemon=True).start()

    def check(self) -> None:
        self._checked_at = time.monotonic()
        self._check_deadline()

    def fence(self, transaction: Connection) -> None:
        if not transaction.execute(f"SELECT FROM lease WHERE {_IS_OURS} FOR KEY SHARE", self._values).rowcount:
            self.lose("the lease has run out")

    def release(self) -> None:
        """So that the standby need not wait. Nothing may be answered or written after this."""
        self._is_released.set()
        if connection := self._connection:
            # In a thread, lest a database that hangs keep the controller from stopping.
            ending = threading.Thread(target=self._end, args=[connection], daemon=True)
            ending.start()
            ending.join(self._seconds)

    def _end(self, connection: Connection) -> None:
        with suppress(psycopg.Error), connection:
            connection.execute(f"UPDATE lease SET expires_at = clock_timestamp() WHERE {_IS_OURS}", self._values)

    def _renew(self) -> None:
        assert self._connection
        while not self._is_released.wait(self._seconds / _RENEWALS_PER_LEASE):
            asked_at, trouble = _now(), "the lease has run out"
            try:
                if self._connection.execute(f"UPDATE lease SET {_EXPIRY} WHERE {_IS_OURS}", self._values).rowcount:
                    self._trust_from(asked_at)
                    continue
            except psycopg.Error as error:
                trouble = f"the lease could not be renewed: {self._server.words_of(error)}"
            if not self._is_released.is_set():
                self.lose(trouble)

    def _watch(self) -> None:
        while not self._is_released.wait(_WATCH_SECONDS):
            self._check_deadline()
            if time.monotonic() - self._checked_at > max(_STUCK_SECONDS, self._seconds):
                self.lose(f"the controller has been stuck for {_STUCK_SECONDS} s")

    def _check_deadline(self) -> None:
        if _now() >= self._trusted_until:
            self.lose("the lease was not renewed in time")

    def _trust_from(self, asked_at: float) -> None:
        self._trusted_until = asked_at + _TRUSTED_SHARE * self._seconds


def _now() -> float:
    """Unlike the monotonic clock, this one runs on while the machine sleeps."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)
