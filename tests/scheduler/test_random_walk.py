"""Random histories. The simulation checks after every event that nothing is oversubscribed or unsaved."""

import random
from contextlib import suppress

import pytest

from stoker.errors import StokerError
from stoker.jobs import BATCH_STEP
from stoker_protos.controller_pb2 import NodeUpdate
from stoker_scheduler.core.cluster import is_over
from tests.scheduler.simulation import ADMIN, Simulation

OPTIONS = [
    *("-n3", "-N2", "-c2", "--gpus=1", "--gres=gpu:2", "--mem=5000", "--exclusive", "-t 1", "-t 30", "-p debug,main"),
    *(
        "-a 1-4",
        "-a 1-5%2",
        "-H",
        "-L solver",
        "--retain=2m",
        "--retain-allocation",
        "--no-requeue",
        "--begin=now+90",
        "-d singleton",
    ),
    *("-d afterok:{}", "-d afterany:{}", "-d aftercorr:{}", "-d after:{}+1", "--kill-on-invalid-dep=yes"),
]
ACTIONS = ["cancel", "hold", "release", "requeue", "suspend", "resume", "end_retention", "retain"]


def take_a_turn(sim, chance, acknowledged):
    job, node = chance.randint(1, sim.cluster.next_job_id), chance.choice(["n1", "n2"])
    running = [(job_id, step_id) for job_id, steps in sim.cluster.steps.items() for step_id in steps]
    match chance.choice(["submit"] * 4 + ["answer"] * 6 + ["end"] * 3 + ["control"] * 3 + ["step", "wait", "fault"]):
        case "submit":
            acknowledged.append(sim.submit(" ".join(chance.sample(OPTIONS, 3)).replace("{}", str(job))))
        case "answer" if sim.inbox:
            sim.answer_one()
        case "end" if running:
            sim.end_step(*chance.choice(running), code=chance.randint(0, 1))
        case "control":
            sim.control(f"{job}{chance.choice(['', '', '_2', '_[1-3]'])}", ADMIN, **{chance.choice(ACTIONS): {}})
        case "step":
            sim.step(job, "-n1", exact=True)
        case "wait":
            sim.wait(chance.choice([1, 70, 400]))
        case "fault":
            state = chance.choice([NodeUpdate.DOWN, NodeUpdate.DRAIN, NodeUpdate.IDLE, NodeUpdate.IDLE])
            faults = [sim.restart, lambda: sim.disconnect(node), lambda: sim.connect(node)]
            chance.choice([*faults, lambda: sim.set_node(node, state)])()


@pytest.mark.parametrize("seed", range(12))
def test_once_faults_stop_every_job_ends(seed):
    sim, chance, acknowledged = Simulation(), random.Random(seed), []
    sim.nodes_answer = False
    for _ in range(150):
        with suppress(StokerError):
            take_a_turn(sim, chance, acknowledged)

    sim.nodes_answer = True
    sim.restart()
    for node in ("n1", "n2"):
        sim.set_node(node, NodeUpdate.IDLE)
    for _ in range(60):
        for job in list(sim.cluster.jobs):
            if job not in sim.cluster.jobs:
                continue
            if sim.job(job).hold or sim.job(job).suspended_at:
                sim.control(job, ADMIN, **{"release" if sim.job(job).hold else "resume": {}})
            if BATCH_STEP in sim.cluster.steps.get(job, {}):
                sim.end_step(job)
            elif sim.state(job) in ("DependencyNeverSatisfied", "PartitionConfig"):
                sim.cancel(job)
        sim.wait(1000)
    assert {job: sim.job(job).explanation for job in sim.cluster.jobs} == {}
    assert all(is_over(sim.job(job)) for job in acknowledged)
    assert not sim.cluster.retained and not sim.cluster.master_ports
    assert not +sim.cluster.licenses_in_use
