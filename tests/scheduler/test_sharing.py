import pytest

from stoker.config.model import NodeConfig, PartitionConfig, PricesConfig, SharingConfig
from stoker.errors import StokerError
from stoker_protos.cluster_pb2 import GpuDevice, Inventory
from stoker_protos.controller_pb2 import JobControl
from stoker_protos.job_pb2 import Gpu, Job, JobRequest, Share, Usage, User
from stoker_protos.sharing_pb2 import Association, Qos, UsageQuery
from stoker_scheduler.core.sharing import usage
from stoker_scheduler.core.sharing.standings import standings
from tests.scheduler.accounts import account, change, open_qos
from tests.scheduler.simulation import ADA, ADMIN, BOB, Simulation

EVERYTHING = "-N2 --gres=gpu:2"
DAY = 24 * 3600


def gpu_minutes(sim, name):
    sim.settle()
    places = {(each.association.account, each.association.user): each for each in standings(sim.cluster)}
    return places[name, ""].used_minutes["gres/gpu"]


def test_without_accounts_names_are_only_recorded_and_jobs_go_in_order(sim):
    first = sim.submit(f"{EVERYTHING} -A theirs -q long")
    sim.wait(3600)
    second, third = sim.submit(EVERYTHING), sim.submit(EVERYTHING, BOB)
    sim.end_step(first)
    assert sim.states(second, third) == ["RUNNING", "Resources"]
    assert (sim.job(first).request.account, sim.job(second).request.account) == ("theirs", "")


def test_backlogged_accounts_get_their_shares(sim):
    change(sim, *account("big", "ada", shares=3), *account("small", "bob"))
    sim.submit("--gres=gpu:1 -t 10 --array=1-500"), sim.submit("--gres=gpu:1 -t 10 --array=1-500", BOB)
    sim.wait(3 * 3600)
    assert gpu_minutes(sim, "big") / gpu_minutes(sim, "small") == pytest.approx(3, rel=0.05)


def test_a_start_counts_at_once_against_its_account(sim):
    gate = sim.submit(EVERYTHING, ADMIN)
    change(sim, *account("a", "ada"), *account("b", "bob"))
    jobs = [sim.submit("--gres=gpu:1", caller) for caller in (ADA,) * 4 + (BOB,) * 4]
    sim.cancel(gate, ADMIN)
    assert [state == "RUNNING" for state in sim.states(*jobs)] == [True, True, False, False] * 2


def test_all_below_an_account_that_has_had_more_go_last(sim):
    change(sim, *account("busy", "ada", "bob"), *account("calm", "cy"))
    sim.submit(EVERYTHING)
    sim.wait(60)
    sim.settle()
    assert sim.cluster.priorities.fair_shares() == {
        ("calm", "cy"): 1,
        ("root", "root"): 1,
        ("busy", "bob"): 0.5,
        ("busy", "ada"): 0.25,
    }


def test_usage_counts_running_jobs_fades_and_outlasts_a_restart(sim):
    change(sim, *account("lab", "ada"))
    job = sim.submit("--gres=gpu:2")
    sim.wait(600)
    assert gpu_minutes(sim, "lab") == pytest.approx(20, rel=1e-3)
    sim.restart()
    assert gpu_minutes(sim, "lab") == pytest.approx(20, rel=1e-3)
    sim.end_step(job)
    sim.wait(7 * DAY)
    sim.restart()
    assert gpu_minutes(sim, "lab") == pytest.approx(10, rel=1e-3)
    change(sim, reset_usage=[Association(account="lab")])
    sim.restart()
    assert gpu_minutes(sim, "lab") == 0


def test_an_attempt_that_is_marked_uncharged_costs_nothing(sim):
    change(sim, *account("lab", "ada"))
    job = sim.submit("--gres=gpu:2")
    sim.wait(600)
    sim.job(job).uncharged = True
    sim.cancel(job)
    assert gpu_minutes(sim, "lab") == pytest.approx(0, abs=1e-9)


def test_age_overtakes_nice_and_saves_no_job():
    sim = Simulation(sharing=SharingConfig(multifactor=True, max_age_seconds=1000))
    gate, old = sim.submit(EVERYTHING), sim.submit(f"{EVERYTHING} --nice=100")
    sim.wait(200)
    new = sim.submit(EVERYTHING)
    priorities = sim.cluster.priorities
    assert priorities.of(sim.job(old)) - priorities.of(sim.job(new)) == 100
    assert not sim.cluster.outcome.changes
    sim.end_step(gate)
    assert sim.states(old, new) == ["RUNNING", "Resources"]


