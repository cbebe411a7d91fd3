"""What the simulation has found, as short stories."""

from stoker import selectors
from stoker.config.model import GpuGroup, NodeConfig
from stoker_protos.controller_pb2 import NodeUpdate
from stoker_scheduler import explainer
from tests.scheduler.simulation import ADA, Simulation


def test_a_retained_job_keeps_its_files_though_its_agent_never_heard_that_it_had_left():
    sim = Simulation()
    job = sim.submit("--retain=1h -w n1")
    sim.end_step(job)
    sim.sent("end_job")

    sim.active["n1"].add((job, 0))
    sim.connect("n1")
    assert [order.retain_until for _, order in sim.sent("end_job")] == [sim.now + 3600]


def test_so_does_one_whose_node_was_given_up():
    sim = Simulation()
    job = sim.submit("--retain=1h --no-requeue -w n1")
    sim.disconnect("n1")
    sim.wait(400)
    sim.connect("n1")
    assert [order.retain_until for _, order in sim.sent("end_job")] == [sim.job(job).ended_at + 3600]


def test_a_job_that_waits_for_shards_is_told_how_many_it_could_have():
    sim = Simulation(nodes=(NodeConfig("n1", 4, 8000, (GpuGroup("a100", 1),), shards_per_gpu=3),))
    sim.submit("--gres=shard:2")
    (waiting,) = selectors.parse(str(sim.submit("--gres=shard:2")))
    assert "with 1 shard instead of 2" in str(explainer.answer(sim.cluster, sim.store, waiting, ADA))


def test_a_job_on_a_drained_node_that_falls_silent_is_told_of_the_silence():
    sim = Simulation()
    job = sim.submit("--no-requeue -w n1")
    sim.set_node("n1", NodeUpdate.DRAIN, "new disks on Monday")
    sim.disconnect("n1")
    sim.wait(400)
    assert sim.job(job).explanation == "Node n1 went down: Not responding."
    assert sim.cluster.nodes["n1"].record.reason == "new disks on Monday"
