"""A clock that is set, and troubles that a node reports and takes back."""

import pytest

from stoker.errors import StokerError
from stoker.jobs import attempt_of
from stoker_protos.controller_pb2 import NodeUpdate
from stoker_protos.node_pb2 import Troubles
from stoker_scheduler.core import clock
from stoker_scheduler.core.history import ClockSetting

DAY = 86400
JUMPS = pytest.mark.parametrize("jump", [DAY, -DAY])


def set_clock(sim, jump):
    for booted_at, now in ((0, sim.now), (jump, sim.now + jump)):
        sim.now = now
        clock.follow(sim.cluster, ClockSetting("boot", booted_at), now)
        sim.settle()


@JUMPS
def test_a_job_keeps_the_time_that_it_had_left(sim, jump):
    job = sim.submit("--time=10")
    sim.wait(300)
    set_clock(sim, jump)
    sim.restart()
    sim.wait(299)
    assert sim.state(job) == "RUNNING"
    sim.wait(2)
    assert sim.state(job) == "TIMEOUT"
    assert sim.job(job).ended_at - sim.job(job).started_at == 600


@JUMPS
def test_a_retention_window_keeps_its_length(sim, jump):
    job = sim.submit("--retain=10m")
    sim.end_step(job)
    set_clock(sim, jump)
    sim.wait(599)
    assert sim.job(job).retained_until
    sim.wait(2)
    assert not sim.job(job).retained_until


@JUMPS
def test_a_silent_node_is_given_up_neither_sooner_nor_never(sim, jump):
    job = sim.submit("-w n1 --no-requeue")
    sim.disconnect("n1")
    set_clock(sim, jump)
    assert [node for node, _ in sim.sent("clock_set")] == ["n2"]
    sim.wait(299)
    assert sim.state(job) == "RUNNING"
    sim.wait(2)
    assert sim.state(job) == "NODE_FAIL"


def test_neither_a_reboot_nor_a_small_correction_is_a_jump():
    before = ClockSetting("boot", 100)
    assert [clock.jump(before, after) for after in (ClockSetting("next", 900), ClockSetting("boot", 101))] == [0, 0]


def test_troubles_drain_a_node_until_they_pass(sim):
    sim.report("n1", troubles=Troubles(reasons=["The disk of /x is full"]))
    job = sim.submit("-w n1")
    assert sim.state(job) != "RUNNING"
    with pytest.raises(StokerError, match="The disk of /x is full"):
        sim.set_node("n1", NodeUpdate.RESUME)
    sim.report("n1", troubles=Troubles())
    assert sim.state(job) == "RUNNING"


def test_their_passing_does_not_undo_an_admins_drain(sim):
    sim.report("n1", troubles=Troubles(reasons=["The disk of /x is full"]))
    sim.set_node("n1", NodeUpdate.DRAIN, "new disks")
    sim.report("n1", troubles=Troubles())
    record = sim.cluster.nodes["n1"].record
    assert (record.drain, record.reason) == (True, "new disks")


def test_a_job_does_not_wait_for_a_process_that_will_not_die(sim):
    job = sim.submit("-w n1")
    stuck = Troubles(reasons=["Kill task failed"], stuck=[attempt_of(sim.job(job))])
    sim.report("n1", troubles=stuck)
    assert sim.state(job) == "RUNNING"
    sim.nodes_answer = False
    sim.cancel(job)
    assert sim.state(job) == "COMPLETING"
    sim.report("n1", troubles=stuck)
    assert sim.state(job) == "CANCELLED"
    assert sim.cluster.nodes["n1"].stale == {(job, 0)}