def test_qos_and_a_fixed_priority_come_before_arrival(sim):
    open_qos(sim, Qos(name="high", priority=5))
    gate, plain, high, fixed = (sim.submit(f"{EVERYTHING} {more}") for more in ("", "", "-q high", ""))
    sim.control(fixed, ADMIN, update=JobControl.Update(priority=50_000))
    for job in (gate, fixed, high, plain):
        assert sim.state(job) == "RUNNING"
        sim.end_step(job)


def test_an_owner_cannot_pin_a_priority():
    sim = Simulation(sharing=SharingConfig(multifactor=True))
    job = sim.submit("--begin=2099-01-01")
    sim.control(job, update=JobControl.Update(priority=9000))
    assert (sim.cluster.priorities.of(sim.job(job)), sim.job(job).request.nice) == (9000, 1000)


def test_a_limit_on_a_parent_counts_all_below_it_and_holds_up_no_one_else(sim):
    limits = {"GrpTRES:gres/gpu": 2}
    change(sim, *account("lab", limits=limits), *account("a", "ada", parent="lab"), *account("b", "bob", parent="lab"))
    first, second, other = (sim.submit("--gres=gpu:2", caller) for caller in (ADA, BOB, ADMIN))
    assert sim.states(first, second, other) == ["RUNNING", "AssocGrpGRES", "RUNNING"]
    assert "account lab has GrpTRES=gres/gpu=2" in sim.job(second).explanation
    assert sim.state(sim.submit("", BOB)) == "RUNNING"
    sim.restart()
    assert sim.state(second) == "AssocGrpGRES"
    sim.end_step(first)
    assert sim.state(second) == "RUNNING"


def test_a_limit_of_the_qos_replaces_the_users(sim):
    qos = Qos(name="wide", limits={"MaxJobsPerUser": 2})
    lab = Association(account="lab", parent="root", limits={"MaxJobs": 1}, qos=["wide"])
    change(sim, lab, Association(account="lab", user="ada"), qos=[qos])
    assert sim.states(*(sim.submit() for _ in range(3))) == ["RUNNING", "RUNNING", "QOSMaxJobsPerUserLimit"]


def test_a_budget_of_gpu_minutes_counts_time_limits_and_returns_as_usage_fades(sim):
    change(sim, *account("lab", "ada", limits={"GrpTRESMins:gres/gpu": 100}))
    first, second = sim.submit("--gres=gpu:2 -t 40"), sim.submit("--gres=gpu:1 -t 21")
    sim.wait(40 * 60)
    assert sim.states(first, second) == ["TIMEOUT", "AssocGrpGRESMinutes"]
    sim.wait(4 * 3600)
    assert sim.job(second).started_at


def test_a_job_without_a_time_limit_gets_what_its_limits_leave(sim):
    change(sim, *account("a", "ada", limits={"GrpTRESMins:gres/gpu": 100}), *account("b", "bob", limits={"MaxWall": 7}))
    assert [sim.job(sim.submit("--gres=gpu:2", caller)).time_limit_minutes for caller in (ADA, BOB)] == [50, 7]


def test_a_range_of_nodes_shrinks_to_a_limit(sim):
    change(sim, *account("lab", "ada", limits={"MaxTRES:node": 1}))
    assert len(sim.layout(sim.submit("-N1-2"))) == 1


def test_each_task_counts_as_submitted_until_it_is_over(sim):
    change(sim, *account("lab", "ada", limits={"MaxSubmitJobs": 6}))
    array = sim.submit("--gres=gpu:2 --array=1-6")
    sim.update(f"{array}_6", "-t 5")
    with pytest.raises(StokerError, match="AssocMaxSubmitJobLimit"):
        sim.submit()
    sim.cancel(f"{array}_[1,5]")
    sim.submit("--array=1-2")
    sim.restart()
    with pytest.raises(StokerError, match="this would make 7"):
        sim.submit()


def test_only_members_use_an_account_and_others_may_be_shut_out(sim):
    change(sim, *account("lab", "ada"))
    assert [sim.job(sim.submit("", caller)).request.account for caller in (ADA, BOB)] == ["lab", "root"]
    for options, caller in (("-A lab", BOB), ("-A root", ADA), ("-q gold", ADA)):
        with pytest.raises(StokerError, match="Invalid"):
            sim.submit(options, caller)
    with pytest.raises(StokerError, match="sacctmgr add user ada"):
        Simulation(sharing=SharingConfig(require_association=True)).submit()


