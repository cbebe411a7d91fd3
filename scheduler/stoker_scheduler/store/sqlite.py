"""The store as a file, which one controller has to itself."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from sqlite_utils import Database, Migrations

from stoker.errors import StokerError
from stoker_scheduler.store import schema
from stoker_scheduler.store.sql import Snapshot, Values, Writer

# Room for the indexes of a long queue, which each commit touches here and there.
_CACHE_KIB = 64 << 10

# A migration is recorded under its function's name: never rename, change or remove a released one.
migrations = Migrations("stoker")


@migrations()
def create_tables(db: Database) -> None:
    for statement in (*schema.TABLES, *_TRIGGERS.values(), "PRAGMA user_version = 1"):
        db.execute(statement)


_TRIGGERS = {
    name: f"CREATE TRIGGER {name} AFTER {event} WHEN {condition} BEGIN {action}; END"
    for name, event, condition, action in schema.TRIGGERS
}


class Sqlite:
    def __init__(self, path: Path, *, upgrade: bool = True) -> None:
        self._path = path
        try:
            if path.exists():
                check_version(path, may_upgrade=upgrade)
            self._db = Database(path, execute_plugins=False)
            self._db.enable_wal()
            # With anything less, a power cut can undo a submission that has been acknowledged.
            self._db.execute("PRAGMA synchronous = FULL")
            self._db.execute(f"PRAGMA cache_size = -{_CACHE_KIB}")
            migrations.apply(self._db)
        except sqlite3.Error as error:
            raise StokerError(f"cannot open the store {path}: {error}") from None
        self.writer: Writer = self._db.conn

    def snapshot(self) -> Snapshot:
        return snapshot_of(self._path)

    def check_lead(self) -> None:
        """The lock on the controller's pid file has seen to that."""

    def close(self) -> None:
        self._db.close()

    def fill_from(self, source: Snapshot) -> None:
        """A new store. The source has already counted what the triggers would."""
        with self.writer as sql:
            for name in _TRIGGERS:
                sql.execute(f"DROP TRIGGER {name}")
            for table, columns in schema.columns().items():
                rows = source.stream(f"SELECT {', '.join(columns)} FROM {table}")
                sql.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(columns))})", rows)
            for statement in _TRIGGERS.values():
                sql.execute(statement)


class _Reader(sqlite3.Connection):
    def stream(self, query: str, values: Values = (), /) -> Iterator[Any]:
        return self.execute(query, values)


def read_only(path: Path) -> _Reader:
    """One that could write would move the log into the database on closing, even if it had only read."""
    uri = f"{path.absolute().as_uri()}?mode=ro"
    return sqlite3.connect(uri, uri=True, factory=_Reader, check_same_thread=False, isolation_level=None)


def snapshot_of(path: Path) -> Snapshot:
    sql = read_only(path)
    sql.execute("BEGIN")
    # A transaction's snapshot is taken by its first read.
    sql.execute("PRAGMA user_version")
    return sql


def check_version(path: Path, *, may_upgrade: bool) -> None:
    with closing(read_only(path)) as untouched:
        (version,) = untouched.execute("PRAGMA user_version").fetchone()
    schema.check_version(version, str(path), may_upgrade=may_upgrade)
