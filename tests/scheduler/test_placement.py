import pytest
from hypothesis import given
from hypothesis import strategies as st

from stoker.config.model import Config, GpuGroup, JobsConfig, NodeConfig, PartitionConfig
from stoker.errors import StokerError
from stoker_protos.cluster_pb2 import GpuDevice, Inventory
from stoker_protos.job_pb2 import Gpu, GpuCount, JobRequest
from stoker_scheduler.core.demand import demand_of
from stoker_scheduler.core.placement import fit
from stoker_scheduler.core.pool import Room
from tests.scheduler.simulation import Simulation


def with_gpus(*types, fault=""):
    gpus = [GpuDevice(gpu=Gpu(index=index, uuid=f"GPU-{index}", type=kind)) for index, kind in enumerate(types)]
    return Inventory(hostname="host", cpus=4, memory_mb=8000, gpus=gpus, gpu_fault=fault)


@pytest.mark.parametrize(
    ("options", "layout"),
    [
        ("", {"n1": (1, 1, 0)}),
        ("-N2 -n4", {"n1": (3, 3, 0), "n2": (1, 1, 0)}),
        ("-n6", {"n1": (4, 4, 0), "n2": (2, 2, 0)}),
        ("-n4 --spread-job", {"n1": (2, 2, 0), "n2": (2, 2, 0)}),
        ("-n2 -c3", {"n1": (1, 3, 0), "n2": (1, 3, 0)}),
        ("-N1-2", {"n1": (1, 1, 0), "n2": (1, 1, 0)}),
        ("-n3 --ntasks-per-node=2", {"n1": (2, 2, 0), "n2": (1, 1, 0)}),
        ("--exclusive -w n2", {"n2": (1, 4, 0)}),
        ("-N1 -w n[1-2] -x n1", {"n2": (1, 1, 0)}),
        ("-N1 -n9 --overcommit", {"n1": (9, 1, 0)}),
        ("--gpus=3", {"n1": (1, 1, 2), "n2": (1, 1, 1)}),
        ("--gpus=2 --cpus-per-gpu=2", {"n1": (1, 4, 2)}),
        ("-n3 --gpus-per-task=1", {"n1": (2, 2, 2), "n2": (1, 1, 1)}),
        ("--gpus=2 --ntasks-per-gpu=2", {"n1": (4, 4, 2)}),
        ("--gpus=4 --gpus-per-node=2", {"n1": (1, 1, 2), "n2": (1, 1, 2)}),
    ],
)
def test_a_request_becomes_tasks_cpus_and_gpus_on_nodes(sim, options, layout):
    assert sim.layout(sim.submit(options)) == layout


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ("-c5", "5 CPUs on one node, and the most in partition main is 4"),
        ("-N1 -n5", "5 CPUs on one node"),
        ("--mem=1T", "1T of memory on one node, and the most in partition main is 8000M"),
        ("--gres=gpu:3", "3 GPUs on one node, and the most in partition main is 2"),
        ("--gpus=5", "5 GPUs, and there are 4"),
        ("--gres=gpu:h100:1", r"1 h100 GPU on one node.*types there: a100"),
        ("-p debug -w n2", "names n2, which it may not use in partition debug"),
        ("-p dbug", "Invalid partition name specified.*did you mean debug"),
        ("-w n9", r"Invalid node name specified.*n\[1-2\]"),
        ("-L solver:3", "Invalid license specification"),
        ("--nice=-5", "only an operator or an admin"),
    ],
)
def test_what_can_never_run_is_refused_with_the_most_that_exists(sim, options, says):
    with pytest.raises(StokerError, match=says):
        sim.submit(options)
    assert not sim.cluster.jobs


@pytest.mark.parametrize(
    ("options", "reason"),
    [("-N3", "PartitionNodeLimit"), ("-n9", "PartitionConfig"), ("-p debug -t 31", "PartitionTimeLimit")],
)
def test_what_a_partition_is_too_small_for_waits_and_blocks_nobody(sim, options, reason):
    assert sim.states(sim.submit(options), sim.submit("-n8")) == [reason, "RUNNING"]


def test_memory_is_in_proportion_to_cpus_unless_a_default_is_set():
    sim = Simulation(jobs=JobsConfig())
    assert sim.job(sim.submit("-c3")).allocation[0].memory_mb == 6000


