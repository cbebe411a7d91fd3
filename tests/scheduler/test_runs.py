"""Runs in the core: what may be submitted, and the fate of a sweep's trials."""

import pytest

from stoker.errors import StokerError
from stoker.runs import RUN_FIELDS
from stoker_protos.controller_pb2 import JobControl, NodeUpdate
from stoker_protos.job_pb2 import Flag, Inheritance, Job, JobRequest, Sweep
from stoker_scheduler.core import listing
from tests.scheduler.simulation import ADA, ADMIN, BOB

SWEEP = JobRequest(sweep=Sweep(metric="loss"))


@pytest.fixture
def family(sim):
    """A sweep, a trial that runs and one that waits."""
    sweep = sim.submit("-w n2", overrides=SWEEP)
    return sweep, sim.submit(f"--trial={sweep}:0 -w n1"), sim.submit(f"--trial={sweep}:1 --hold")


def test_flags_follow_the_scripts_arguments_and_later_ones_win(sim):
    overrides = JobRequest(flags=[Flag(name="lr", value="a b"), Flag(name="seed", value="")])
    sim.submit("--flag lr=1 --flag units=2", overrides=overrides, inheritance=Inheritance(arguments=[b"data"]))
    ((_, order),) = sim.sent("start_job")
    assert order.inheritance.arguments == [b"data", b"--lr=a b", b"--units=2", b"--seed="]


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"flags": [Flag(name="a b")]}, "not a flag's name"),
        ({"flags": [Flag(name="a", value="\0")]}, "not text"),
        ({"flags": [Flag(name="a", value="x" * 4097)]}, "limit of 4096 bytes"),
        ({"flags": [Flag(name="a"), Flag(name="a")]}, "a name of its own"),
        ({"flags": [Flag(name=f"f{number}") for number in range(257)]}, "at most 256 flags"),
        ({"experiment": "../up"}, "not a name"),
        ({"snapshot": "../up"}, "not a snapshot's id"),
        ({"setup": [b"x" * 70_000]}, "at most 64 KiB"),
        ({"sweep": Sweep(), "array": "1-2"}, "a sweep is one job"),
    ],
)
def test_a_bad_run_is_refused(sim, fields, complaint):
    with pytest.raises(StokerError, match=complaint):
        sim.submit(overrides=JobRequest(**fields))


def test_a_snapshot_that_nobody_has_taken_is_not_passed_over(sim):
    with pytest.raises(StokerError, match="--snapshot needs a folder"):
        sim.submit("--snapshot")
    assert sim.job(sim.submit("--snapshot", overrides=JobRequest(snapshot="a" * 64))).request.snapshot == "a" * 64


def test_only_a_batch_job_is_a_run(sim):
    with pytest.raises(StokerError, match="only sbatch makes runs"):
        sim.submit(kind=Job.ALLOCATION, overrides=JobRequest(experiment="e"))


def test_a_job_cannot_be_made_a_run_later(sim):
    with pytest.raises(StokerError, match="cannot be changed"):
        sim.update(sim.submit("--hold"), "--flag a=1")


def test_others_listings_have_nothing_of_a_run(sim, family):
    job = sim.job(sim.submit(f"--flag a=1 --experiment=e --setup=x --snapshot={'a' * 64} --trial={family[0]}:2"))

    def shown(caller):
        return {field.name for field, _ in listing.page_for(caller, [job]).jobs[0].request.ListFields()} & {*RUN_FIELDS}

    assert shown(ADA) == shown(ADMIN) == {"flags", "experiment", "setup", "snapshot", "trial"}
    assert shown(BOB) == set()


@pytest.mark.parametrize("end", [lambda sim, job: sim.cancel(job), lambda sim, job: sim.end_step(job, code=137)])
def test_trials_end_with_their_sweep(sim, family, end):
    sweep, *trials = family
    bystander = sim.submit("-w n1")
    end(sim, sweep)
    assert [(sim.state(job), sim.job(job).reason) for job in trials] == [("CANCELLED", "SweepEnded")] * 2
    assert sim.state(bystander) == "RUNNING"
    with pytest.raises(StokerError, match="has ended, and takes no more trials"):
        sim.submit(f"--trial={sweep}:2")


def test_trials_do_not_wait_for_their_sweeps_node_to_clean_up(sim, family):
    sim.nodes_answer = False
    sim.cancel(family[0])
    assert sim.states(*family) == ["COMPLETING", "COMPLETING", "CANCELLED"]


def test_trials_outlast_a_restart_a_requeue_and_the_loss_of_their_sweeps_node(sim, family):
    sweep, *trials = family
    sim.restart()
    sim.control(sweep, requeue=JobControl.Requeue())
    sim.set_node("n2", NodeUpdate.DOWN)
    assert sim.job(sweep).attempt == 2
    assert sim.states(*trials) == ["RUNNING", "JobHeldUser"]
    sim.cancel(sweep)
    assert sim.states(*trials) == ["CANCELLED", "CANCELLED"]


def test_a_trial_that_is_about_to_be_requeued_ends_with_its_sweep_too(sim, family):
    sweep, trial, _ = family
    sim.nodes_answer = False
    for job in (trial, sweep):
        sim.control(job, requeue=JobControl.Requeue())
    sim.cancel(sweep)
    sim.nodes_answer = True
    sim.settle()
    assert (sim.state(trial), sim.job(trial).attempt) == ("CANCELLED", 0)


def test_a_trial_needs_a_sweep_of_its_owners(sim, family):
    for caller, job in ((BOB, family[0]), (ADA, family[1]), (ADA, 999)):
        with pytest.raises(StokerError, match="is not a sweep of yours"):
            sim.submit(f"--trial={job}:0", caller)


def test_a_trial_that_is_stopped_early_says_so(sim, family):
    sim.control(family[1], cancel=JobControl.Cancel(stopped_early=True))
    assert (sim.state(family[1]), sim.job(family[1]).reason) == ("CANCELLED", "StoppedEarly")
