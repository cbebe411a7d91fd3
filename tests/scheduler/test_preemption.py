import random

import pytest

from stoker.config.model import PartitionConfig, SharingConfig
from stoker_protos.job_pb2 import PREEMPTED, RUNNING
from stoker_protos.sharing_pb2 import Qos
from stoker_protos.why_pb2 import Explanation
from tests.scheduler.accounts import open_qos
from tests.scheduler.simulation import BOB, Simulation


def with_qos(sim, **terms):
    open_qos(sim, Qos(name="high", preempts=["low"]), Qos(name="low", **terms))


def fill(sim, *options):
    """Each a minute after the one before."""
    jobs = []
    for each in options:
        jobs.append(sim.submit(f"-q low {each}"))
        sim.wait(60)
    return jobs


def attempts(sim, jobs):
    return [sim.job(job).attempt for job in jobs]


def test_the_youngest_is_requeued_and_told_by_whom(sim):
    with_qos(sim)
    low = fill(sim, *["--gres=gpu:1"] * 4)
    high = sim.submit("-q high --gres=gpu:1", BOB)
    assert (sim.state(high), attempts(sim, low)) == ("RUNNING", [0, 0, 0, 1])
    ended = sim.store.attempt(low[3], 0)
    assert (ended.state, ended.preempted_by.job_id, ended.preempted_by.user) == (PREEMPTED, high, "bob")
    assert not sim.job(low[3]).HasField("preempted_by")


def test_two_young_jobs_go_before_one_that_would_lose_more(sim):
    with_qos(sim)
    low = fill(sim, "--gres=gpu:2 -w n1", "--gres=gpu:1 -w n2", "--gres=gpu:1 -w n2")
    sim.submit("-q high --gres=gpu:2")
    assert attempts(sim, low) == [0, 1, 1]


def test_a_job_that_saves_its_state_loses_little(sim):
    with_qos(sim)
    low = fill(sim, "--gres=gpu:2 --checkpoint-signal=USR1@20", "--gres=gpu:2")
    high = sim.submit("-q high --gres=gpu:2")
    sim.wait(20)
    assert (sim.state(high), attempts(sim, low)) == ("RUNNING", [1, 0])


def test_a_job_of_several_nodes_spares_what_it_does_not_need(sim):
    with_qos(sim)
    low = fill(sim, *(f"--gres=gpu:1 -w {node}" for node in ("n1", "n2", "n2", "n1")), "-w n1")
    high = sim.submit("-q high -N2 --gres=gpu:1")
    assert (sim.state(high), attempts(sim, low)) == ("RUNNING", [0, 0, 1, 1, 0])


def test_nothing_is_preempted_in_vain(sim):
    with_qos(sim)
    sim.submit("--gres=gpu:1 -w n1")
    low = fill(sim, "--gres=gpu:1 -w n1")
    high = sim.submit("-q high --gres=gpu:2 -w n1")
    assert (sim.state(high), attempts(sim, low)) == ("Resources", [0])


@pytest.mark.parametrize("restart", [False, True])
def test_the_room_is_made_once_and_kept_through_the_grace(sim, restart):
    with_qos(sim, grace_seconds=100)
    low = fill(sim, *(f"--gres=gpu:1 -t 600 -w {node}" for node in ("n1", "n1", "n2", "n2")))
    high = sim.submit("-q high --gres=gpu:2 -t 60")
    rival = sim.submit("--gres=gpu:1 -t 60", BOB)
    if restart:
        sim.restart()
    sim.end_step(low[3])
    assert sim.states(high, rival) == ["Resources", "Priority"]
    sim.wait(100)
    assert (sim.state(high), attempts(sim, low)) == ("RUNNING", [0, 0, 1, 1])


def test_two_preemptors_do_not_count_on_the_same_room(sim):
    with_qos(sim, grace_seconds=100)
    low = fill(sim, *["--gres=gpu:1"] * 4)
    high = [sim.submit("-q high --gres=gpu:1 -t 10"), sim.submit("-q high --gres=gpu:1 -t 20")]
    sim.wait(100)
    assert (sim.states(*high), attempts(sim, low)) == (["RUNNING"] * 2, [0, 0, 1, 1])


def test_a_job_is_safe_for_its_exempt_time(sim):
    with_qos(sim, exempt_seconds=300, preempt_mode="cancel")
    (low,) = fill(sim, "-N2 --gres=gpu:2")
    high = sim.submit("-q high --gres=gpu:1", BOB)
    sim.wait(239)
    assert sim.states(low, high) == ["RUNNING", "Resources"]
    sim.wait(1)
    assert sim.states(low, high) == ["PREEMPTED", "RUNNING"]
    answer = sim.why(low)
    assert answer.verdict == Explanation.PREEMPTED
    assert f"job {high} of bob" in str(answer)


def test_a_job_that_a_limit_holds_preempts_nothing(sim):
    open_qos(sim, Qos(name="high", preempts=["low"], limits={"MaxTRES:gres/gpu": 1}), Qos(name="low"))
    low = fill(sim, "-N2 --gres=gpu:2")
    assert (sim.state(sim.submit("-q high --gres=gpu:2")), attempts(sim, low)) == ("QOSMaxGRESPerJob", [0])


def test_a_higher_tier_preempts_by_partition():
    partitions = (
        PartitionConfig("main", default=True),
        PartitionConfig("safe", preempt_mode="off"),
        PartitionConfig("urgent", priority_tier=2),
    )
    sim = Simulation(sharing=SharingConfig(preempt="partition"), partitions=partitions)
    plain = sim.submit("--gres=gpu:2 --no-requeue")
    sim.wait(60)
    safe, urgent = sim.submit("--gres=gpu:2 -p safe"), sim.submit("--gres=gpu:2 -p urgent")
    assert sim.states(plain, safe, urgent) == ["PREEMPTED", "RUNNING", "RUNNING"]


@pytest.mark.parametrize("seed", range(2))
def test_under_any_load_limits_hold_and_every_job_ends(sim, seed):
    chance, jobs = random.Random(seed), []
    high = Qos(name="high", preempts=["low"], limits={"GrpTRES:gres/gpu": 3})
    open_qos(sim, high, Qos(name="low", grace_seconds=30 * (seed % 2)))
    for _ in range(40):
        size = chance.choice(["--gres=gpu:1", "--gres=gpu:2", "-N2 --gres=gpu:1", "-c3"])
        jobs.append(
            sim.submit(f"-q {chance.choice(['high', 'low', 'low', 'normal'])} {size} -t {chance.randint(1, 5)}")
        )
        sim.wait(chance.randrange(90))
        if chance.random() < 0.1:
            sim.restart()
        running = [job for job in sim.cluster.jobs.values() if job.state == RUNNING and job.request.qos == "high"]
        assert sum(len(share.gpus) for job in running for share in job.allocation) <= 3
    sim.wait(24 * 3600)
    assert set(sim.states(*jobs)) == {"TIMEOUT"}
    assert any(attempts(sim, jobs))
    assert not any(any(tally.held) or tally.submitted for tally in sim.cluster.books.of_places.values())
