"""A sweep's own job holds nothing, so that it can never stand in the way of its trials."""

import pytest

from stoker.config.model import NodeConfig, PartitionConfig
from stoker.errors import StokerError
from stoker.jobs import BATCH_STEP, attempt_of
from stoker_protos.controller_pb2 import NodeUpdate
from stoker_protos.job_pb2 import Exit, JobRequest, Sweep
from stoker_protos.node_pb2 import Report
from stoker_protos.sharing_pb2 import Qos
from stoker_scheduler.core.sweep_jobs import MAX_SWEEPS_PER_USER
from tests.scheduler.accounts import open_qos
from tests.scheduler.simulation import BOB, Simulation


def start_sweep(sim, options="", **more):
    return sim.submit(options, overrides=JobRequest(sweep=Sweep(metric="loss")), **more)


@pytest.fixture
def small():
    return Simulation(nodes=(NodeConfig("n1", 2, 1000, ()),), partitions=(PartitionConfig("main", default=True),))


@pytest.mark.parametrize("options", ["--exclusive --mem=0", "--exclusive=user", "-c2"])
def test_it_neither_waits_for_a_full_node_nor_keeps_a_job_from_all_of_it(small, options):
    first, full, second = start_sweep(small, caller=BOB), small.submit(options), start_sweep(small)
    assert small.states(first, full, second) == ["RUNNING"] * 3
    assert small.layout(first) == {"n1": (1, 0, 0)}
    small.restart()
    assert small.states(first, full, second) == ["RUNNING"] * 3


def test_it_takes_no_default_gpu_and_has_no_time_limit():
    sim = Simulation(partitions=(PartitionConfig("main", default=True, max_time_minutes=5, default_gpus_per_node=2),))
    sweep = start_sweep(sim)
    sim.wait(3600)
    assert (sim.state(sweep), list(sim.layout(sweep).values())) == ("RUNNING", [(1, 0, 0)])


def test_it_counts_against_no_limit_on_running_jobs(sim):
    open_qos(sim, Qos(name="one", limits={"MaxJobsPerUser": 1, "MaxWall": 5, "MinTRES:cpu": 1}))
    jobs = start_sweep(sim, "--qos=one"), sim.submit("--qos=one"), sim.submit("--qos=one"), start_sweep(sim, "-qone")
    assert sim.states(*jobs) == ["RUNNING", "RUNNING", "QOSMaxJobsPerUserLimit", "RUNNING"]
    assert sim.job(jobs[0]).time_limit_minutes == 0


def test_it_starts_again_if_it_is_killed_but_not_if_it_fails(small):
    sweep = start_sweep(small)
    killed = Report.StepEnded(attempt=attempt_of(small.job(sweep)), step_id=BATCH_STEP, exit=Exit(signal=9))
    small.report("n1", step_ended=killed)
    small.wait(1)
    assert (small.state(sweep), small.job(sweep).attempt) == ("RUNNING", 1)
    small.end_step(sweep, code=1)
    assert small.state(sweep) == "FAILED"


def test_it_can_be_explained_while_it_waits(small):
    small.set_node("n1", NodeUpdate.DRAIN)
    assert "n1" in str(small.why(start_sweep(small)))


def test_it_is_no_way_to_free_resources(sim):
    for options in ("--gpus=1", "-N2", "--volume=/a:/b"):
        with pytest.raises(StokerError, match="that is for its trials"):
            start_sweep(sim, options)
    with pytest.raises(StokerError, match="a sweep is one job"):
        start_sweep(sim, "--array=1-9")
    sweeps = [start_sweep(sim) for _ in range(MAX_SWEEPS_PER_USER)]
    with pytest.raises(StokerError, match="which is the limit"):
        start_sweep(sim)
    with pytest.raises(StokerError, match="holds no CPUs"):
        sim.step(sweeps[0])
