"""What the controller makes of the faults that nodes report."""

import pytest

from stoker.config.model import GpuGroup, HealthConfig, NodeConfig, PartitionConfig
from stoker.errors import StokerError
from stoker.jobs import attempt_of
from stoker_protos.cluster_pb2 import GpuDevice, Inventory
from stoker_protos.controller_pb2 import NodeUpdate
from stoker_protos.job_pb2 import NODE_FAIL, Gpu, GpuFault
from stoker_protos.node_pb2 import Report
from stoker_scheduler.core import events
from tests.scheduler.simulation import ADMIN, Simulation


class GpuNode(Simulation):
    def __init__(self, *gpus, declared=None, **changes):
        self.gpus = gpus or [Gpu(index=index, uuid=f"GPU-{index}") for index in range(2)]
        nodes = (NodeConfig("n1", gpus=declared and (GpuGroup("", declared),)),)
        super().__init__(nodes=nodes, partitions=(PartitionConfig("main", default=True),), **changes)

    def connect(self, node):
        super().connect(node, Inventory(cpus=8, memory_mb=8000, gpus=[GpuDevice(gpu=gpu) for gpu in self.gpus]))

    def trouble(self, xid=79, kind=GpuFault.XID, holders=(), at=1, **fields):
        fault = GpuFault(kind=kind, gpu=Gpu(uuid="GPU-0"), xid=xid, description=f"Xid {xid}", at=at)
        attempts = [attempt_of(self.job(job)) for job in holders]
        self.report("n1", gpu_trouble=Report.GpuTrouble(fault=fault, holders=attempts, **fields))

    def resume(self, number):
        self.apply(events.NodesUpdated(ADMIN, NodeUpdate(nodes=["n1"], return_gpus=[number])))

    def gpu_of(self, job):
        return self.job(job).allocation[0].gpus[0].index


@pytest.mark.parametrize("dies_first", [False, True])
def test_the_job_is_requeued_on_another_gpu_without_charge_or_a_retry(dies_first):
    sim = GpuNode()
    job = sim.submit("--gpus=1 --retries=1")
    assert sim.gpu_of(job) == 0
    sim.nodes_answer = False
    if dies_first:
        sim.end_step(job, code=1)
    sim.trouble()
    sim.nodes_answer = True
    sim.settle()
    struck, again = sim.store.attempt(job, 0), sim.job(job)
    assert (struck.state, struck.reason, struck.uncharged, struck.gpu_fault.xid) == (NODE_FAIL, "GpuFault", True, 79)
    assert (sim.gpu_of(job), again.retries_used, again.uncharged, again.HasField("gpu_fault")) == (1, 0, False, False)


def test_a_job_that_has_completed_or_been_cancelled_is_not_brought_back():
    sim = GpuNode()
    job = sim.submit("--gpus=1")
    sim.nodes_answer = False
    sim.cancel(job)
    sim.trouble()
    sim.answer_one()
    assert sim.state(job) == "CANCELLED"


def test_a_gpu_stays_out_until_it_is_returned_and_a_repeated_report_does_not_undo_that():
    sim = GpuNode()
    sim.trouble()
    sim.restart()
    job = sim.submit("--gpus=2")
    assert sim.state(job) == "ReqNodeNotAvail, UnavailableNodes:n1"
    for number, complaint in ((1, "is not out of service"), (7, "has no GPU 7")):
        with pytest.raises(StokerError, match=complaint):
            sim.resume(number)
    sim.resume(0)
    sim.trouble()
    assert sim.state(job) == "RUNNING"
    sim.trouble(at=2)
    assert sim.job(job).attempt == 1


def test_an_applications_xid_blames_the_job_that_was_there_and_spares_the_gpu():
    sim = GpuNode(health=HealthConfig(ignored_xids=(63,)))
    job = sim.submit("--gpus=1")
    sim.trouble(xid=63, holders=[job])
    sim.trouble(xid=13)
    assert not sim.job(job).HasField("application_xid")
    sim.trouble(xid=31, holders=[job])
    sim.end_step(job, code=1)
    assert (sim.state(job), sim.job(job).application_xid.xid, sim.job(job).uncharged) == ("FAILED", 31, False)
    assert sim.state(sim.submit("--gpus=2")) == "RUNNING"


