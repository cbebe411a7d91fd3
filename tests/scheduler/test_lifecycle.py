import signal

import pytest

from stoker.config.model import Config
from stoker.errors import NotPermitted, StokerError
from stoker.jobs import BATCH_STEP, attempt_of
from stoker.trust.scope import Scope
from stoker_protos.controller_pb2 import JobControl, NodeUpdate
from stoker_protos.job_pb2 import NODE_FAIL
from stoker_protos.node_pb2 import Report
from stoker_scheduler.core.selection import select_one
from tests.scheduler.simulation import ADMIN, BOB, Simulation


def test_a_repeated_submission_makes_one_job_also_after_a_restart_and_its_end(sim):
    job = sim.submit(request_id=b"once")
    sim.end_step(job)
    sim.restart()
    assert sim.submit(request_id=b"once") == job
    assert sim.submit(caller=BOB, request_id=b"once") == job + 1


def test_the_script_starts_only_when_every_node_is_ready(sim):
    sim.nodes_answer = False
    sim.submit("-N2")
    sim.answer_one()
    assert sim.sent("start_step") == []
    sim.answer_one()
    assert [(node, order.script[:9]) for node, order in sim.sent("start_step")] == [("n1", b"#!/bin/sh")]


def test_a_node_that_cannot_prepare_starts_nothing_and_is_drained(sim):
    sim.nodes_answer = False
    job = sim.submit("-N2")
    failed = Report.JobFailed(attempt=attempt_of(sim.job(job)), cause="Prolog error", node_fault=True, drain=True)
    sim.nodes_answer = True
    sim.report("n2", job_failed=failed)
    assert (sim.state(job), sim.sent("start_step")) == ("ReqNodeNotAvail, UnavailableNodes:n2", [])
    sim.connect("n2")
    assert sim.cluster.nodes["n2"].record.reason == "Prolog error"


def test_resources_are_held_until_the_node_has_cleaned_up(sim):
    first, second = sim.submit("-n8"), sim.submit()
    sim.nodes_answer = False
    sim.cancel(first)
    assert sim.states(first, second) == ["COMPLETING", "Resources"]
    sim.answer_one()
    assert sim.states(first, second) == ["COMPLETING", "RUNNING"]


def test_the_first_cause_of_an_end_is_kept(sim):
    job = sim.submit("-t 1")
    sim.nodes_answer = False
    sim.wait(60)
    sim.nodes_answer = True
    sim.end_step(job, code=0)
    assert sim.state(job) == "TIMEOUT"


def test_a_launch_failure_is_recorded_on_the_job(sim):
    job = sim.submit()
    sim.end_step(job, launch_error="cannot open /nowhere/log")
    record = sim.job(job)
    assert (record.reason, record.explanation, record.exit.code) == ("JobLaunchFailure", "cannot open /nowhere/log", 1)
    assert "launch_failed" in [event.kind for event in sim.store.events(job)]


def test_a_warning_comes_once_and_suspension_stops_the_clock(sim):
    job = sim.submit("-t 10 --signal=B:USR1@60")
    sim.control(job, ADMIN, suspend=JobControl.Suspend())
    sim.wait(1000)
    sim.control(job, ADMIN, resume=JobControl.Resume())
    sim.wait(550)
    sim.restart()
    assert [(order.step_id, order.signal) for _, order in sim.sent("signal_step")] == [(BATCH_STEP, signal.SIGUSR1)]
    assert sim.state(job) == "RUNNING"
    sim.wait(50)
    assert sim.state(job) == "TIMEOUT"


def test_a_job_outlasts_a_node_that_comes_back_in_time(sim):
    job = sim.submit("-N2")
    sim.disconnect("n2")
    sim.wait(299)
    sim.connect("n2")
    sim.wait(1000)
    assert (sim.state(job), sim.job(job).attempt) == ("RUNNING", 0)


def test_a_silent_node_loses_its_jobs_and_takes_no_new_one_until_the_old_is_gone(sim):
    again, once = sim.submit("-w n2"), sim.submit("-w n2 --no-requeue")
    sim.disconnect("n2")
    sim.wait(300)
    assert sim.states(again, once) == ["ReqNodeNotAvail, UnavailableNodes:n2", "NODE_FAIL"]
    assert sim.store.attempt(again, 0).state == NODE_FAIL
    sim.nodes_answer = False
    sim.connect("n2")
    assert [order.attempt.job_id for _, order in sim.sent("end_job")] == [again, once]
    assert sim.state(again) == "Resources"
    sim.answer_one()
    sim.answer_one()
    assert (sim.state(again), sim.job(again).attempt) == ("RUNNING", 1)


def test_a_rebooted_node_does_not_run_the_same_attempt_again(sim):
    job = sim.submit("-w n1")
    sim.sent("start_job")
    sim.active["n1"].clear()
    sim.connect("n1", incarnation="second")
    assert [order.job.attempt for _, order in sim.sent("start_job")] == [1]
    assert sim.store.attempt(job, 0).state == NODE_FAIL


def test_a_node_that_an_admin_set_down_stays_down(sim):
    sim.set_node("n1", NodeUpdate.DOWN)
    sim.restart()
    job = sim.submit("-w n1")
    assert sim.state(job).startswith("ReqNodeNotAvail")
    sim.set_node("n1", NodeUpdate.RESUME)
    assert sim.state(job) == "RUNNING"


def test_a_node_is_not_believed_about_another_nodes_job(sim):
    job = sim.submit("-w n1")
    attempt = attempt_of(sim.job(job))
    sim.report("n2", step_ended=Report.StepEnded(attempt=attempt, step_id=BATCH_STEP))
    sim.report("n2", job_gone=Report.JobGone(attempt=attempt))
    assert sim.state(job) == "RUNNING"


def test_a_node_without_root_runs_only_its_owner():
    sim = Simulation(Config(personal=False))
    sim.connect("desk", scope=Scope("desk", owner="ada"))
    assert sim.state(sim.submit()) == "RUNNING"
    with pytest.raises(StokerError, match="runs jobs of bob"):
        sim.submit(caller=BOB)


@pytest.mark.parametrize(
    "action", list(JobControl.DESCRIPTOR.oneofs_by_name["action"].fields), ids=lambda field: field.name
)
def test_no_action_reaches_another_users_job(sim, action):
    job = sim.submit()
    before = sim.job(job).SerializeToString()
    with pytest.raises(StokerError, match="permission denied"):
        sim.control(job, BOB, **{action.name: {}})
    with pytest.raises(NotPermitted):
        select_one(sim.cluster, JobControl().jobs.add(job_id=job), BOB)
    assert sim.job(job).SerializeToString() == before


def test_an_owner_cannot_undo_an_admins_hold_or_lengthen_a_running_job(sim):
    held, running = sim.submit("--begin=now+60"), sim.submit("-t 10")
    sim.control(held, ADMIN, hold=JobControl.Hold())
    sim.control(held, hold=JobControl.Hold(as_user=True))
    for action in ({"release": {}}, {"update": {"priority": 5}}):
        with pytest.raises(StokerError, match="permission denied"):
            sim.control(held, **action)
    with pytest.raises(StokerError, match="permission denied"):
        sim.update(running, "-t 11")


def test_jobs_on_one_node_have_different_master_ports(sim):
    first = sim.submit("-w n1")
    sim.cluster.next_job_id += 9999
    assert sim.job(sim.submit("-w n1")).master_port != sim.job(first).master_port
