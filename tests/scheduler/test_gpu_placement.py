"""Which nodes, GPUs and CPUs a job gets when there is a choice."""

import pytest

from stoker.config.model import GpuGroup, NodeConfig, PartitionConfig, SwitchConfig
from stoker.errors import StokerError
from stoker.jobs import gpus_in
from stoker_protos.cluster_pb2 import GpuDevice, Inventory
from stoker_protos.job_pb2 import Gpu
from tests.scheduler.simulation import Simulation

MAIN = (PartitionConfig("main", default=True),)


def cluster_of(count, gpus=4, shards=0, **changes):
    nodes = (NodeConfig(f"n{n}", 16, 64_000, (GpuGroup("a100", gpus),), shards_per_gpu=shards) for n in range(count))
    return Simulation(nodes=tuple(nodes), partitions=MAIN, **changes)


def wired(devices):
    sim = Simulation(nodes=(), partitions=MAIN)
    sim.connect("n0", Inventory(cpus=16, memory_mb=64_000, gpus=devices))
    return sim


def two_sockets():
    """Eight GPUs: NVLink joins 0 with 2, 1 with 3 and so on, and the first four are on the second socket."""

    def distance(one, other):
        return 0 if one == other else 2 if one ^ other == 2 else 30 if one // 4 == other // 4 else 60

    return wired(
        GpuDevice(
            gpu=Gpu(index=n, uuid=f"GPU-{n}"),
            distances=[distance(n, other) for other in range(8)],
            near_cpus=range(8, 16) if n < 4 else range(8),
        )
        for n in range(8)
    )


def gpus_of(sim, job):
    return [gpu.index for gpu in sim.job(job).allocation[0].gpus]


def test_small_jobs_fill_the_fullest_node_so_that_whole_ones_stay_free():
    sim = cluster_of(3)
    sim.submit("--gres=gpu:3 -w n2")
    sim.submit("--gres=gpu:1 -w n1")
    placed = [next(iter(sim.layout(sim.submit("--gres=gpu:1")))) for _ in range(4)]
    assert placed == ["n2", "n1", "n1", "n1"]
    assert list(sim.layout(sim.submit("--gres=gpu:4"))) == ["n0"]


def test_a_job_without_gpus_goes_where_it_strands_none():
    sim = cluster_of(2)
    sim.submit("--gres=gpu:4 -w n1")
    assert list(sim.layout(sim.submit("-c8"))) == ["n1"]


def test_a_job_that_may_spread_takes_whole_nodes_before_scraps():
    sim = cluster_of(100)
    for n in range(98):
        sim.submit(f"--gres=gpu:3 -w n{n}")
    assert list(sim.layout(sim.submit("--gpus=8"))) == ["n98", "n99"]


def test_gpus_share_nvlink_or_else_a_socket_and_get_the_cpus_near_them():
    sim = two_sockets()
    pair, four = sim.submit("--gres=gpu:2 -c4"), sim.submit("--gres=gpu:4 -c4")
    assert (gpus_of(sim, pair), gpus_of(sim, four)) == ([0, 2], [4, 5, 6, 7])
    assert [list(sim.job(job).allocation[0].cpus) for job in (pair, four)] == [[8, 9, 10, 11], [0, 1, 2, 3]]


def test_single_gpus_break_up_as_few_pairs_as_they_can():
    sim = two_sockets()
    assert [gpus_of(sim, sim.submit("--gres=gpu:1")) for _ in range(4)] == [[0], [2], [1], [3]]


def test_far_cpus_are_better_than_waiting():
    sim = two_sockets()
    assert list(sim.job(sim.submit("--gres=gpu:1 -c10")).allocation[0].cpus) == [0, 1, *range(8, 16)]


@pytest.mark.parametrize(
    ("options", "switches"),
    [("-N2 --gres=gpu:4", {0}), ("-N3 --gres=gpu:4", {1}), ("--gpus=12", {1}), ("-N6 --gres=gpu:4", {2, 3})],
)
def test_a_job_stays_under_the_lowest_and_fullest_switch_that_has_room(options, switches):
    leaves = [SwitchConfig(f"leaf{s}", tuple(f"n{n}" for n in range(s, 16, 4))) for s in range(4)]
    spines = [SwitchConfig(f"spine{s}", leaves[s].nodes + leaves[s + 1].nodes) for s in (0, 2)]
    sim = cluster_of(16, switches=(*spines, *leaves))
    sim.submit("-w n0,n4,n1 --gres=gpu:4")
    assert {int(name[1:]) % 4 for name in sim.layout(sim.submit(options))} == switches


def test_a_job_too_wide_for_any_switch_takes_the_fewest():
    leaves = tuple(SwitchConfig(f"leaf{s}", tuple(f"n{n}" for n in range(s, 12, 3))) for s in range(3))
    sim = cluster_of(12, switches=leaves)
    sim.submit("-w n0 --gres=gpu:4")
    assert {int(name[1:]) % 3 for name in sim.layout(sim.submit("-N8 --gres=gpu:4"))} == {1, 2}


def test_shards_fill_one_gpu_before_they_divide_another():
    sim = cluster_of(2, gpus=2, shards=4)
    jobs = [sim.submit(f"--gres=shard:{count}") for count in (1, 2, 2, 1)]
    assert [(*sim.layout(job), *gpus_of(sim, job)) for job in jobs] == [("n0", 0), ("n0", 0), ("n0", 1), ("n0", 0)]
    assert [gpus_in(sim.job(job).allocation[0]) for job in jobs] == [0.25, 0.5, 0.5, 0.25]


def test_a_gpu_is_whole_or_divided_and_is_whole_again_after_its_last_shard():
    sim = cluster_of(1, gpus=1, shards=4)
    first, second = sim.submit("--gres=shard:1 -t10"), sim.submit("--gres=shard:1 -t10")
    whole, later = sim.submit("--gres=gpu:1 -t10"), sim.submit("--gres=shard:1 -t60")
    sim.restart()
    sim.end_step(first)
    assert sim.states(second, whole, later) == ["RUNNING", "Resources", "Priority"]
    sim.end_step(second)
    assert sim.states(whole, later) == ["RUNNING", "Resources"]


@pytest.mark.parametrize(
    ("options", "says"),
    [("--gres=shard:5", "5 shards of one GPU.*more than 4"), ("--gres=shard:1,gpu:1", "whole GPUs or shards")],
)
def test_impossible_shards_are_refused(options, says):
    with pytest.raises(StokerError, match=says):
        cluster_of(1, shards=4).submit(options)


def test_slices_are_a_type_and_go_last_to_who_names_none():
    slices = [Gpu(index=n, uuid=f"MIG-{n}", type="1g.10gb", parent_uuid="GPU-0", part_of_parent=0.25) for n in (0, 1)]
    sim = wired(GpuDevice(gpu=gpu) for gpu in (*slices, Gpu(index=2, uuid="GPU-1", type="a100")))
    anything, piece = sim.submit("--gres=gpu:1"), sim.submit("--gres=gpu:1g.10gb:1")
    assert (gpus_of(sim, anything), gpus_of(sim, piece)) == ([2], [0])
    assert gpus_in(sim.job(piece).allocation[0]) == 0.25
