"""What `stoker why` says of jobs that wait."""

from datetime import UTC

import pytest

from stoker.config.model import GpuGroup, NodeConfig
from stoker.errors import NotPermitted
from stoker.why import text
from stoker_protos.controller_pb2 import JobControl, NodeUpdate
from stoker_protos.sharing_pb2 import AccountsChange, Association, Qos
from stoker_protos.why_pb2 import Explanation
from stoker_scheduler.core.sharing.changes import AccountsChanged
from tests.scheduler.accounts import account, change, open_qos
from tests.scheduler.simulation import ADA, ADMIN, BOB, Simulation


def commands(answer):
    return [advice.command for advice in answer.advice if advice.starts_now]


def test_the_whole_answer_for_a_job_behind_another(sim):
    sim.submit("-N2 --gres=gpu:1 -t 120", BOB)
    sim.submit("-N2 --gres=gpu:2 -t 60", BOB)
    job = sim.submit("--gres=gpu:1 -t 300")
    assert text.plain(sim.why(job, ADA), UTC).splitlines() == [
        "Job 3 PENDING (job)",
        "  It waits behind 1 job.",
        "  It asks for 1 GPU, 1 CPU and 100 MB of memory on 1 node of main, for 5 h.",
        "",
        "Nodes     n[1-2]  kept for job 2, which is due in 2 h",
        "",
        "Ahead     2  bob  4 GPUs on 2 nodes  submitted earlier; starts at 15:46:40",
        "",
        "Start     Expected at 16:46:40 (in 3 h).",
        "",
        "Next      It would start now with --time=1:55:00:",
        "            scontrol update JobId=3 TimeLimit=1:55:00",
    ]


def test_each_node_has_its_own_cause(sim):
    sim.submit("-w n1 --gres=gpu:1 -t 30", BOB)
    sim.set_node("n2", NodeUpdate.DRAIN, "fan")
    answer = sim.why(sim.submit("--gres=gpu:2"))
    assert answer.headline == "It is first in line, and waits for job 1 (bob) to end."
    assert {group.names: group.cause for group in answer.nodes} == {"n1": "too few GPUs free (1)", "n2": "drained: fan"}
    assert answer.expected_start == sim.now + 1800
    assert [advice.text for advice in answer.advice] == ["It would start now with 1 GPU instead of 2."]


def test_a_job_without_a_time_limit_hides_the_start_of_the_next(sim):
    sim.submit("-N2 --exclusive")
    answer = sim.why(sim.submit())
    assert (answer.expected_start, commands(answer)) == (0, [])
    assert "has no time limit" in answer.evidence[-1]


def test_two_changes_are_offered_together_where_neither_is_enough(sim):
    sim.submit("-N2 --gres=gpu:1 --mem=5000")
    (command,) = commands(sim.why(sim.submit("--gres=gpu:2 --mem=4000 -c2")))
    assert command == "scontrol update JobId=2 Gres=gpu:1 MinMemoryNode=3000M"


def test_a_request_that_its_partition_never_allows_is_cut_to_the_limit(sim):
    answer = sim.why(sim.submit("-p debug -t 60"))
    assert answer.verdict == Explanation.NEVER_STARTS
    assert commands(answer) == ["scontrol update JobId=1 Partition=main", "scontrol update JobId=1 TimeLimit=30:00"]


def with_accounts(sim, **limits):
    accounts = [Association(account=user, parent="root", limits=limits) for user in ("ada", "bob")]
    users = [Association(account=user, user=user) for user in ("ada", "bob")]
    sim.apply(AccountsChanged(AccountsChange(save=accounts + users)))


def test_a_later_job_that_is_ahead_is_so_for_a_stated_cause(sim):
    with_accounts(sim)
    sim.submit("-N2 --gres=gpu:2 -t 120")
    sim.wait(3600)
    job, _ = sim.submit("--gres=gpu:2"), sim.submit("--gres=gpu:2", BOB)
    (rival,) = sim.why(job).ahead
    assert rival.user == "bob"
    assert rival.cause.endswith("mostly by fair share")


def test_priorities_that_have_drifted_since_the_last_pass_are_heeded(sim):
    with_accounts(sim)
    earlier = sim.submit("-N2 --gres=gpu:2", BOB)
    sim.wait(1200)
    sim.end_step(earlier)
    sim.submit("-N2 --gres=gpu:1 -t 120")
    job, _ = sim.submit("-N2 --gres=gpu:2 -t 60"), sim.submit("-N2 --gres=gpu:1 -t 300", BOB)
    assert commands(sim.why(job))
    sim.wait(6000)
    assert not commands(sim.why(job))
    sim.update(job, "--gres=gpu:1")
    assert sim.state(job) != "RUNNING"


def test_a_limit_that_the_job_alone_breaks_is_told_from_one_that_will_ease(sim):
    with_accounts(sim, **{"GrpTRES:gres/gpu": 3, "MaxWall": 101})
    sim.submit("--gres=gpu:2")
    easing, lasting = sim.why(sim.submit("--gres=gpu:2")), sim.why(sim.submit("-t 200"))
    assert (easing.verdict, commands(easing)) == (Explanation.WAITING, ["scontrol update JobId=2 Gres=gpu:1"])
    assert lasting.verdict == Explanation.NEVER_STARTS
    assert commands(lasting) == ["scontrol update JobId=3 TimeLimit=1:41:00"]