@pytest.mark.parametrize(
    ("associations", "more", "complaint"),
    [
        (account("lab", parent="team"), {}, "cycle: lab under team under lab"),
        (account("lab", parent="lab"), {}, "cycle"),
        (account("root", parent="lab"), {}, "cycle"),
        (account("new", parent="missing"), {}, "doesn't exist"),
        (account("new", qos=["gold"]), {}, "bad qos 'gold'"),
        (account("new", limits={"MaxGold": 1}), {}, "no limit 'MaxGold'"),
        (account("a|b"), {}, "no name"),
        (account("new", description="\x1b[2J"), {}, "one line"),
        (account("new", default_qos="x"), {"qos": [Qos(name="x")]}, "may not use its default"),
        ([], {"qos": [Qos(name="x", preempts=["y"]), Qos(name="y", preempts=["x"])]}, "loop"),
        ([], {"qos": [Qos(name="x", usage_factor=float("nan"))]}, "usage factor"),
        ([], {"remove_qos": ["normal"]}, "cannot be deleted"),
        ([], {"remove": [Association(account="team", user="ada")]}, "ada has jobs"),
    ],
)
def test_a_bad_change_is_refused_whole(sim, associations, more, complaint):
    change(sim, *account("lab"), *account("team", "ada", parent="lab"))
    sim.submit()
    before = sim.store.load().accounts
    with pytest.raises(StokerError, match=complaint):
        change(sim, *account("harmless"), *associations, **more)
    assert sim.cluster.books.tree.record == sim.store.load().accounts == before


def test_a_change_to_an_older_revision_is_not_made(sim):
    assert change(sim, *account("a"), revision=0)
    assert not change(sim, *account("b"), revision=0)
    assert ("b", "") not in sim.cluster.books.tree.associations


def test_usage_is_divided_among_periods_and_priced_by_type(sim):
    change(sim, *account("lab"), *account("team", parent="lab"))
    share = Share(cpus=[0, 1], gpus=[Gpu(uuid="a", type="a100"), Gpu(uuid="b", type="t4")])
    job = Job(user=User(name="ada"), request=JobRequest(account="team"), allocation=[share], started_at=3600)
    job.MergeFrom(Job(ended_at=4 * 3600, usage=Usage(gpu_busy_seconds=3 * 3600)))
    lost, foreign = Job(uncharged=True), Job()
    lost.MergeFrom(job), foreign.MergeFrom(job)
    foreign.request.account = "other"
    query = UsageQuery(since=2 * 3600, breaks=[3.5 * 3600], until=DAY, accounts=["lab"])
    prices = PricesConfig(gpu_hour=1, cpu_hour=0.5, gpu_types=(("a100", 4),))
    rows = usage.add_up([job, lost, foreign], query, sim.cluster.books.tree, prices, DAY)
    assert [(row.period, row.first_jobs, row.gpu_seconds, row.busy_gpu_seconds, row.cost) for row in rows] == [
        (0, 1, 3 * 3600, 1.5 * 3600, 9),
        (1, 0, 3600, 1800, 3),
    ]


@pytest.mark.parametrize(
    ("limits", "gres", "running"),
    [
        ({"GrpTRES:gres/gpu": 1}, "gpu:1g.10gb:1", 7),
        ({"GrpTRES:gres/gpu": 1}, "shard:a100:3", 1),
        ({"GrpTRESMins:gres/gpu": 45}, "shard:a100:1", 3),
        ({"GrpTRESMins:gres/gpu": 45}, "gpu:1g.10gb:1", 5),
    ],
)
def test_a_slice_or_shard_counts_against_a_limit_as_what_it_is_charged(limits, gres, running):
    sim = Simulation(nodes=(), partitions=(PartitionConfig("main", default=True),))
    sim.cluster.declared["n1"] = NodeConfig("n1", shards_per_gpu=4)
    gpus = [Gpu(index=n, uuid=f"GPU-{n}", type="a100") for n in range(2)]
    gpus += [Gpu(index=n, uuid=f"MIG-{n}", type="1g.10gb", part_of_parent=1 / 7) for n in range(2, 16)]
    sim.connect("n1", Inventory(cpus=16, memory_mb=8000, gpus=[GpuDevice(gpu=gpu) for gpu in gpus]))
    change(sim, *account("lab", "ada", limits=limits))
    jobs = [sim.submit(f"--gres={gres} -t60") for _ in range(9)]
    assert sim.states(*jobs).count("RUNNING") == running
