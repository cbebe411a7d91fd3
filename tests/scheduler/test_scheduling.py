import pytest

from stoker.config.model import JobsConfig, PartitionConfig
from stoker.errors import StokerError
from stoker_protos.controller_pb2 import JobControl, Names, ReservationUpdate, Submission
from stoker_scheduler.core import events
from stoker_scheduler.core.judge import MOST_CLAIMS
from stoker_scheduler.core.rehearsal import foretell
from tests.scheduler.simulation import ADA, BOB, Simulation, request_of


def reserve(sim, **fields):
    fields = {"name": "course", "nodes": Names(names=["n1"]), "users": Names(names=["ada"])} | fields
    return sim.apply(events.ReservationSaved(ReservationUpdate(create=True, duration_minutes=60, **fields)))


def test_jobs_start_in_order_of_nice_and_then_of_arrival(sim):
    gate = sim.submit("-n8")
    meek, first, second = (sim.submit(f"-n8 --nice={nice}") for nice in (100, 0, 0))
    assert sim.states(meek, first, second) == ["Priority", "Resources", "Priority"]
    for ending, starting in [(gate, first), (first, second), (second, meek)]:
        sim.end_step(ending)
        assert sim.state(starting) == "RUNNING"


def test_a_small_job_does_not_starve_a_large_one(sim):
    sim.submit("-w n1 -c3")
    assert sim.states(sim.submit("-n8"), sim.submit()) == ["Resources", "Priority"]


def test_backfill_starts_only_what_ends_in_time(sim):
    sim.submit("-w n1 -c4 -t 20")
    wide, long, short = sim.submit("-n8 -t 10"), sim.submit("-c2 -t 21"), sim.submit("-c2 -t 20")
    assert sim.states(wide, long, short) == ["Resources", "Priority", "RUNNING"]


def test_backfill_uses_what_the_waiting_job_will_not_need(sim):
    sim.submit("-N2 --gres=gpu:2")
    assert sim.states(sim.submit("--gpus=1"), sim.submit("-N2 -c2")) == ["Resources", "RUNNING"]


def test_time_min_lets_a_job_take_the_gap_that_there_is(sim):
    sim.submit("-w n1 -c4 -t 20")
    sim.submit("-n8")
    assert sim.job(sim.submit("-t 60 --time-min=5")).time_limit_minutes == 20


def test_without_backfill_nothing_passes_on_the_same_nodes():
    sim = Simulation(jobs=JobsConfig(backfill=False))
    sim.submit("-w n1 -c3 -t 20")
    sim.submit("-w n1 -c4")
    assert sim.layout(sim.submit("-t 1")) == {"n2": (1, 1, 0)}
    assert sim.state(sim.submit("-t 1 -w n1")) == "Priority"


def test_a_higher_tier_goes_first():
    sim = Simulation(partitions=(PartitionConfig("low", default=True), PartitionConfig("high", priority_tier=2)))
    gate, low, high = sim.submit("-n8"), sim.submit("-n8"), sim.submit("-n8 -p high")
    sim.end_step(gate)
    assert sim.states(low, high) == ["Resources", "RUNNING"]


def test_a_job_takes_whichever_of_its_partitions_has_room(sim):
    sim.submit("-w n1 -c4")
    assert sim.job(sim.submit("-p debug,main -t 5")).partition == "main"


def test_cancelling_the_first_in_line_frees_those_behind(sim):
    sim.submit("-w n1")
    wide, small = sim.submit("-n8"), sim.submit()
    sim.cancel(wide)
    assert sim.state(small) == "RUNNING"


def test_licenses_are_counted(sim):
    first, second = sim.submit("-L solver:2"), sim.submit("-L solver")
    assert sim.state(second) == "Licenses"
    sim.end_step(first)
    assert sim.state(second) == "RUNNING"


def test_begin_and_deadline(sim):
    sim.submit("-w n2 -c4")
    later, doomed = sim.submit("--begin=now+60"), sim.submit("-w n2 -t 5 --deadline=now+6minutes")
    sim.wait(59)
    assert sim.states(later, doomed) == ["BeginTime", "Resources"]
    sim.wait(1)
    assert sim.states(later, doomed) == ["RUNNING", "DEADLINE"]


def test_a_held_job_can_be_mended_and_released(sim):
    job = sim.submit("--hold -c9")
    sim.update(job, "-c2")
    sim.control(job, release=JobControl.Release())
    assert sim.layout(job) == {"n1": (1, 2, 0)}


def test_a_refused_update_changes_nothing(sim):
    job = sim.submit("--begin=now+60 -J before")
    with pytest.raises(StokerError, match="9 CPUs"):
        sim.update(job, "-c9 -J after")
    assert sim.job(job).request.name == b"before"