def test_another_qos_is_offered_with_its_risk(sim):
    user = Association(account="root", user="ada", qos=["normal", "spare"])
    normal = Qos(name="normal", preempts=["spare"], limits={"MaxJobsPerUser": 1})
    sim.apply(AccountsChanged(AccountsChange(save=[user], save_qos=[normal, Qos(name="spare")])))
    sim.submit()
    (advice,) = sim.why(sim.submit()).advice
    assert advice.text == "It would start now with --qos=spare, in which it can be preempted."
    sim.update(2, "--qos=spare")
    assert sim.state(2) == "RUNNING"


def test_a_job_that_waits_for_shards_is_offered_fewer():
    sim = Simulation(nodes=(NodeConfig("n1", 4, 8000, (GpuGroup("a100", 1),), shards_per_gpu=8),))
    sim.submit("--gres=shard:5")
    assert commands(sim.why(sim.submit("--gres=shard:6"))) == ["scontrol update JobId=2 Gres=shard:3"]


def test_only_a_hold_that_the_owner_can_release_is_offered_to_be(sim):
    own, admins = sim.submit("-H"), sim.submit("-H")
    sim.control(admins, ADMIN, hold=JobControl.Hold())
    assert (commands(sim.why(own)), commands(sim.why(admins))) == ([f"scontrol release {own}"], [])


def test_a_broken_dependency_names_the_job_that_broke_it_however_far_back(sim):
    first = sim.submit()
    second = sim.submit(f"-d afterok:{first}")
    third = sim.submit(f"-d afterany:{second}")
    assert sim.why(second).headline == "It waits for job 1 to succeed; that one is running."
    sim.end_step(first, code=3)
    for job in (second, third):
        answer = sim.why(job)
        assert answer.verdict == Explanation.NEVER_STARTS
        assert answer.headline == "It can never start: job 1 had to succeed, and it exited with status 3."
    assert answer.evidence[0] == "It waits for job 2, whose dependency that was."


def test_of_an_array_it_names_the_task_that_broke_it(sim):
    array = sim.submit("-a 0-2")
    job = sim.submit(f"-d afterok:{array} --kill-on-invalid-dep=yes")
    for task in range(3):
        sim.end_step(f"{array}_{task}", code=task % 2)
    answer = sim.why(job)
    assert answer.verdict == Explanation.BROKEN_DEPENDENCY
    assert answer.headline == "It could never start: job 1_1 had to succeed, and it exited with status 1."


def test_an_array_is_summed_up_and_its_waiting_tasks_explained(sim):
    array = sim.submit("-a 0-9 --gres=gpu:2 -t 10")
    sim.end_step(f"{array}_0")
    answer = sim.why(array)
    assert [(group.tasks, group.summary) for group in answer.tasks] == [
        ("3-9", "waiting (Resources)"),
        ("1-2", "running"),
        ("0", "completed"),
    ]
    assert answer.example.job == sim.why(f"{array}_5").job == "1_[3-9]"


def test_another_users_job_is_not_explained(sim):
    with pytest.raises(NotPermitted):
        sim.why(sim.submit(), BOB)


def test_a_preemptor_is_told_of_its_victims_exemption_and_then_of_their_grace(sim):
    open_qos(sim, Qos(name="spare", exempt_seconds=600, grace_seconds=60), Qos(name="high", preempts=["spare"]))
    sim.submit("-N2 --gres=gpu:2 -q spare -t600", BOB)
    sim.submit("--gpus=1 -t30")
    job = sim.submit("--gpus=1 -q high -t30")
    assert "exempt for only 10 min more" in sim.why(job).evidence[-1]
    sim.wait(600)
    assert sim.why(job).headline == "It has preempted other jobs, and waits for them to leave."


def test_a_start_that_is_too_late_for_the_deadline_is_pointed_out(sim):
    sim.submit("-N2 --gres=gpu:2 -t60")
    late, early = (sim.submit(f"--gpus=1 -t30 --deadline=1970-01-12T{at}") for at in ("15:00", "16:00"))
    assert ["--deadline" in sim.why(job).evidence[-1] for job in (late, early)] == [True, False]


def test_a_job_that_is_held_at_the_head_is_not_said_to_lead_by_its_factors(sim):
    change(sim, *account("a", "ada"), *account("b", "bob"))
    sim.submit("-N2 --gres=gpu:2 -t600"), sim.submit("-N2 --gres=gpu:2 -t60")
    sim.wait(4000)
    sim.submit("-t1")
    assert sim.why(sim.submit("--gpus=1", BOB)).ahead[0].cause == "it has waited long, and keeps its place"


def test_no_time_is_offered_that_the_grace_for_a_checkpoint_would_eat(sim):
    sim.submit("-N2 --gres=gpu:1 -t12"), sim.submit("-N2 --gres=gpu:2 -t60")
    jobs = [sim.submit(f"--gpus=1 -t120 --checkpoint-signal=USR1@{grace}") for grace in (60, 600)]
    assert [len(commands(sim.why(job))) for job in jobs] == [1, 0]
    sim.submit("-t10 --checkpoint-signal=USR1@600")
    assert "signalled as soon as it has begun" in sim.hints[0]


def test_a_limit_names_the_jobs_that_count_against_it(sim):
    change(sim, *account("lab", "ada", "bob", limits={"GrpTRES:gres/gpu": 2}))
    sim.submit("-t5"), sim.submit("--gpus=1 -t5", ADMIN), sim.submit("--gpus=1")
    first = sim.submit("--gpus=1 -t30", BOB)
    told = sim.why(sim.submit("--gpus=1")).evidence[-1]
    assert told == f"Running against that limit: job {first} (bob) and 1 other; the first ends within 30 min."
