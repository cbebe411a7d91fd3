"""Backfill never delays the job at the head of the queue, and the index of free room misses nothing."""

import random

import pytest

from stoker.config.model import GpuGroup, NodeConfig, PartitionConfig
from stoker.errors import StokerError
from stoker_protos.job_pb2 import PENDING, RUNNING
from stoker_scheduler.core.forecast import Forecast
from stoker_scheduler.core.placement import fit
from stoker_scheduler.core.prospects import prospects_of
from stoker_scheduler.core.shape import shape_of
from tests.scheduler.simulation import ADA, BOB, Simulation

GPUS = [(GpuGroup("a100", 4),), (GpuGroup("t4", 2), GpuGroup("a100", 2)), ()]
SMALL = ["-c{n}", "-n{n}", "--gres=gpu:{g}", "--gres=gpu:t4:1", "--gres=gpu:a100:{g}", "--gres=shard:{g}", "--mem={n}G"]
WIDE = ["-N{g} --gres=gpu:a100:2", "-N{g} --exclusive", "--gpus={n}", "-N2 -n{n} -c2", "-N2 -x n0 -c{n}", "-w n1 -c8"]


def random_cluster(rng):
    kinds = [GPUS[0], GPUS[1], *(rng.choice(GPUS) for _ in range(rng.randint(0, 7)))]
    nodes = (
        NodeConfig(f"n{n}", 8, rng.choice([16_000, 32_000]), gpus, shards_per_gpu=4) for n, gpus in enumerate(kinds)
    )
    return Simulation(nodes=tuple(nodes), partitions=(PartitionConfig("main", default=True),))


def submit(sim, rng, forms):
    while True:
        options = rng.choice(forms).format(n=rng.randint(2, 8), g=rng.randint(1, 2))
        try:
            return sim.submit(f"{options} -t{rng.randint(1, 90)}", rng.choice([ADA, BOB]))
        except StokerError:
            continue


def start_of_head(seed, later_jobs):
    """Every job runs to its limit, so any delay would be backfill's doing."""
    rng = random.Random(seed)
    sim = random_cluster(rng)
    while sim.job(head := submit(sim, rng, SMALL + WIDE)).state != PENDING:
        sim.wait(rng.randint(0, 20))
    later = [submit(sim, rng, SMALL) for _ in range(later_jobs)]
    while sim.job(head).state == PENDING:
        sim.wait(600)
    started_at = sim.job(head).started_at
    return started_at, sum(0 < sim.job(job).started_at < started_at for job in later)


def test_the_head_starts_at_the_same_moment_whatever_is_queued_behind_it():
    overtakers = 0
    for seed in range(40):
        (alone, _), (followed, overtaken_by) = start_of_head(seed, 0), start_of_head(seed, 15)
        assert followed == alone, f"seed {seed}"
        overtakers += overtaken_by
    assert overtakers > 40


@pytest.mark.parametrize("seed", range(10))
def test_the_index_finds_room_exactly_when_a_look_at_every_node_does(seed):
    rng = random.Random(seed)
    sim = random_cluster(rng)
    for _ in range(30):
        shape = shape_of(sim.job(submit(sim, rng, SMALL + WIDE)))
        (prospect,) = prospects_of(sim.cluster, shape)
        rooms = [prospect.demand.room_in(node.pool) for node in prospect.nodes]
        plan = Forecast(sim.cluster).plan_now(shape, prospect, 1, lambda node: False)
        assert bool(plan) == bool(fit(prospect.demand, rooms, shape.choice.required))
        if rng.random() < 0.5 and (running := [job.id for job in sim.cluster.jobs.values() if job.state == RUNNING]):
            sim.end_step(rng.choice(running))
