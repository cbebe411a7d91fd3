"""The lease and its fence, between two stores on one database."""

from contextlib import ExitStack, closing

import pytest

from stoker.errors import StokerError
from stoker_protos.job_pb2 import Job
from stoker_scheduler.core.outcome import Changes
from stoker_scheduler.store import schema
from stoker_scheduler.store.database import Store
from stoker_scheduler.store.postgres import moving
from stoker_scheduler.store.postgres.backend import Postgres
from stoker_scheduler.store.postgres.lease import Lease
from stoker_scheduler.store.postgres.server import Server
from tests.support.cluster import wait_until


class Lost(BaseException):
    pass


def lose(cause):
    raise Lost(cause)


def job(name):
    return Changes(jobs={(1, 0): Job(id=1, reason=name)})


@pytest.fixture
def server(postgres, tmp_path):
    Store(tmp_path / "store.db").close()
    moving.to_postgres(tmp_path / "store.db", server := Server(postgres.new_database()))
    return server


@pytest.fixture
def admin(server):
    with closing(server.connect()) as sql:
        yield sql


@pytest.fixture
def lead(server):
    """The lease is long, so its holder believes in it whatever the database says. Only the fence can stop it."""
    with ExitStack() as stack:

        def lead(host):
            lease = Lease(server, host, 600, lose)
            stack.callback(lease.release)
            wait_until(lambda: lease.contend() is None)
            return stack.enter_context(closing(Store(Postgres(server, lease))))

        yield lead


def expire(admin):
    admin.execute("UPDATE lease SET expires_at = clock_timestamp()")


def test_a_lease_that_is_held_is_not_taken(server, lead):
    lead("first")
    second = Lease(server, "second", 600, lose)
    assert second.contend() == "first"
    with pytest.raises(Lost):
        second.check()
    second.release()


def test_nothing_is_written_once_the_lease_has_run_out(lead, admin):
    first = lead("first")
    expire(admin)
    for write in (lambda: first.commit(job("late")), first.begin_epoch, lambda: first.spend_invitation(b"n", b"k")):
        with pytest.raises(Lost, match="has run out"):
            write()
    assert lead("second").load().jobs == []


def test_a_holder_that_stops_amid_a_transaction_neither_blocks_nor_commits(lead, admin):
    first = lead("first")
    first.commit(job("before"))
    with pytest.raises(Lost, match="broke"), first.connection as sql:
        sql.execute("DELETE FROM jobs")
        sql.execute("LOCK TABLE jobs")
        expire(admin)
        second = lead("second")
        assert second.job(1).reason == "before"
        second.commit(job("after"))
    assert second.job(1).reason == "after"


def test_a_newer_schema_is_refused_untouched(server, admin):
    admin.execute("UPDATE schema_version SET version = %s", [schema.VERSION + 1])
    lease = Lease(server, "first", 600, lose)
    with pytest.raises(StokerError, match="upgrade Stoker"):
        lease.contend()
    lease.release()
    assert admin.execute("SELECT holder FROM lease").fetchall() == [("nobody",)]