def test_test_only_foretells_the_start_and_queues_nothing(sim):
    sim.submit("-n8 -t 10")
    sim.submit("-n8 -t 20")
    trial = Submission(script=b"#!/bin/sh\n", overrides=request_of("-n2"), submit_directory=b"/", test_only=True)
    assert sim.apply(events.JobSubmitted(ADA, trial)).job.expected_start == sim.now + 30 * 60
    assert len(sim.cluster.jobs) == 2


def test_a_reservation_admits_its_users_and_keeps_out_what_would_run_into_it(sim):
    reserve(sim, starts_at=sim.now + 600)
    short, long, inside = sim.submit("-w n1 -t 10"), sim.submit("-w n1 -t 11"), sim.submit("--reservation=course")
    assert sim.states(short, long, inside) == [
        "RUNNING",
        "ReqNodeNotAvail, May be reserved for other job",
        "Reservation",
    ]
    with pytest.raises(StokerError, match="Access denied"):
        sim.submit("--reservation=course", BOB)
    sim.wait(600)
    assert sim.state(inside) == "RUNNING"
    sim.wait(3600)
    assert (sim.states(long, inside), sim.cluster.reservations) == (["RUNNING", "TIMEOUT"], {})


def test_a_reservation_does_not_take_busy_nodes_unless_told_to(sim):
    sim.submit("-w n1")
    with pytest.raises(StokerError, match="busy"):
        reserve(sim)
    assert reserve(sim, name="", nodes=Names(), node_count=1).nodes == ["n2"]
    assert reserve(sim, flags=Names(names=["ignore_jobs"])).nodes == ["n1"]


def test_extending_a_reservation_gives_its_jobs_the_time(sim):
    reserve(sim)
    job = sim.submit("--reservation=course -t 600")
    sim.apply(events.ReservationSaved(ReservationUpdate(name="course", duration_minutes=120)))
    sim.wait(119 * 60)
    assert sim.state(job) == "RUNNING"
    sim.wait(60)
    assert sim.state(job) == "TIMEOUT"


def test_a_job_that_a_reservation_keeps_out_leaves_the_other_nodes_in_use(sim):
    reserve(sim, flags=Names(names=["MAINT"]))
    assert sim.states(sim.submit("-n8"), sim.submit()) == ["ReqNodeNotAvail, Reserved for maintenance", "RUNNING"]


def test_a_long_queue_for_other_nodes_does_not_starve_a_large_job(sim):
    for minutes in range(1, MOST_CLAIMS + 3):
        sim.submit(f"-w n1 -c4 -t {minutes}")
    sim.submit("-w n2 -t 10")
    assert sim.states(sim.submit("-w n2 -c4"), sim.submit("-w n2 -t 20")) == ["Resources", "Priority"]


def test_jobs_that_need_one_license_do_not_starve_one_that_needs_two(sim):
    first, greedy, later = (sim.submit(f"-L solver:{count}") for count in (1, 2, 1))
    assert sim.states(greedy, later) == ["Licenses", "Licenses"]
    sim.end_step(first)
    assert sim.states(greedy, later) == ["RUNNING", "Licenses"]


def test_exclusive_to_a_user_shares_a_node_with_that_user_alone(sim):
    own = [sim.submit("--exclusive=user"), sim.submit("--exclusive=user"), sim.submit()]
    assert [sim.layout(job) for job in own] == [{"n1": (1, 1, 0)}] * 3
    stranger = sim.submit("", BOB)
    assert sim.layout(stranger) == {"n2": (1, 1, 0)}
    apart = sim.submit("--exclusive=user -w n2")
    assert sim.states(apart, sim.submit("-w n2", BOB)) == ["Resources", "Priority"]
    sim.end_step(stranger)
    assert sim.state(apart) == "RUNNING"


def test_the_starts_at_the_front_of_the_queue_are_foretold(sim):
    sim.submit("-n8 -t 10")
    first, second = sim.submit("-n8 -t 20"), sim.submit("-n8 -t 20")
    assert {job: plan.start for job, plan in foretell(sim.cluster)[1].items()} == {
        first: sim.now + 600,
        second: sim.now + 1800,
    }


def test_a_job_that_was_requeued_and_held_says_so(sim):
    job = sim.submit()
    sim.control(job, requeue=JobControl.Requeue(hold=True))
    assert sim.state(job) == "job requeued in held state"


@pytest.mark.parametrize("busy", ["n1", "n2"])
def test_tasks_fill_the_first_node_by_name_whichever_is_preferred(sim, busy):
    sim.submit(f"-w {busy}")
    assert [share.tasks for share in sim.job(sim.submit("-N2 -n4")).allocation] == [3, 1]
