"""Making the store's tables in PostgreSQL, filled from another store. All is in the caller's transaction."""

from stoker.errors import StokerError
from stoker_scheduler.store import schema
from stoker_scheduler.store.postgres import dialect
from stoker_scheduler.store.postgres.server import Connection
from stoker_scheduler.store.sql import Snapshot

_OF_ITS_OWN = (
    "CREATE TABLE schema_version (version INTEGER NOT NULL)",
    f"INSERT INTO schema_version VALUES ({schema.VERSION})",
    # UNIQUE makes `holder` a key, which is what transactions lock.
    "CREATE TABLE lease (holder TEXT NOT NULL UNIQUE, host TEXT NOT NULL, expires_at TIMESTAMPTZ NOT NULL)",
    "INSERT INTO lease VALUES ('nobody', '', '-infinity')",
)
_NUMBERED = (
    "SELECT table_name FROM information_schema.columns WHERE table_schema = current_schema AND is_identity = 'YES'"
)


def existing(sql: Connection) -> set[str]:
    """Anyone's tables, views and the like, in the schema that ours go in."""
    rows = sql.execute(
        """SELECT relname FROM pg_class JOIN pg_namespace AS place ON place.oid = relnamespace
        WHERE nspname = current_schema AND relkind IN ('r', 'p', 'v', 'm', 'f')"""
    )
    return {name for (name,) in rows}


def check_version(sql: Connection, where: str) -> None:
    if sql.execute("SELECT to_regclass('schema_version')").fetchone() == (None,):
        raise StokerError(f"{where} holds no store: name the one that `stoker migrate` filled")
    ((version,),) = sql.execute("SELECT version FROM schema_version")
    schema.check_version(version, where, may_upgrade=False)


def has_had_a_leader(sql: Connection) -> bool:
    return bool(sql.execute("SELECT FROM lease WHERE holder != 'nobody'").rowcount)


def create(sql: Connection, source: Snapshot) -> None:
    """Triggers come last, since the source has already counted what they would."""
    for statement in (*map(dialect.definition, schema.TABLES), *_OF_ITS_OWN):
        sql.execute(statement)
    for table, columns in schema.columns().items():
        with sql.cursor().copy(f"COPY {table} FROM STDIN") as copy:
            for row in source.stream(f"SELECT {', '.join(columns)} FROM {table}"):
                copy.write_row(row)
        sql.execute(f"ANALYZE {table}")
    for (table,) in sql.execute(_NUMBERED).fetchall():
        sql.execute(f"SELECT setval(pg_get_serial_sequence('{table}', 'id'), max(id)) FROM {table}")
    for name, event, condition, action in schema.TRIGGERS:
        sql.execute(
            f"CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {action}; RETURN NULL; END $$"
        )
        sql.execute(f"CREATE TRIGGER {name} AFTER {event} FOR EACH ROW WHEN ({condition}) EXECUTE FUNCTION {name}()")
