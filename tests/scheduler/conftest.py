from contextlib import closing

import pytest

from stoker_scheduler.store.database import Store
from tests.scheduler.simulation import Simulation


@pytest.fixture
def sim():
    return Simulation()


@pytest.fixture
def store(tmp_path):
    """A file, for the connections of searches. tests/faults runs the same tests with PostgreSQL in its place."""
    with closing(Store(tmp_path / "store.db")) as store:
        store.connection.execute("PRAGMA synchronous = OFF")
        yield store
