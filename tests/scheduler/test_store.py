import sqlite3

import pytest

from stoker.errors import StokerError
from stoker_protos.controller_pb2 import JobQuery, JobSelector
from stoker_protos.job_pb2 import COMPLETED, FAILED, REQUEUED, ArrayMembership, Job, User
from stoker_scheduler.core.listing import JobFilter
from stoker_scheduler.core.outcome import Changes
from stoker_scheduler.store import schema
from stoker_scheduler.store.database import Store
from stoker_scheduler.store.search import Search


@pytest.fixture
def store(tmp_path):
    store = Store(tmp_path / "store.db")
    yield store
    store.close()


def save(store, *jobs):
    store.commit(Changes(jobs={(job.id, job.attempt): job for job in jobs}))


def test_a_new_store_records_its_version_and_epochs_rise(store):
    assert sqlite3.connect(store.path).execute("PRAGMA user_version").fetchone() == (schema.VERSION,)
    assert store.begin_epoch() < Store(store.path).begin_epoch()


def test_a_store_from_a_newer_version_is_refused_untouched(store):
    store.close()
    with sqlite3.connect(store.path) as newer:
        newer.execute(f"PRAGMA user_version = {schema.VERSION + 1}")
    newer.close()
    before = store.path.read_bytes()
    with pytest.raises(StokerError, match="upgrade Stoker"):
        Store(store.path)
    assert store.path.read_bytes() == before


def test_a_file_that_is_no_store_is_named(tmp_path):
    (tmp_path / "store.db").write_text("not a database, but long enough to be read as one")
    with pytest.raises(StokerError, match=r"cannot open the store .*store\.db"):
        Store(tmp_path / "store.db")


def test_a_commit_is_whole_or_nothing(store):
    with pytest.raises(sqlite3.Error):
        store.commit(Changes(jobs={(1, 0): Job(id=1)}, blobs={b"digest": object()}))
    assert store.job(1) is None


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ({}, [(1, 1), (2, 0), (3, 0)]),
        ({"include_earlier_attempts": True, "users": ["ada"]}, [(1, 0), (1, 1)]),
        ({"users": ["ada'; --"]}, []),
        ({"since": 25}, [(2, 0), (3, 0)]),
        ({"states": [FAILED]}, [(3, 0)]),
        ({"jobs": [JobSelector(job_id=2)]}, [(2, 0), (3, 0)]),
        ({"jobs": [JobSelector(job_id=2, tasks="7")]}, [(3, 0)]),
        ({"jobs": [JobSelector(job_id=3)]}, [(3, 0)]),
    ],
)
def test_history_is_searched(store, query, found):
    ada, bob = User(name="ada"), User(name="bob")
    save(
        store,
        Job(id=1, user=ada, state=REQUEUED, ended_at=10),
        Job(id=1, attempt=1, user=ada, state=COMPLETED, ended_at=20),
        Job(id=2, user=bob, state=COMPLETED, ended_at=30, array=ArrayMembership(job_id=2, task_id=8)),
        Job(id=3, user=bob, state=FAILED, ended_at=30, array=ArrayMembership(job_id=2, task_id=7)),
        Job(id=4, user=bob),
    )
    jobs = Search(store.path).jobs_that_are_over(JobFilter(JobQuery(**query)))
    assert sorted((job.id, job.attempt) for job in jobs) == found
