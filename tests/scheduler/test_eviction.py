"""Evictions with their grace, and retries with their back-off."""

from dataclasses import replace
from signal import SIGUSR1

import pytest

from stoker.errors import StokerError
from stoker_protos.controller_pb2 import NodeUpdate
from stoker_protos.job_pb2 import State
from stoker_scheduler.core import events
from tests.scheduler.simulation import ADMIN, TWO_NODES, Simulation


def drain(sim, node="n1", state=NodeUpdate.DRAIN):
    sim.apply(events.NodesUpdated(ADMIN, NodeUpdate(nodes=[node], state=state, reason="repairs", force=True)))


def signalled(sim):
    return [(order.step_id, order.signal) for _, order in sim.sent("signal_step") if order.checkpoint]


def ending(sim, job, attempt=0):
    ended = sim.store.attempt(job, attempt)
    return State.Name(ended.state), ended.reason


def test_the_script_and_its_steps_are_signalled_before_the_limit_and_the_next_attempt_has_the_same_folder(sim):
    job = sim.submit("--time=10 --checkpoint-signal=USR1@120")
    folder = sim.job(job).checkpoint_directory
    sim.step(job)
    sim.wait(479)
    assert signalled(sim) == []
    sim.wait(1)
    assert signalled(sim) == [(-1, SIGUSR1), (0, SIGUSR1)]
    sim.end_step(job, code=0)
    assert (ending(sim, job), sim.state(job)) == (("TIMEOUT", "TimeLimit"), "RUNNING")
    assert sim.job(job).checkpoint_directory == folder == b"/work/checkpoints/%d-1000000" % job


def test_the_grace_before_a_time_limit_ends_with_the_limit_even_if_that_is_moved(sim):
    job = sim.submit("--time=10 --checkpoint-signal=USR1@120")
    sim.wait(500)
    sim.update(job, "--time=20", ADMIN)
    sim.wait(699)
    assert sim.job(job).attempt == 0
    sim.wait(1)
    assert sim.job(job).attempt == 1


def test_a_job_does_not_go_on_from_its_time_limit_for_ever():
    sim = Simulation(jobs=replace(TWO_NODES.jobs, max_restarts=2))
    job = sim.submit("--time=10 --checkpoint-signal=USR1")
    sim.wait(3600)
    assert (sim.state(job), sim.job(job).attempt) == ("TIMEOUT", 2)


def test_a_forced_drain_gives_each_job_the_grace_that_it_asked_for_across_a_restart(sim):
    plain, fixed, saving = (sim.submit(options) for options in ("", "--no-requeue", "--checkpoint-signal=USR1@120"))
    assert {*sim.layout(plain), *sim.layout(fixed), *sim.layout(saving)} == {"n1"}
    drain(sim)
    assert (list(sim.layout(plain)), sim.state(fixed), signalled(sim)) == (["n2"], "CANCELLED", [(-1, SIGUSR1)])
    sim.wait(100)
    sim.restart()
    assert signalled(sim) == [(-1, SIGUSR1)]
    drain(sim)
    sim.wait(19)
    assert sim.job(saving).attempt == 0
    sim.wait(1)
    assert (ending(sim, saving), list(sim.layout(saving))) == (("REQUEUED", "NodeDrained"), ["n2"])


def test_a_job_cancelled_in_its_grace_stays_cancelled(sim):
    job = sim.submit("-w n1 --checkpoint-signal=USR1")
    drain(sim)
    sim.cancel(job)
    sim.wait(600)
    assert (sim.state(job), sim.job(job).attempt) == ("CANCELLED", 0)


def test_only_a_drain_can_be_forced(sim):
    with pytest.raises(StokerError, match="add State=DRAIN"):
        drain(sim, state=NodeUpdate.DOWN)


def test_retries_back_off_across_restarts_and_dependents_wait_for_the_last(sim):
    job = sim.submit("--retries=2")
    after = sim.submit(f"--dependency=afternotok:{job}")
    for wait in (10, 20):
        sim.end_step(job, code=1)
        sim.restart()
        sim.wait(wait - 1)
        assert sim.states(job, after) == ["BeginTime", "Dependency"]
        sim.wait(1)
    sim.end_step(job, code=1)
    assert sim.states(job, after) == ["FAILED", "RUNNING"]


def test_only_a_failure_uses_up_a_retry(sim):
    done, cancelled, late, moved = (sim.submit(f"--retries=1 {more}") for more in ("", "", "--time=1", ""))
    sim.end_step(done)
    sim.cancel(cancelled)
    sim.wait(60)
    sim.set_node(next(iter(sim.layout(moved))), NodeUpdate.DOWN)
    assert sim.states(done, cancelled, late, moved) == ["COMPLETED", "CANCELLED", "TIMEOUT", "RUNNING"]
    assert sim.job(moved).retries_used == 0
