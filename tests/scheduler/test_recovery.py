"""Going on from a backup that the cluster has outrun."""

import sqlite3
from pathlib import Path

import pytest

from stoker.jobs import BATCH_STEP, attempt_of, has_ended, node_names
from stoker.trust.scope import Scope
from stoker_protos.controller_pb2 import JobControl
from stoker_protos.job_pb2 import Job
from stoker_protos.node_pb2 import Hello, Recount
from stoker_scheduler.core import events, recovery
from stoker_scheduler.core.restore import restore
from stoker_scheduler.store.database import Store
from tests.scheduler.simulation import FOUND, request_of


class Backup:
    def __init__(self, sim, path: Path):
        self._sim, self._path = sim, path

    def take(self):
        copy = sqlite3.connect(self._path)
        self._sim.store._sql.backup(copy)
        copy.close()

    def restore(self, is_final=False):
        """Returns what each node would say."""
        sim = self._sim
        hellos = {name: self._hello(name) for name in sim.cluster.nodes}
        sim.store = Store(self._path)
        live = sim.store.load()
        sim.store.commit(recovery.doubt(live, sim.now, is_final=is_final))
        sim.store.skip_ahead(live.highest_job_id + (0 if is_final else recovery.ID_GAP), epoch=0)
        sim.cluster = restore(sim.config, sim.store, sim.store.load(), sim.now)
        sim.settle()
        sim.orders.clear()
        return hellos

    def _hello(self, name):
        cluster, hello = self._sim.cluster, Hello(inventory=FOUND, address=f"{name}:1", incarnation="first")
        hello.recount.SetInParent()
        for job in (job for job in cluster.jobs.values() if name in node_names(job) and not has_ended(job)):
            steps = [step.id for step in cluster.steps_of(job) if name in step.running_nodes]
            script = cluster.blob(job.script_digest) if BATCH_STEP in steps else b""
            hello.active.append(attempt_of(job))
            hello.recount.holdings.append(Recount.Holding(job=job, script=script, step_ids=steps))
        return hello


@pytest.fixture
def backup(sim, tmp_path):
    yield Backup(sim, tmp_path / "store.db")
    sim.store.close()


def connect(sim, hellos, *names):
    """Halfway through, a job of the backup and a later one may both be booked on a node that has yet to speak."""
    check, sim.check_invariants = sim.check_invariants, lambda: None
    for name in names or hellos:
        sim.apply(events.NodeConnected(Scope(name), hellos[name], []))
    sim.check_invariants = check
    check()


def test_what_may_have_run_does_not_run_again_by_itself(sim, backup):
    finished, waiting = sim.submit("-N2 --exclusive"), sim.submit()
    backup.take()
    sim.end_step(finished)
    sim.end_step(waiting)
    connect(sim, backup.restore())
    assert sim.states(finished, waiting) == ["NODE_FAIL", "JobHeldUser"]
    assert sim.sent("start_job") == []
    assert sim.submit() > waiting + recovery.ID_GAP
    sim.control(waiting, release=JobControl.Release())
    assert sim.state(waiting) == "RUNNING"


@pytest.mark.parametrize("order", [("n1", "n2"), ("n2", "n1")])
def test_jobs_that_started_after_the_backup_go_on_in_place_of_those_that_ended(sim, backup, order):
    old, waited = sim.submit("-N2 --exclusive --gres=gpu:2"), sim.submit("-N2 -c2 --gres=gpu:1")
    backup.take()
    sim.end_step(old)
    new = sim.submit("-N2 -c2 --gres=gpu:1")
    script = sim.cluster.blob(sim.job(new).script_digest)
    connect(sim, backup.restore(), *order)
    assert sim.states(old, waited, new) == ["NODE_FAIL", "RUNNING", "RUNNING"]
    assert {order.attempt.job_id for _, order in sim.sent("end_job")} == {old}
    assert sim.cluster.blob(sim.job(new).script_digest) == script and sim.job(new).request.requeue
    following = sim.submit()
    assert not sim.job(following).allocation
    sim.restart()
    sim.end_step(new, code=3)
    assert (sim.job(new).exit.code, sim.state(following)) == (3, "RUNNING")


def test_a_step_that_ended_is_not_ordered_again_and_no_step_id_is_reused(sim, backup):
    job = sim.submit("-n3")
    ended, running = (sim.step(job, overlap=True).step.id for _ in range(2))
    backup.take()
    sim.end_step(job, ended)
    unknown = sim.step(job, overlap=True).step.id
    connect(sim, backup.restore())
    assert {order.step.id for _, order in sim.sent("start_step")} == {BATCH_STEP, running}
    assert sim.step(job, overlap=True).step.id > unknown


@pytest.mark.parametrize("order", [("n1", "n2"), ("n2", "n1")])
def test_a_later_attempt_takes_the_place_of_the_one_in_the_backup(sim, backup, order):
    blocker, job = sim.submit("-w n2 --exclusive"), sim.submit("--exclusive")
    backup.take()
    sim.end_step(blocker)
    sim.submit("-w n1 --exclusive")
    sim.disconnect("n1")
    sim.wait(301)
    sim.connect("n1")
    assert (sim.job(job).attempt, node_names(sim.job(job))) == (1, ["n2"])
    connect(sim, backup.restore(), *order)
    assert (sim.job(job).attempt, sim.state(job), node_names(sim.job(job))) == (1, "RUNNING", ["n2"])


def test_an_array_keeps_its_running_tasks_and_holds_the_rest(sim, backup):
    array = sim.submit("--array=0-5 --exclusive")
    backup.take()
    sim.end_step(f"{array}_0")
    connect(sim, backup.restore())
    assert sim.states(*(f"{array}_{task}" for task in range(4))) == ["NODE_FAIL", "RUNNING", "RUNNING", "JobHeldUser"]


def test_a_lone_srun_that_started_after_the_backup_ends_with_its_step(sim, backup):
    backup.take()
    job = sim.submit(kind=Job.SINGLE_STEP, overrides=request_of("-N2"))
    sim.step(job, "-N2")
    hellos = backup.restore()
    for hello in hellos.values():
        # A node has the job as it was ordered.
        hello.recount.holdings[0].job.next_step_id = 0
    connect(sim, hellos)
    sim.end_step(job, 0, code=4)
    assert (sim.state(job), sim.job(job).exit.code) == ("FAILED", 4)


def test_a_node_cannot_bring_a_job_of_someone_it_may_not_run(sim, backup):
    backup.take()
    job = sim.submit("-w n1")
    hellos = backup.restore()
    hellos["n1"].recount.holdings[0].job.user.name = "root"
    connect(sim, hellos)
    assert sim.cluster.find(job) is None
    assert [order.attempt.job_id for _, order in sim.sent("end_job")] == [job]


def test_an_agent_that_cannot_recount_keeps_the_jobs_that_the_backup_knows(sim, backup):
    running, finished = sim.submit(), sim.submit()
    backup.take()
    sim.end_step(finished)
    hellos = backup.restore()
    for hello in hellos.values():
        hello.ClearField("recount")
    connect(sim, hellos)
    assert sim.states(running, finished) == ["RUNNING", "NODE_FAIL"]


def test_after_a_final_backup_the_queue_goes_on(sim, backup):
    running, waiting = sim.submit("-N2 --exclusive"), sim.submit()
    backup.take()
    connect(sim, backup.restore(is_final=True))
    sim.end_step(running)
    assert (sim.state(waiting), sim.submit()) == ("RUNNING", waiting + 1)
