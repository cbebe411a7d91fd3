"""Moving a controller's store from SQLite to PostgreSQL. `stoker migrate` runs this as a program of its own."""

import argparse
import getpass
import sqlite3
import sys
from pathlib import Path

from stoker.config.source import read_text
from stoker.daemons import as_daemon
from stoker.errors import StokerError
from stoker.files import write_durably
from stoker.layout import Layout
from stoker.text import counted, decode, legible
from stoker.trust.authority import Authority
from stoker_scheduler.store.database import Store
from stoker_scheduler.store.sql import PostgresError

_LONGEST_URI = 1 << 16


def migrate(layout: Layout, uri: str) -> str:
    """The controller goes on with SQLite until the last step, which is to keep the URI."""
    from stoker_scheduler.store.postgres import moving
    from stoker_scheduler.store.postgres.server import Server

    server = Server(uri)
    if layout.database.exists():
        if read_text(layout.database).strip() != uri:
            raise StokerError(f"the store is in PostgreSQL already; for a new password or host, edit {layout.database}")
        return f"The store is in {server} already."
    Authority.open(layout.controller)
    if not layout.store.exists():
        Store(layout.store).close()
    try:
        counts = moving.to_postgres(layout.store, server)
    except (PostgresError, sqlite3.Error) as error:
        raise StokerError(f"cannot copy {layout.store} to {server}: {error}. The store stays where it is") from None
    write_durably(layout.database, f"{uri}\n".encode())
    lines = [f"  {table}: {counted(rows, 'row')}" for table, rows in counts.items() if rows]
    return "\n".join(
        [
            f"Copied the store to {server}, and found each of its {len(counts)} tables the same.",
            *lines,
            f"Start the controller. {layout.store} is as it was, and is no longer used.",
        ]
    )


def _read_uri() -> str:
    if sys.stdin.isatty():
        try:
            return getpass.getpass("The database's URI, which is not shown: ").strip()
        except EOFError:
            return ""
    return decode(sys.stdin.buffer.read(_LONGEST_URI)).removeprefix("\N{BYTE ORDER MARK}").strip()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m stoker_scheduler.migration", description=__doc__)
    parser.add_argument("directory", type=Path)
    layout = Layout(parser.parse_args().directory.resolve())
    # In the controller's place, so that none can start meanwhile.
    with as_daemon(layout.controller_pid, "the controller, or another migration,"):
        try:
            outcome = migrate(layout, _read_uri())
        except OSError as error:
            raise StokerError(f"{error.filename or layout.controller}: {error.strerror}") from None
    print("\n".join(map(legible, outcome.split("\n"))))


if __name__ == "__main__":
    main()
