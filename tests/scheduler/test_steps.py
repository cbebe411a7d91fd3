from dataclasses import replace

import pytest

from stoker.errors import StokerError
from stoker_protos.controller_pb2 import Submission
from stoker_protos.job_pb2 import TIMEOUT, Job, StepSpec
from stoker_scheduler.core.events import JobSubmitted, StepBlocked
from tests.scheduler.simulation import ADA, request_of


def ranks(placed):
    return {share.node: list(share.ranks) for share in placed.step.layout}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("", {"n1": [0], "n2": [1]}),
        ("-n1", {"n1": [0]}),
        ("-n4", {"n1": [0, 1], "n2": [2, 3]}),
        ("-n5 -m cyclic", {"n1": [0, 2, 4], "n2": [1, 3]}),
        ("-n8 -m plane=3", {"n1": [0, 1, 2, 6], "n2": [3, 4, 5, 7]}),
        ("-n2 -w n2", {"n2": [0, 1]}),
        ("-N2 -n2 -x n1", {"n2": [0, 1]}),
        ("-N1 -n6 --overcommit", {"n1": [0, 1, 2, 3, 4, 5]}),
    ],
)
def test_ranks_are_dealt_over_the_jobs_nodes(sim, options, expected):
    assert ranks(sim.step(sim.submit("-n8"), options)) == expected


def srun(sim, options):
    fields = {"request_id": options.encode(), "default_name": b"job", "submit_directory": b"/work"}
    submission = Submission(kind=Job.SINGLE_STEP, overrides=request_of(options), first_step=StepSpec(), **fields)
    return sim.apply(JobSubmitted(ADA, submission))


def test_sruns_step_starts_in_the_same_commit_as_its_job_and_only_once(sim):
    sim.nodes_answer = False
    accepted = srun(sim, "-n2")
    assert ranks(accepted.first_step) == {"n1": [0, 1]}
    assert sim.step(accepted.job.id, "-n2", request_id=b"-n2").step == accepted.first_step.step
    assert [order.WhichOneof("order") for _, order in sim.orders] == ["start_job", "start_step"]


@pytest.mark.parametrize("options", ["--hold", "-N2"])
def test_it_is_left_to_srun_if_the_job_or_its_nodes_are_not_ready(sim, options):
    assert srun(sim, options).first_step is None
    assert not any(order.HasField("start_step") for _, order in sim.orders)


def test_a_step_as_large_as_its_job_lies_as_the_job_does(sim):
    assert ranks(sim.step(sim.submit("-N2 -n4 --exclusive"), "-N2 -n4")) == {"n1": [0, 1, 2], "n2": [3]}


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ("-n3", "More processors requested than permitted"),
        ("-N2", "its job has 1"),
        ("-w n2", "n2 is not in the job"),
        ("--mem=1G", "Memory specification can not be satisfied"),
        ("--gres=gpu:2", "the job has 1 such GPU"),
    ],
)
def test_a_step_larger_than_its_job_is_refused(sim, options, says):
    with pytest.raises(StokerError, match=says):
        sim.step(sim.submit("-w n1 -n2 --gres=gpu:1"), options)


def test_a_step_waits_for_the_one_that_holds_its_cpus_and_names_it(sim):
    job = sim.submit("-n2")
    first, second = (sim.step(job, "-n1", exact=True).step for _ in range(2))
    assert [first.layout[0].cpus, second.layout[0].cpus] == [[0], [1]]
    assert f"steps {job}.0, {job}.1 hold" in sim.step(job, "-n1", exact=True).explanation
    assert ranks(sim.step(job, "-n2", overlap=True)) == {"n1": [0, 1]}
    sim.end_step(job, 0)
    assert sim.step(job, "-n1", exact=True).step.layout[0].cpus == [0]


def test_steps_divide_the_gpus_that_they_name_and_otherwise_take_all(sim):
    job = sim.submit("-N1 -n4 --gres=gpu:2")
    assert len(sim.step(job, "-n1", exact=True).step.layout[0].gpus) == 2
    assert isinstance(sim.step(job, "-n1 --gres=gpu:1", exact=True), StepBlocked)
    sim.end_step(job, 0)
    steps = [sim.step(job, "-n1 --gres=gpu:1", exact=True).step for _ in range(2)]
    assert [step.layout[0].gpus[0].index for step in steps] == [0, 1]


def test_a_repeated_request_finds_its_step_even_after_the_job_has_ended(sim):
    job = sim.submit()
    sim.step(job, request_id=b"once")
    sim.end_step(job, 0, code=3)
    sim.end_step(job)
    assert sim.step(job, request_id=b"once").step.exit.code == 3
    assert (sim.job(job).next_step_id, sim.job(job).derived_exit.code) == (1, 3)


def test_a_step_has_a_time_limit_of_its_own(sim):
    job = sim.submit()
    step = sim.step(job, "-t 1").step
    sim.wait(60)
    assert (step.state, sim.state(job)) == (TIMEOUT, "RUNNING")
    assert [order.notice for _, order in sim.sent("stop_step")] == ["DUE TO TIME LIMIT"]


def test_a_lone_sruns_job_ends_with_its_step_or_if_none_comes(sim):
    used, forsaken = (sim.submit(kind=Job.SINGLE_STEP, overrides=request_of("-n2")) for _ in range(2))
    sim.step(used, "-n2")
    sim.wait(600)
    assert sim.states(used, forsaken) == ["RUNNING", "FAILED"]
    sim.end_step(used, 0)
    assert sim.state(used) == "COMPLETED"


def test_the_script_of_an_abandoned_attempt_starts_no_step_in_the_next(sim):
    job = sim.submit()
    sim.disconnect("n1")
    sim.wait(300)
    with pytest.raises(StokerError, match="requeued from n1"):
        sim.step(job, caller=replace(ADA, node="n1"))
    assert ranks(sim.step(job, caller=replace(ADA, node="n2"))) == {"n2": [0]}


@pytest.mark.parametrize("tasks", ["-N1 -n5000", "--ntasks-per-node=5000", "--gres=gpu:1 --ntasks-per-gpu=3000000"])
def test_overcommit_does_not_lift_the_limit_on_tasks(sim, tasks):
    with pytest.raises(StokerError, match="at most 4096 tasks"):
        sim.submit(f"-O {tasks}")
    with pytest.raises(StokerError, match="at most 4096 tasks"):
        sim.step(sim.submit("--gres=gpu:1"), f"-O {tasks}")