def test_a_partition_can_give_gpus_by_default():
    sim = Simulation(partitions=(PartitionConfig("gpu", default=True, default_gpus_per_node=1),))
    assert [sim.layout(sim.submit(options))["n1"][2] for options in ("", "--gres=gpu:0")] == [1, 0]


def test_gpus_are_given_by_type():
    sim = Simulation(Config(personal=False))
    sim.connect("box", with_gpus("a100", "h100"))
    assert [gpu.uuid for gpu in sim.job(sim.submit("--gres=gpu:H100:1")).allocation[0].gpus] == ["GPU-1"]
    assert sim.states(sim.submit("--gpus=h100:1"), sim.submit("--gpus=a100:1")) == ["Resources", "RUNNING"]


def test_a_personal_cluster_takes_foreign_names_as_its_own_and_refuses_what_cannot_come():
    sim = Simulation(Config())
    sim.connect("laptop", with_gpus("rtx_4090"))
    job = sim.submit("-p gpu_long -A lab --gres=gpu:a100:1")
    assert (sim.state(job), sim.job(job).partition, len(sim.hints)) == ("RUNNING", "main", 3)
    with pytest.raises(StokerError, match="needs 2 nodes"):
        sim.submit("-N2")


def test_gpus_behind_a_broken_driver_are_waited_for_and_cpus_still_serve():
    sim = Simulation(Config(personal=False))
    sim.connect("box", with_gpus("a100"))
    sim.connect("box", with_gpus(fault="driver mismatch"))
    job = sim.submit("--gpus=1")
    assert sim.states(job, sim.submit()) == ["ReqNodeNotAvail, UnavailableNodes:box", "RUNNING"]
    assert sim.cluster.nodes["box"].record.reason == "driver mismatch"
    sim.connect("box", with_gpus("a100"))
    assert sim.state(job) == "RUNNING"


def test_agents_that_share_a_machine_do_not_share_its_gpus():
    sim = Simulation()
    for node in ("n1", "n2"):
        sim.connect(node, with_gpus("a100", "a100", "a100"))
    offered = [(gpu.index, gpu.uuid) for node in sim.cluster.nodes.values() for gpu in node.record.gpus]
    assert offered == [(0, "GPU-0"), (1, "GPU-1"), (2, "GPU-2"), (3, "")]


def test_a_node_with_less_than_declared_is_drained_until_it_has_it():
    sim = Simulation(placeholders=False, nodes=(NodeConfig("n1", gpus=(GpuGroup("a100", 2),)),))
    record = sim.cluster.nodes["n1"].record
    assert (record.drain, record.reason) == (True, "Has 0 GPUs of the 2 declared")
    sim.connect("n1", with_gpus("a100", "a100"))
    assert (record.drain, record.reason) == (False, "")


small = st.integers(0, 5)


@given(
    st.lists(st.tuples(st.integers(0, 8), small), min_size=1, max_size=5),
    st.fixed_dictionaries(dict.fromkeys(["min_nodes", "tasks", "tasks_per_node", "cpus_per_task"], small)),
    st.sampled_from(["gpus", "gpus_per_node", "gpus_per_task"]),
    small,
)
def test_a_plan_gives_what_was_asked_within_what_is_free(free, counts, gpu_form, gpus):
    rooms = {f"n{i}": Room(f"n{i}", cpus, 1000, gpus, 8, 1000) for i, (cpus, gpus) in enumerate(free)}
    try:
        demand = demand_of(JobRequest(**counts, **{gpu_form: GpuCount(count=gpus)}), 0)
    except StokerError:
        return
    plan = fit(demand, rooms.values()) or []
    for portion in plan:
        room = rooms[portion.node]
        assert portion.tasks * demand.cpus_per_task <= portion.cpus <= room.cpus
        assert demand.least_gpus(portion.tasks) <= portion.gpus <= room.gpus
        assert 1 <= portion.tasks <= (demand.tasks_per_node or portion.tasks)
    if plan:
        assert demand.min_nodes <= len(plan) <= demand.max_nodes
        assert demand.tasks in (0, sum(portion.tasks for portion in plan))
        assert demand.gpus in (0, sum(portion.gpus for portion in plan))
