from stoker.config.model import NodeConfig
from stoker_protos.cluster_pb2 import Inventory
from tests.scheduler.simulation import Simulation


def test_an_unfit_driver_drains_its_node_until_it_is_mended_unless_that_offers_no_gpu():
    sim = Simulation(nodes=(NodeConfig("gpu"), NodeConfig("cpu", gpus=())))
    for name in ("gpu", "cpu"):
        sim.connect(name, Inventory(cpus=4, memory_mb=8000, gpu_fault="a mismatch", driver_unfit=True))
    waiting = sim.submit("-w gpu")
    assert sim.states(waiting, sim.submit("-w cpu")) == ["ReqNodeNotAvail, UnavailableNodes:gpu", "RUNNING"]
    assert sim.cluster.nodes["gpu"].record.reason == "a mismatch"
    sim.connect("gpu", Inventory(cpus=4, memory_mb=8000))
    assert sim.state(waiting) == "RUNNING"
