"""The store's tables, for both back ends.

A record is its protobuf message; the columns beside it are only what is searched by. Most indexes
are partial, because each one that a submission touches is another page to sync before the reply.
"""

import sqlite3
from contextlib import closing

from stoker.errors import StokerError

# That of the last migration.
VERSION = 1

# A key that is named `id`, and stands alone, numbers the rows as they come.
TABLES = (
    """CREATE TABLE jobs (
        id INTEGER NOT NULL, attempt INTEGER NOT NULL, array_id INTEGER, task_id INTEGER,
        user TEXT NOT NULL, submitted_at REAL NOT NULL, ended_at REAL, is_live BOOLEAN NOT NULL,
        is_retained BOOLEAN NOT NULL, request_id BLOB, record BLOB NOT NULL, script BLOB, inheritance BLOB,
        PRIMARY KEY (id, attempt))""",
    "CREATE INDEX jobs_in_memory ON jobs (id) WHERE is_live OR is_retained",
    "CREATE INDEX jobs_by_array ON jobs (array_id, task_id) WHERE array_id IS NOT NULL",
    "CREATE INDEX jobs_by_request ON jobs (request_id) WHERE request_id IS NOT NULL",
    "CREATE INDEX jobs_by_end ON jobs (ended_at) WHERE NOT is_live",
    "CREATE INDEX jobs_by_user ON jobs (user, ended_at) WHERE NOT is_live",
    """CREATE TABLE steps (
        job_id INTEGER NOT NULL, attempt INTEGER NOT NULL, id INTEGER NOT NULL,
        is_live BOOLEAN NOT NULL, request_id BLOB, record BLOB NOT NULL, inheritance BLOB,
        PRIMARY KEY (job_id, attempt, id))""",
    "CREATE INDEX steps_by_request ON steps (job_id, request_id) WHERE request_id IS NOT NULL",
    "CREATE TABLE events (id INTEGER PRIMARY KEY, job_id INTEGER NOT NULL, record BLOB NOT NULL)",
    "CREATE INDEX events_by_job ON events (job_id)",
    "CREATE TABLE blobs (digest BLOB PRIMARY KEY, content BLOB NOT NULL)",
    # Apart from the blob, whose whole row would be written again for each further use.
    "CREATE TABLE blob_uses (digest BLOB PRIMARY KEY, uses INTEGER NOT NULL) WITHOUT ROWID",
    # What a run has reported. Its request and its state are its job's.
    """CREATE TABLE runs (
        job_id INTEGER PRIMARY KEY, user TEXT NOT NULL, workspace TEXT NOT NULL, experiment TEXT NOT NULL,
        sweep_id INTEGER, record BLOB NOT NULL)""",
    "CREATE INDEX runs_by_user ON runs (user)",
    "CREATE INDEX runs_by_experiment ON runs (workspace, experiment)",
    "CREATE INDEX runs_by_sweep ON runs (sweep_id) WHERE sweep_id IS NOT NULL",
    "CREATE TABLE packages (job_id INTEGER PRIMARY KEY, names TEXT NOT NULL)",
    "CREATE TABLE curves (job_id INTEGER, name TEXT, record BLOB NOT NULL, PRIMARY KEY (job_id, name))",
    # Those that were created by name. One that is in no workspace has an owner.
    """CREATE TABLE experiments (
        workspace TEXT, owner TEXT, name TEXT, record BLOB NOT NULL, PRIMARY KEY (workspace, owner, name))""",
    "CREATE TABLE nodes (name TEXT PRIMARY KEY, record BLOB NOT NULL)",
    "CREATE TABLE pools (name TEXT PRIMARY KEY, record BLOB NOT NULL)",
    "CREATE TABLE reservations (name TEXT PRIMARY KEY, record BLOB NOT NULL)",
    "CREATE TABLE used_invitations (nonce BLOB PRIMARY KEY, public_key BLOB NOT NULL)",
    "CREATE TABLE members (name TEXT PRIMARY KEY, record BLOB NOT NULL)",
    "CREATE TABLE accounts (only_row INTEGER PRIMARY KEY, record BLOB NOT NULL)",
    """CREATE TABLE meters (
        account TEXT, user TEXT, qos TEXT, record BLOB NOT NULL, PRIMARY KEY (account, user, qos)) WITHOUT ROWID""",
    "CREATE TABLE tokens (id TEXT PRIMARY KEY, record BLOB NOT NULL)",
    "CREATE TABLE audit (id INTEGER PRIMARY KEY, at REAL NOT NULL, user TEXT NOT NULL, record BLOB NOT NULL)",
    "CREATE TABLE clock (only_row INTEGER PRIMARY KEY, boot_id TEXT NOT NULL, booted_at REAL NOT NULL)",
    "CREATE TABLE lowest_serials (node TEXT PRIMARY KEY, serial INTEGER NOT NULL)",
    "CREATE TABLE skipped_job_ids (highest INTEGER PRIMARY KEY)",
    "CREATE TABLE epochs (epoch INTEGER PRIMARY KEY)",
)


def _counting_uses(table: str, column: str) -> list[tuple[str, str, str, str]]:
    use = f"INSERT INTO blob_uses VALUES (NEW.{column}, 1) ON CONFLICT (digest) DO UPDATE SET uses = blob_uses.uses + 1"
    leave = f"UPDATE blob_uses SET uses = uses - 1 WHERE digest = OLD.{column}"
    return [
        (f"{table}_use_{column}", f"INSERT ON {table}", f"NEW.{column} IS NOT NULL", use),
        (f"{table}_leave_{column}", f"DELETE ON {table}", f"OLD.{column} IS NOT NULL", leave),
    ]


# Each is a name, the event that it follows, a condition and an action.
TRIGGERS = (
    *_counting_uses("jobs", "script"),
    *_counting_uses("jobs", "inheritance"),
    *_counting_uses("steps", "inheritance"),
    (
        "drop_unused_blob",
        "UPDATE ON blob_uses",
        "NEW.uses = 0",
        "DELETE FROM blobs WHERE digest = NEW.digest; DELETE FROM blob_uses WHERE digest = NEW.digest",
    ),
)


def columns() -> dict[str, list[str]]:
    """Of every table, so that a copy can leave none out."""
    with closing(sqlite3.connect(":memory:")) as sql:
        sql.executescript(";".join(TABLES))
        tables = sql.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        return {table: [row[1] for row in sql.execute(f"PRAGMA table_info({table})")] for (table,) in tables}


def check_version(version: int, where: str, *, may_upgrade: bool) -> None:
    if version > VERSION:
        raise StokerError(
            f"{where} has schema version {version}, and this Stoker knows only up to {VERSION}: upgrade Stoker"
        )
    if version < VERSION and not may_upgrade:
        raise StokerError(f"{where} has yet to be upgraded, which the controller does when it starts")
