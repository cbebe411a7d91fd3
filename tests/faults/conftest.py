import sys

import pytest

pytest.register_assert_rewrite("tests.faults.deployment")

from benchmarks.postgres import PostgresServer, programs  # noqa: E402
from tests.faults.deployment import NAMES, Deployment  # noqa: E402
from tests.support.cluster import missing  # noqa: E402
from tests.support.hosts import Lab  # noqa: E402


@pytest.fixture(scope="session")
def postgres():
    if not programs():
        missing("PostgreSQL")
    with PostgresServer() as server:
        yield server


@pytest.fixture(scope="session")
def deployment():
    with Lab(*NAMES, disk="32m", settable_clocks=True) as lab:
        try:
            deployment = Deployment(lab)
        finally:
            print(lab.logs(), file=sys.stderr)
        yield deployment


@pytest.fixture
def site(deployment):
    """Three idle hosts, which the test may damage."""
    deployment.mend()
    yield deployment
    print(deployment.lab.logs(), file=sys.stderr)
