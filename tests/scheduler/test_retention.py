import pytest

from stoker.config.model import JobsConfig, PartitionConfig
from stoker.errors import StokerError
from stoker.jobs import attempt_of
from stoker_protos.node_pb2 import Report
from tests.scheduler.simulation import Simulation


def drop(sim, job):
    sim.report("n1", retention_dropped=Report.RetentionDropped(attempt=attempt_of(sim.job(job))))


def test_retention_frees_the_resources_and_expires_across_a_restart(sim):
    job = sim.submit("-n8 --retain=1h")
    sim.end_step(job)
    assert {order.retain_until for _, order in sim.sent("end_job")} == {sim.now + 3600}
    assert sim.state(sim.submit("-n8")) == "RUNNING"
    sim.restart()
    sim.wait(3600)
    assert (sim.job(job).retained_until, sim.cluster.retained) == (0, {})


def test_a_release_reaches_a_node_that_was_away(sim):
    job = sim.submit("-w n1 --retain=1h")
    sim.end_step(job)
    sim.disconnect("n1")
    sim.control(job, end_retention={})
    sim.sent("end_job")
    sim.connect("n1", retained=[attempt_of(sim.job(job))])
    assert [(node, order.retain_until) for node, order in sim.sent("end_job")] == [("n1", 0)]


@pytest.mark.parametrize(("code", "kept"), [(0, False), (1, True)])
def test_retain_on_failure(sim, code, kept):
    job = sim.submit("--retain-on=failure")
    sim.end_step(job, code=code)
    assert bool(sim.job(job).retained_until) == kept


@pytest.mark.parametrize(("options", "code", "seconds"), [("", 1, 3600), ("", 0, 0), ("--retain=5m", 1, 300)])
def test_a_failed_job_is_retained_unasked(sim, options, code, seconds):
    job = sim.submit(options)
    sim.end_step(job, code=code)
    assert sim.job(job).retained_until == (seconds and sim.now + seconds)


def test_a_job_that_never_ran_is_not_retained_unasked(sim):
    sim.end_step(sim.submit(), launch_error="no such image")
    assert not sim.cluster.retained


def test_a_node_can_drop_only_a_window_that_nobody_asked_for(sim):
    unasked, asked, extended = sim.submit("-w n1"), sim.submit("-w n1 --retain=1h"), sim.submit("-w n1")
    for job in (unasked, asked, extended):
        sim.end_step(job, code=1)
    sim.control(extended, retain={"seconds": 60})
    for job in (unasked, asked, extended):
        drop(sim, job)
    assert set(sim.cluster.retained) == {asked, extended}


def test_a_window_is_given_to_a_running_job_and_extended_up_to_its_partitions_cap():
    sim = Simulation(partitions=(PartitionConfig("main", default=True, max_retain_seconds=7200),))
    with pytest.raises(StokerError, match="at most 02:00:00"):
        sim.submit("--retain=3h")
    job = sim.submit()
    sim.control(job, retain={"seconds": 1800})
    sim.end_step(job)
    sim.wait(1000)
    for asked, granted in ((3600, 3600), (7200, 6200)):
        sim.control(job, retain={"seconds": asked})
        assert sim.sent("end_job")[-1][1].retain_until == sim.now + granted
    with pytest.raises(StokerError, match="at most 02:00:00"):
        sim.control(job, retain={"seconds": 7200})
    sim.wait(6199)
    assert job in sim.cluster.retained
    sim.wait(1)
    with pytest.raises(StokerError, match="its files are gone"):
        sim.control(job, retain={"seconds": 60})


def test_the_default_window_can_be_turned_off():
    sim = Simulation(jobs=JobsConfig(retain_failed_seconds=0))
    sim.end_step(sim.submit(), code=1)
    assert not sim.cluster.retained


def test_retain_allocation_keeps_the_gpus_and_nothing_else_until_the_window_closes(sim):
    job = sim.submit("-w n1 -c4 --gres=gpu:2 --retain=1h --retain-allocation")
    sim.end_step(job)
    sim.restart()
    needs_gpu, needs_cpus = sim.submit("-w n1 --gpus=1"), sim.submit("-w n1 -c4 -t 30")
    assert sim.states(job, needs_gpu, needs_cpus) == ["COMPLETED", "Resources", "RUNNING"]
    sim.end_step(needs_cpus)
    sim.wait(600)
    sim.control(job, end_retention={})
    assert (sim.state(needs_gpu), sim.job(job).gpus_kept_until - sim.job(job).ended_at) == ("RUNNING", 600)
