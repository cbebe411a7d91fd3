"""The work for one job or node must not grow with the cluster or the queue. It is counted, not timed."""

import sys
from contextlib import contextmanager

import pytest

from benchmarks.scale import history
from stoker.abridgement import abridged, unabridged
from stoker.config.model import Config
from stoker_protos.cluster_pb2 import Inventory
from stoker_protos.controller_pb2 import JobQuery, JobSelector, Submission
from stoker_protos.job_pb2 import User
from stoker_protos.node_pb2 import Order
from stoker_scheduler.core import events, listing, recovery
from stoker_scheduler.core.events import Caller
from stoker_scheduler.core.listing import JobFilter
from stoker_scheduler.store.database import Store
from stoker_scheduler.store.search import Search
from tests.scheduler.simulation import ADA, BOB, Simulation

WIDTHS = ("--gres=gpu:1 -t 60", "--gres=gpu:2 -t 120", "-N2 --gres=gpu:2 -t 30")


def found_on(node):
    gpus = [{"gpu": {"index": index, "uuid": f"GPU-{node}-{index}"}} for index in range(2)]
    return Inventory(hostname=node, cpus=4, memory_mb=8000, gpus=gpus)


def submission(options, number):
    script = f"#!/bin/sh\n#SBATCH {options}\ntrue\n".encode()
    return Submission(request_id=b"%d" % number, script=script, default_name=b"job", submit_directory=b"/")


def cluster_of(nodes):
    sim = Simulation(Config(personal=False))
    # That looks at every job and node.
    sim.check_invariants = lambda: None
    for name in (f"n{number}" for number in range(nodes)):
        sim.connect(name, found_on(name))
    return sim


def busy(nodes):
    """Every GPU is taken, and there is a user with ten jobs waiting for each node."""
    sim = cluster_of(nodes)
    for _ in range(2 * nodes):
        sim.submit(WIDTHS[0])
    for user in range(nodes):
        jobs = [submission(WIDTHS[number % len(WIDTHS)], number) for number in range(10)]
        sim.apply(events.JobsSubmitted(Caller(User(name=f"user{user}")), jobs))
    sim.submit(WIDTHS[0], BOB)
    return sim


@pytest.fixture(scope="module")
def small_and_large():
    return busy(25), busy(200)


@contextmanager
def counting_calls():
    """Of Python's functions and C's, and each resumption of a generator."""
    calls, before = [], sys.getprofile()
    sys.setprofile(lambda frame, event, _: event.endswith("call") and calls.append(None))
    try:
        yield calls
    finally:
        sys.setprofile(before)


def submit(sim):
    sim.submit(WIDTHS[1])


def refill(sim):
    sim.end_step(next(iter(sim.cluster.jobs)))


def reconnect(sim):
    sim.disconnect("n3")
    sim.connect("n3", found_on("n3"))


def join(sim):
    name = f"a{len(sim.cluster.nodes)}"
    sim.connect(name, found_on(name))


def report_load(sim):
    sim.report("n3", inventory=found_on("n3"))


def list_own(sim):
    assert len(list(listing.live_jobs(sim.cluster, JobFilter(JobQuery(users=["bob"]))))) == 1


@pytest.mark.parametrize("action", [submit, refill, reconnect, join, report_load, list_own])
def test_a_cluster_of_eight_times_the_size_takes_no_more_work(small_and_large, action):
    counts = []
    for sim in small_and_large:
        # Indexes are built when they are first needed.
        for _ in range(3):
            action(sim)
        with counting_calls() as calls:
            for _ in range(3):
                action(sim)
        counts.append(len(calls))
    assert counts[1] < 1.5 * counts[0]


def test_many_submissions_share_a_commit_and_are_refused_one_by_one():
    sim, statements = cluster_of(1), []
    sim.store.connection.set_trace_callback(statements.append)
    jobs = [submission("--hold" if number != 1 else "-p nowhere", number) for number in range(100)]
    receipts = sim.apply(events.JobsSubmitted(ADA, jobs))
    assert [receipt.job_id for receipt in receipts] == [1, 0, *range(2, 100)]
    assert receipts[1].refusal.startswith("Invalid partition name")
    assert statements.count("COMMIT") == 1
    assert sum(statement.startswith("SELECT") for statement in statements) == len(jobs)
    assert sim.apply(events.JobsSubmitted(ADA, jobs)) == receipts


def test_an_array_takes_no_more_work_for_being_long():
    counts = []
    for tasks in (1000, 1_000_000):
        sim = cluster_of(1)
        with counting_calls() as calls:
            sim.cancel(sim.submit(f"--array=1-{tasks}"))
        counts.append(len(calls))
    assert counts[1] < 1.5 * counts[0]


@pytest.mark.parametrize("filters", [{"jobs": [JobSelector(job_id=200)]}, {"users": ["user0"], "since": -1}])
def test_a_search_reads_no_more_of_a_longer_history(tmp_path, filters):
    counts = []
    for jobs in (400, 4000):
        history.write(path := tmp_path / f"{jobs}.db", jobs)
        store = Store(path)
        query, search, steps = JobQuery(include_ended=True, **filters), Search(store), []
        if query.since:
            (query.since,) = search._sql.execute("SELECT ended_at FROM jobs WHERE id = ?", (jobs - 100,)).fetchone()
        search._sql.set_progress_handler(lambda steps=steps: steps.append(None), 1)
        assert len(search.steps_of(search.jobs_that_are_over(JobFilter(query)))) == 1
        search.close()
        store.close()
        counts.append(len(steps))
    assert counts[1] < 1.5 * counts[0]


@pytest.mark.parametrize("kind", ["start_job", "start_step"])
def test_a_node_of_a_wide_job_gets_its_own_share_whole_and_little_for_each_other(kind):
    sim = cluster_of(64)
    job = sim.submit("-N64 --gres=gpu:2")
    sim.step(job)
    sent = sim.sent(kind)[-64:]
    order, nodes = Order(**{kind: sent[0][1]}), [node for node, _ in sent]
    for node, short in zip(nodes, abridged(order, nodes), strict=True):
        assert short.ByteSize() < order.ByteSize() / 3
        expected = Order.FromString(order.SerializeToString())
        for share in (*expected.start_job.job.allocation, *expected.start_step.step.layout):
            for gpu in share.gpus if share.node != node else ():
                gpu.uuid = ""
        assert unabridged(short) == expected != order


def test_a_wide_job_that_is_adopted_after_a_restore_has_its_gpus_names_again():
    sim = cluster_of(16)
    job = sim.job(sim.submit("-N16 --gres=gpu:2"))
    sent = sim.sent("start_job")
    short = next(abridged(Order(start_job=sent[0][1]), [node for node, _ in sent]))
    recounted = unabridged(short).start_job.job
    assert recounted.allocation != job.allocation
    recovery._name_gpus(sim.cluster, recounted)
    assert recounted.allocation == job.allocation
