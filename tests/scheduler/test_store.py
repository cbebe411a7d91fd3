from contextlib import closing

import pytest

from stoker_protos.access_pb2 import AuditEntry, AuditQuery, Member, Token
from stoker_protos.cluster_pb2 import Node, Reservation
from stoker_protos.controller_pb2 import JobQuery, JobSelector
from stoker_protos.job_pb2 import COMPLETED, FAILED, REQUEUED, ArrayMembership, Attempt, Job, Step, User
from stoker_protos.sharing_pb2 import Accounts, Meter
from stoker_scheduler.core.history import ClockSetting
from stoker_scheduler.core.listing import JobFilter
from stoker_scheduler.core.outcome import Changes
from stoker_scheduler.store.audit import read_audit
from stoker_scheduler.store.search import Search
from stoker_scheduler.store.sql import FAILURES


def save(store, *jobs):
    store.commit(Changes(jobs={(job.id, job.attempt): job for job in jobs}))


def test_epochs_and_ids_rise_and_can_be_made_to_leap(store):
    assert (store.begin_epoch(), store.begin_epoch(), store.load().highest_job_id) == (1, 2, 0)
    save(store, Job(id=7))
    assert store.load().highest_job_id == 7
    store.skip_ahead(5000, epoch=1 << 40)
    assert (store.begin_epoch(), store.load().highest_job_id) == ((1 << 40) + 1, 5000)


def test_records_are_saved_replaced_and_deleted(store):
    for mark in (1, 2):
        changes = Changes(
            nodes={"n1": Node(name="n1", cpus=mark)},
            tokens={"t": Token(id="t", expires_at=mark)},
            members={"ada": Member(name="ada", role=mark)},
            reservations={"r": Reservation(name="r", starts_at=mark)},
            meters={("lab", "ada", ""): Meter(account=f"a{mark}")},
            accounts=Accounts(associations=[{"account": f"a{mark}"}]),
            lowest_serials={"n1": mark << 50},
            clock=ClockSetting("boot", 1e9 + mark / 3),
        )
        store.commit(changes)
    live = store.load()
    for kind in ("nodes", "tokens", "members", "reservations", "meters"):
        assert getattr(live, kind) == list(getattr(changes, kind).values())
    assert (live.accounts, live.lowest_serials, live.clock) == (changes.accounts, {"n1": 2 << 50}, changes.clock)
    store.commit(Changes(nodes={"n1": None}, tokens={"t": None}, reservations={"r": None}))
    live = store.load()
    assert live.nodes == live.tokens == live.reservations == []


def test_an_invitation_serves_one_key(store):
    assert [store.spend_invitation(b"nonce", key) for key in (b"one", b"two", b"one")] == [True, False, True]


def test_the_audit_log_is_read_in_order_and_in_pages(store):
    store.commit(Changes(audit=[AuditEntry(at=at, user="ada" if at % 2 else "b\0b") for at in range(1500)]))

    def read(**query):
        return [[entry.at for entry in page.entries] for page in read_audit(store, AuditQuery(**query))]

    assert read() == [list(range(1000)), list(range(1000, 1500))]
    assert read(users=["ada"], latest=2) == [[1497, 1499]]
    assert read(since=1498) == [[1498, 1499]]


def test_a_search_sees_one_moment_and_pages_by_id(store):
    steps = [Step(attempt=Attempt(job_id=1), id=number) for number in (-1, 0, 1)]
    jobs = [Job(id=number, state=COMPLETED, started_at=1, ended_at=2, next_step_id=2) for number in range(1, 1201)]
    save(store, *jobs)
    store.commit(Changes(steps={(1, 0, step.id): step for step in steps}))
    with closing(Search(store)) as search:
        save(store, Job(id=2000, state=COMPLETED, ended_at=2))
        assert [*search.jobs_that_are_over(JobFilter(JobQuery(latest=1)))] == jobs[::-1]
        assert next(search.jobs_that_are_over(JobFilter(JobQuery(latest=1, before_id=700)))).id == 699
        assert search.steps_of(jobs) == steps
    assert store.last_steps(jobs[0], 1) == [steps[0], steps[2]]


def test_a_commit_is_whole_or_nothing(store):
    with pytest.raises(FAILURES):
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
    with closing(Search(store)) as search:
        jobs = list(search.jobs_that_are_over(JobFilter(JobQuery(**query))))
    assert sorted((job.id, job.attempt) for job in jobs) == found
