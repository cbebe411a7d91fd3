"""What the store asks of a database. Statements are written once, as SQLite takes them; see `postgres/dialect.py`."""

import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol, Self

Values = Sequence[Any] | Mapping[str, Any]


class PostgresError(Exception):
    """Its text holds no password."""


# A transaction that raises one of these has changed nothing.
FAILURES = (sqlite3.Error, PostgresError)
# Those that are no fault of the request's, and may pass.
OUTAGES = (sqlite3.OperationalError, PostgresError)


class Rows(Protocol):
    @property
    def rowcount(self) -> int: ...

    def __iter__(self) -> Iterator[Any]: ...

    def fetchone(self) -> Any: ...

    def fetchall(self) -> list[Any]: ...


class Sql(Protocol):
    def execute(self, statement: str, values: Values = ..., /) -> Rows: ...

    def close(self) -> None: ...


class Writer(Sql, Protocol):
    """As a context, it is one transaction. Nothing may be written outside one."""

    def executemany(self, statement: str, rows: Iterable[Values], /) -> object: ...

    def __enter__(self) -> Self: ...

    def __exit__(self, kind: Any, error: Any, traceback: Any, /) -> bool | None: ...


class Snapshot(Sql, Protocol):
    """The store as it was when this was made, on a connection of its own. Use it from one thread at a time."""

    def stream(self, query: str, values: Values = ..., /) -> Iterator[Any]:
        """For more rows than memory should hold."""


class Backend(Protocol):
    @property
    def writer(self) -> Writer: ...

    def snapshot(self) -> Snapshot: ...

    def check_lead(self) -> None:
        """Returns only if no other controller can have written since this one began to."""

    def close(self) -> None: ...
