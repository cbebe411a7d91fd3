"""Moving a store to PostgreSQL, and back into a backup."""

from contextlib import closing

import pytest

from stoker.errors import StokerError
from stoker.layout import Layout
from stoker_protos.access_pb2 import AuditEntry
from stoker_scheduler.core.outcome import Changes
from stoker_scheduler.migration import migrate
from stoker_scheduler.store import schema
from stoker_scheduler.store.database import Store
from stoker_scheduler.store.postgres import moving, tables
from stoker_scheduler.store.postgres.backend import Postgres
from stoker_scheduler.store.postgres.server import Server

SAMPLES = {"INTEGER": (1 << 40) + 1, "REAL": 1 / 3, "BOOLEAN": 1, "TEXT": "\\N\tü'\n", "BLOB": bytes(range(256))}


def rows_of(store):
    with closing(store), closing(store.snapshot()) as sql:
        return {table: sql.execute(f"SELECT * FROM {table}").fetchall() for table in schema.columns()}


@pytest.fixture
def layout(tmp_path):
    """Every table has a row, with awkward values."""
    layout = Layout(tmp_path)
    layout.controller.mkdir()
    with closing(Store(layout.store)) as store, store.connection as sql:
        for table in schema.columns():
            row = [SAMPLES[column[2]] for column in sql.execute(f"PRAGMA table_info({table})")]
            sql.execute(f"INSERT OR IGNORE INTO {table} VALUES ({', '.join('?' * len(row))})", row)
    return layout


def is_empty(uri):
    with closing(Server(uri).connect()) as sql:
        return not tables.existing(sql)


def test_every_table_arrives_and_comes_back(postgres, layout):
    uri, before = postgres.new_database(), layout.store.read_bytes()
    said = migrate(layout, uri)
    assert layout.store.read_bytes() == before
    assert postgres.password not in said
    assert layout.database.stat().st_mode & 0o777 == 0o600
    original = rows_of(Store(layout.store))
    assert all(original.values())
    assert rows_of(Store(Postgres(Server(uri)))) == original
    assert not moving.to_sqlite(Server(uri), layout.root / "back.db")
    assert rows_of(Store(layout.root / "back.db")) == original

    with closing(Store(Postgres(Server(uri)))) as store:
        store.commit(Changes(audit=[AuditEntry()]))
        assert store.connection.execute("SELECT max(id) FROM audit").fetchone() == (SAMPLES["INTEGER"] + 1,)


def test_it_can_be_repeated_after_any_interruption(postgres, layout, monkeypatch):
    uri = postgres.new_database()
    create = tables.create

    def create_faultily(sql, source):
        create(sql, source)
        sql.execute("UPDATE nodes SET record = 'other'")

    with monkeypatch.context() as patch, pytest.raises(StokerError, match="copy of nodes is not the same"):
        patch.setattr(tables, "create", create_faultily)
        migrate(layout, uri)
    assert is_empty(uri) and not layout.database.exists()

    moving.to_postgres(layout.store, Server(uri))
    assert "Copied" in migrate(layout, uri)
    assert "already" in migrate(layout, uri)


def test_a_database_that_is_not_empty_is_refused(postgres, layout):
    uri = postgres.new_database()
    moving.to_postgres(layout.store, Server(uri))
    with closing(Store(layout.store)) as store:
        store.begin_epoch()
    with pytest.raises(StokerError, match="is not empty"):
        migrate(layout, uri)
    assert not layout.database.exists()


@pytest.mark.parametrize("password", ["wrong-sesame", "open@sesame", "open/sesame", "open%sesame", "open sesame"])
def test_no_error_shows_the_password(postgres, layout, password):
    uri = postgres.new_database().replace(postgres.password, password)
    with pytest.raises(StokerError) as refusal:
        migrate(layout, uri)
    assert "sesame" not in str(refusal.value)
