"""The store's own tests, and those of the core that lean on it most, with PostgreSQL in SQLite's place."""

# ruff: noqa: F403
from contextlib import closing

import pytest

from stoker_scheduler.store import schema
from stoker_scheduler.store.database import Store
from stoker_scheduler.store.postgres import moving
from stoker_scheduler.store.postgres.backend import Postgres
from stoker_scheduler.store.postgres.lease import Lease
from stoker_scheduler.store.postgres.server import Server
from tests.scheduler.simulation import Simulation
from tests.scheduler.test_pruning import *
from tests.scheduler.test_run_records import *
from tests.scheduler.test_store import *


@pytest.fixture(scope="module")
def server(postgres, tmp_path_factory):
    path, server = tmp_path_factory.mktemp("empty") / "store.db", Server(postgres.new_database())
    Store(path).close()
    moving.to_postgres(path, server)
    return server


@pytest.fixture
def store(server):
    lease = Lease(server, "head", 600, pytest.fail)
    assert lease.contend() is None
    with closing(Store(Postgres(server, lease))) as store:
        with store.connection as sql:
            for table in schema.columns():
                sql.execute(f"DELETE FROM {table}")
        yield store
    lease.release()


@pytest.fixture
def sim(store):
    return Simulation(store=store)
