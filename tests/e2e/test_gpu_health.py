"""Faults of the stand-in driver's GPUs, through the agent and the controller, to jobs and `stoker gpus`."""

import json
from types import SimpleNamespace

import pynvml
import pytest

from stoker_protos.node_pb2 import GpuLedger
from tests.support.cluster import wait_until
from tests.support.nvml import GIB, StandInDriver, StandInGpu

# Each attempt logs its GPU, and ends with the status that is written to its file.
HOLD = """echo "on $SLURM_JOB_GPUS"; end=end-$SLURM_JOB_ID-${SLURM_RESTART_COUNT:-0}
until [ -s $end ]; do sleep 0.1; done; exit $(cat $end)"""


@pytest.fixture
def make_node(make_cluster, tmp_path):
    def make(gpus):
        driver = StandInDriver(tmp_path, [StandInGpu() for _ in range(gpus)])
        cluster = make_cluster(config='placeholders = true\n[[nodes]]\nname = "n1"\ncpus = 16\n', env=driver.env)

        def placed(job, attempt=0):
            """The GPU of that attempt, once it runs."""
            lines = lambda: [line for line in cluster.log(job).splitlines() if line.startswith("on ")]  # noqa: E731
            return int(wait_until(lambda: lines()[attempt:], f"attempt {attempt} of job {job}")[0].split()[1])

        return SimpleNamespace(
            cluster=cluster,
            driver=driver,
            placed=placed,
            submit=lambda *options: cluster.submit("--gpus=1", *options, "--wrap", HOLD),
            end=lambda job, status: (cluster.work / f"end-{job}-0").write_text(str(status)),
            listed=lambda: json.loads(cluster.out("stoker", "gpus", "--json")),
            states=lambda job: cluster.out("sacct", "-nPXD", "-j", job, "-o", "State").split(),
        )

    return make


def test_each_kind_of_fault_takes_out_its_gpu_alone_and_requeues_its_job(make_node):
    node = make_node(gpus=10)
    cluster, driver = node.cluster, node.driver
    jobs = xid, ecc, remapping, lost, application, bystander = [node.submit() for _ in range(6)]
    gpu = {job: node.placed(job) for job in jobs}

    driver.raise_xid(gpu[application], 31)
    driver.raise_xid(gpu[xid], 48)
    driver.gpus[gpu[ecc]].uncorrectable_errors = 1
    driver.gpus[gpu[remapping]].remapped_rows = (0, 9, 0, 1)
    driver.gpus[gpu[lost]].error = pynvml.NVML_ERROR_GPU_IS_LOST
    # None of these is a fault.
    healthy = driver.gpus[gpu[bystander]]
    healthy.corrected_errors, healthy.remapped_rows, healthy.temperature, healthy.utilization = 5, (1, 1, 1, 0), 83, 97
    driver.save()
    # As real programs do, these die at once, and so most likely before the agent's next look.
    node.end(xid, 1)
    node.end(application, 1)

    for job in (xid, ecc, remapping, lost):
        assert node.placed(job, attempt=1) not in [gpu[other] for other in (xid, ecc, remapping, lost)]
        assert node.states(job) == ["NODE_FAIL", "RUNNING"]
    assert "DUE TO GPU FAULT" in cluster.log(ecc)
    assert (cluster.finish(application), node.states(bystander)) == ("FAILED", ["RUNNING"])
    assert "Xid 31" in cluster.out("stoker", "why", application)

    listed = node.listed()
    assert {each["index"]: each["cause"] for each in listed if each["health"] != "ok"} == {
        gpu[xid]: "Xid 48 (a double-bit ECC error)",
        gpu[ecc]: "1 uncorrectable ECC error",
        gpu[remapping]: "row remapping has failed",
        gpu[lost]: "off the bus",
    }
    row = cluster.out("stoker", "gpus", "n1").splitlines()[1 + gpu[bystander]].split()
    user = listed[gpu[bystander]]["owners"][0]["user"]
    assert row == [f"n1:{gpu[bystander]}", "a100", bystander, user, "97%", "0.0/80G", "83C", "ok"]
    assert cluster.out("sinfo", "-h", "-o", "%T") == "mixed"
    for job, advice in ((remapping, "must be replaced"), (lost, "reset it")):
        assert advice in cluster.run("stoker", "gpus", "--resume", f"n1:{gpu[job]}", check=False).stderr


def test_a_fault_outlasts_both_daemons_and_so_does_its_gpus_return(make_node):
    node = make_node(gpus=2)
    cluster, driver = node.cluster, node.driver
    job = node.submit()
    gpu = node.placed(job)
    cluster.kill_controller()
    driver.gpus[1 - gpu].uncorrectable_errors = 2
    driver.save()
    driver.raise_xid(gpu, 79)
    ledger = cluster.layout.node("n1") / "gpu-health"
    wait_until(lambda: ledger.exists() and len(GpuLedger.FromString(ledger.read_bytes()).unacknowledged) == 2)
    cluster.kill_agent()
    cluster.up()

    wait_until(lambda: cluster.out("squeue", "-h", "-j", job, "-o", "%r").startswith("ReqNodeNotAvail"), "the requeue")
    cluster.run("stoker", "gpus", "--resume", f"n1:{1 - gpu}")
    assert node.placed(job, attempt=1) == 1 - gpu

    cluster.kill_controller()
    cluster.kill_agent()
    cluster.up()
    (cluster.work / f"end-{job}-1").write_text("0")
    assert cluster.finish(job) == "COMPLETED"
    assert {each["index"]: each["health"] for each in node.listed()} == {gpu: "faulty", 1 - gpu: "ok"}


def test_a_process_left_on_a_gpu_keeps_the_next_job_off_it_and_a_crashing_driver_ends_nothing(make_node):
    node = make_node(gpus=1)
    cluster, driver = node.cluster, node.driver
    first, second = node.submit(), node.submit()
    node.placed(first)
    driver.gpus[0].processes = {4242: GIB}
    driver.save()
    node.end(first, 0)
    assert (cluster.finish(first), cluster.state(second)) == ("COMPLETED", "PENDING")
    assert node.listed()[0]["cause"] == "processes of no job are on it: pid 4242"
    driver.gpus[0].processes = {}
    driver.save()
    node.placed(second)

    agent = cluster.layout.agent_pid("n1").read_text()
    driver.crashes = True
    driver.save()
    wait_until(lambda: "it crashes" in cluster.out("scontrol", "show", "node"), "the driver's fault")
    node.end(second, 0)
    assert cluster.finish(second) == "COMPLETED"
    assert cluster.out("srun", "echo", "alive") == "alive"
    assert cluster.layout.agent_pid("n1").read_text() == agent