def test_strays_clear_by_themselves_but_do_not_clear_a_real_fault():
    sim = GpuNode()
    sim.trouble(kind=GpuFault.STRAY_PROCESSES)
    job = sim.submit("--gpus=2")
    assert not sim.job(job).allocation
    sim.trouble(kind=GpuFault.STRAY_PROCESSES, cleared=True)
    assert sim.state(job) == "RUNNING"
    sim.trouble()
    sim.trouble(kind=GpuFault.STRAY_PROCESSES, cleared=True)
    assert not sim.job(job).allocation


def test_a_fault_takes_out_every_slice_of_its_gpu():
    slices = [Gpu(index=index, uuid=f"MIG-{index}", type="1g.10gb", parent_uuid="GPU-0") for index in range(2)]
    sim = GpuNode(*slices)
    jobs = [sim.submit("--gpus=1g.10gb:1") for _ in slices]
    sim.trouble()
    assert [(sim.job(job).attempt, len(sim.job(job).allocation)) for job in jobs] == [(1, 0), (1, 0)]
    sim.resume(1)
    assert sim.states(*jobs) == ["RUNNING", "RUNNING"]


def test_a_gpu_that_vanishes_from_the_inventory_first_still_ends_its_job():
    sim = GpuNode()
    job = sim.submit("--gpus=1")
    sim.gpus = [Gpu(index=0, uuid="GPU-1")]
    sim.connect("n1")
    sim.trouble(kind=GpuFault.OFF_THE_BUS)
    assert (sim.job(job).attempt, sim.job(job).allocation[0].gpus[0].uuid) == (1, "GPU-1")


def numbered(*names):
    return [Gpu(index=index, uuid=f"GPU-{name}") for index, name in enumerate(names)]


def test_a_declared_gpu_that_vanishes_is_out_alone_until_it_is_back_and_returned():
    sim = GpuNode(*numbered(0, 1, 2), declared=3, placeholders=False)
    sim.gpus = numbered(1, 2)
    sim.connect("n1")
    sim.restart()
    whole, rest = sim.submit("--gpus=3"), sim.submit("--gpus=2")
    assert sim.states(whole, rest) == ["ReqNodeNotAvail, UnavailableNodes:n1", "RUNNING"]
    with pytest.raises(StokerError, match="does not show GPU 2"):
        sim.resume(2)
    sim.end_step(rest)
    sim.gpus = numbered(0, 1, 2)
    sim.connect("n1")
    assert not sim.job(whole).allocation
    sim.resume(0)
    assert sim.state(whole) == "RUNNING"


def test_a_replacement_needs_no_return_but_a_node_that_has_lost_every_gpu_is_drained():
    sim = GpuNode(declared=2, placeholders=False)
    for names in ([1], [1, "new"]):
        sim.gpus = numbered(*names)
        sim.connect("n1")
    assert sim.state(sim.submit("--gpus=2")) == "RUNNING"
    sim.gpus = []
    sim.connect("n1")
    assert sim.cluster.nodes["n1"].record.reason == "Has 0 GPUs of the 2 declared"


def test_a_running_jobs_gpu_is_not_given_out_again_under_a_new_number():
    sim = GpuNode(*numbered(0, 1, 2))
    first, second = sim.submit("--gpus=1"), sim.submit("--gpus=1")
    sim.end_step(first)
    sim.gpus = numbered(1, 2)
    sim.connect("n1")
    third, fourth = sim.submit("--gpus=1"), sim.submit("--gpus=1")
    assert (sim.job(third).allocation[0].gpus[0].uuid, sim.state(fourth)) == ("GPU-2", "Resources")
    sim.end_step(second)
    assert sim.job(fourth).allocation[0].gpus[0].uuid == "GPU-1"
