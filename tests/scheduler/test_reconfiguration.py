"""The same cluster under another configuration."""

from dataclasses import replace

from stoker.config.model import ControllerConfig, NodeConfig, PartitionConfig
from stoker_scheduler.core.reconfiguration import carry_over
from stoker_scheduler.core.restore import restore


def reload(sim, **changes):
    sim.config = replace(sim.config, **changes)
    former, sim.cluster = sim.cluster, restore(sim.config, sim.store, sim.store.load(), sim.now)
    carry_over(former, sim.cluster)
    sim.settle()


def test_a_job_that_the_new_file_makes_room_for_starts_and_the_others_hear_nothing(sim):
    running, waiting = sim.submit("-L solver:2"), sim.submit("-L solver")
    sim.orders.clear()
    reload(sim, licenses={"solver": 3})
    assert sim.states(running, waiting) == ["RUNNING", "RUNNING"]
    assert [order.job.id for _, order in sim.sent("start_job")] == [waiting]
    assert sim.sent("end_job") == []


def test_jobs_outlast_their_partition(sim):
    running, waiting = sim.submit("-p debug --exclusive"), sim.submit("-p debug")
    partitions = sim.config.partitions
    reload(sim, partitions=(PartitionConfig("main", default=True),))
    sim.end_step(running)
    assert sim.state(running) == "COMPLETED" and not sim.job(waiting).allocation
    reload(sim, partitions=partitions)
    assert sim.state(waiting) == "RUNNING"


def test_a_node_is_drained_while_it_has_less_than_is_declared(sim):
    reload(sim, placeholders=False, nodes=(NodeConfig("n1", cpus=64), NodeConfig("n2")))
    assert [node.in_service for node in sim.cluster.nodes.values()] == [False, True]
    reload(sim, nodes=())
    assert [node.in_service for node in sim.cluster.nodes.values()] == [True, True]


def test_a_silent_node_is_timed_from_when_it_fell_silent(sim):
    sim.disconnect("n2")
    sim.wait(200)
    reload(sim, controller=ControllerConfig(node_timeout_seconds=400))
    sim.wait(199)
    assert not sim.cluster.nodes["n2"].record.down
    sim.wait(2)
    assert [node.record.down for node in sim.cluster.nodes.values()] == [False, True]
