"""The connections to PostgreSQL: one that writes, under the lease, and a few that read."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from typing import Any, Self

import psycopg
from psycopg.pq import TransactionStatus

from stoker_scheduler.store.postgres import dialect
from stoker_scheduler.store.postgres.lease import Lease
from stoker_scheduler.store.postgres.server import Connection, Server
from stoker_scheduler.store.sql import PostgresError, Rows, Snapshot, Values, Writer

_IDLE_READERS = 8
_ROWS_AT_ONCE = 500
# A plan that was made while a table was small is kept, and a burst of jobs would then have each look-up read them all.
_BY_INDEXES = "SET enable_seqscan = off; SET jit = off"
# A transaction's snapshot is taken by its first query.
_BEGIN_SNAPSHOT = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SELECT"


class Postgres:
    def __init__(self, server: Server, lease: Lease | None = None) -> None:
        """Without a lease it is for an admin's tool, which writes nothing that a controller holds in memory."""
        self._server, self._lease = server, lease
        self._session_name = lease.holder if lease else "stoker"
        self._idle: list[Connection] = []
        self.writer: Writer = _Writer(server, server.connect(self._session_name), lease)

    def snapshot(self) -> Snapshot:
        with suppress(IndexError):
            while True:
                connection = self._idle.pop()
                # The server may have closed it meanwhile.
                with suppress(psycopg.Error):
                    connection.execute(_BEGIN_SNAPSHOT)
                    return _Snapshot(self._server, connection, self._idle)
                connection.close()
        connection = self._server.connect(self._session_name)
        with self._server.reporting():
            connection.execute(_BEGIN_SNAPSHOT)
        return _Snapshot(self._server, connection, self._idle)

    def check_lead(self) -> None:
        if self._lease:
            self._lease.check()

    def close(self) -> None:
        self.writer.close()
        while self._idle:
            self._idle.pop().close()


class _Writer:
    def __init__(self, server: Server, connection: Connection, lease: Lease | None) -> None:
        self._server, self._connection, self._lease = server, connection, lease
        with self._reporting():
            connection.execute(_BY_INDEXES)

    def execute(self, statement: str, values: Values = (), /) -> Rows:
        with self._reporting():
            return self._connection.execute(
                dialect.statement(statement), dialect.values(statement, values), binary=True
            )

    def executemany(self, statement: str, rows: Iterable[Values], /) -> None:
        if listed := list(rows):
            with self._reporting():
                self._connection.cursor().executemany(dialect.statement(statement), listed)

    def __enter__(self) -> Self:
        try:
            with self._reporting():
                self._connection.execute("BEGIN")
                if self._lease:
                    self._lease.fence(self._connection)
        except BaseException:
            self._roll_back()
            raise
        return self

    def __exit__(self, kind: object, error: object, traceback: object, /) -> None:
        try:
            if error is None:
                self._commit()
        finally:
            self._roll_back()

    def close(self) -> None:
        self._connection.close()

    def _commit(self) -> None:
        if self._lease:
            self._lease.check()
        with self._reporting():
            if self._connection.execute("COMMIT").statusmessage != "COMMIT":
                raise PostgresError("the transaction had failed, and was rolled back")

    def _roll_back(self) -> None:
        if self._connection.info.transaction_status in (TransactionStatus.INTRANS, TransactionStatus.INERROR):
            with self._reporting():
                self._connection.execute("ROLLBACK")

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        """A connection that breaks at COMMIT may have committed. Then nobody may be told either way.

        So the lead is given up, and whoever takes it learns the outcome as after a crash.
        """
        try:
            with self._server.reporting():
                yield
        except PostgresError as error:
            if self._lease and self._connection.broken:
                self._lease.lose(f"the connection to the database broke: {error}")
            raise


class _Snapshot:
    def __init__(self, server: Server, connection: Connection, idle: list[Connection]) -> None:
        self._server, self._connection, self._idle = server, connection, idle
        self._cursors: list[psycopg.ServerCursor[Any]] = []
        self._numbers = count()
        self._is_closed = False

    def execute(self, statement: str, values: Values = (), /) -> Rows:
        with self._server.reporting():
            return self._connection.execute(
                dialect.statement(statement), dialect.values(statement, values), binary=True
            )

    def stream(self, query: str, values: Values = (), /) -> Iterator[Any]:
        with self._server.reporting():
            self._cursors.append(cursor := self._connection.cursor(f"rows_{next(self._numbers)}", binary=True))
            cursor.execute(dialect.statement(query), dialect.values(query, values))
            while rows := cursor.fetchmany(_ROWS_AT_ONCE):
                yield from rows

    def close(self) -> None:
        if self._is_closed:
            return
        self._is_closed = True
        with suppress(psycopg.Error):
            self._connection.execute("ROLLBACK")
        for cursor in self._cursors:
            cursor.close()
        if self._connection.broken or len(self._idle) >= _IDLE_READERS:
            self._connection.close()
        else:
            self._idle.append(self._connection)
