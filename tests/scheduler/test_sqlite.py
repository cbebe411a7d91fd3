import sqlite3
from contextlib import closing

import pytest

from stoker.errors import StokerError
from stoker_scheduler.store import schema
from stoker_scheduler.store.database import Store


def test_a_new_store_records_its_version_and_syncs_each_commit(tmp_path):
    with closing(Store(tmp_path / "store.db")) as store:
        pragmas = ("user_version", "journal_mode", "synchronous")
        found = [store.connection.execute(f"PRAGMA {pragma}").fetchone()[0] for pragma in pragmas]
    assert found == [schema.VERSION, "wal", 2]


def test_a_store_from_a_newer_version_is_refused_untouched(tmp_path):
    Store(path := tmp_path / "store.db").close()
    with closing(sqlite3.connect(path)) as newer:
        newer.execute(f"PRAGMA user_version = {schema.VERSION + 1}")
    before = path.read_bytes()
    with pytest.raises(StokerError, match="upgrade Stoker"):
        Store(path)
    assert path.read_bytes() == before


def test_a_file_that_is_no_store_is_named(tmp_path):
    (tmp_path / "store.db").write_text("not a database, but long enough to be read as one")
    with pytest.raises(StokerError, match=r"cannot open the store .*store\.db"):
        Store(tmp_path / "store.db")
