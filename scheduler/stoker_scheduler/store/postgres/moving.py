"""Copying a whole store between SQLite and PostgreSQL, and seeing that it has arrived."""

import hashlib
import marshal
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from stoker.errors import StokerError
from stoker_scheduler.store import schema, sqlite
from stoker_scheduler.store.postgres import dialect, tables
from stoker_scheduler.store.postgres.backend import Postgres
from stoker_scheduler.store.postgres.server import Connection, Server

# Each table's number of rows, and a sum of their hashes, which does not depend on their order.
Contents = dict[str, tuple[int, int]]

_ANY_MIGRATION = 0x5707E4


def to_postgres(path: Path, server: Server) -> dict[str, int]:
    """In one transaction, so that an interruption leaves nothing, or all. Returns each table's number of rows."""
    sqlite.check_version(path, may_upgrade=False)
    with closing(sqlite.snapshot_of(path)) as source, closing(server.connect()) as sql, server.reporting():
        wanted = _contents(source.stream)
        sql.execute("BEGIN")
        # That of a migration which was interrupted may not have ended yet.
        sql.execute("SELECT pg_advisory_xact_lock(%s)", [_ANY_MIGRATION])
        if not (found := tables.existing(sql)):
            tables.create(sql, source)
            _compare(wanted, _contents(lambda query: _stream(sql, query)))
        elif not _is_unused_copy(sql, found, wanted):
            raise StokerError(f"{server} is not empty (it has the table {min(found)}): name a new one")
        sql.execute("COMMIT")
    return {table: rows for table, (rows, _) in wanted.items()}


def to_sqlite(server: Server, path: Path) -> bool:
    """One moment of it, into a new file. Returns whether a controller held the lease."""
    with closing(server.connect()) as sql, server.reporting():
        tables.check_version(sql, str(server))
    with closing(Postgres(server)) as origin, closing(origin.snapshot()) as source:
        with closing(sqlite.Sqlite(path)) as target:
            target.fill_from(source)
        return bool(source.execute("SELECT expires_at > clock_timestamp() FROM lease").fetchone()[0])


def _is_unused_copy(sql: Connection, found: set[str], wanted: Contents) -> bool:
    """What a migration leaves that is interrupted just after its commit."""
    if found != {*wanted, "schema_version", "lease"} or tables.has_had_a_leader(sql):
        return False
    tables.check_version(sql, "the database")
    return _contents(lambda query: _stream(sql, query)) == wanted


def _stream(sql: Connection, query: str) -> Iterator[Any]:
    with sql.cursor("contents", binary=True) as cursor:
        yield from cursor.execute(dialect.statement(query))


def _contents(stream: Callable[[str], Iterable[Sequence[Any]]]) -> Contents:
    contents = {}
    for table, columns in schema.columns().items():
        rows = total = 0
        for row in stream(f"SELECT {', '.join(columns)} FROM {table}"):
            # The second format is the last that does not depend on which values are one object.
            digest = hashlib.blake2b(marshal.dumps([*map(_plain, row)], 2), digest_size=16).digest()
            rows, total = rows + 1, total + int.from_bytes(digest)
        contents[table] = rows, total
    return contents


def _plain(value: Any) -> Any:
    return int(value) if isinstance(value, bool) else dialect.storable(value) if isinstance(value, str) else value


def _compare(wanted: Contents, arrived: Contents) -> None:
    if differing := [table for table in wanted if wanted[table] != arrived[table]]:
        raise StokerError(f"the copy of {', '.join(differing)} is not the same as the original, so nothing was moved")
