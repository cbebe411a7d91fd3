"""GPUs from the stand-in driver, through the agent and the controller, to a job's environment."""

import re

import pynvml
import pytest

from stoker_agent.cgroups import probe
from tests.support.cluster import wait_until
from tests.support.nvml import GIB, StandInDriver, StandInGpu

HOLD_A_GPU = 'echo "$CUDA_VISIBLE_DEVICES $SLURM_JOB_GPUS"; until [ -e "stop-$SLURM_JOB_ID" ]; do sleep 0.05; done'


@pytest.fixture
def gpu_cluster(make_cluster, tmp_path):
    """Makes one node of 4 CPUs, whose GPUs are whatever the driver says."""

    def make(*gpus, error=None, enforce=False):
        config = f'placeholders = true\nenforce = {str(enforce).lower()}\n[[nodes]]\nname = "n1"\ncpus = 4\n'
        # The stand-in's processes are there before any job is.
        config += '[health]\nstrays = "ignore"\n'
        return make_cluster(config=config, env=StandInDriver(tmp_path, gpus, error).env)

    return make


def test_two_jobs_get_a_gpu_each_and_a_third_waits(gpu_cluster):
    cluster = gpu_cluster(StandInGpu(), StandInGpu())
    first, second, third = (cluster.submit("--gres=gpu:1", "--wrap", HOLD_A_GPU) for _ in range(3))
    seen = [wait_until(lambda job=job: cluster.log(job)) for job in (first, second)]
    assert sorted(seen) == ["0 0\n", "1 1\n"]
    assert cluster.out("squeue", "-h", "-j", third, "-o", "%T %r") == "PENDING Resources"

    (cluster.work / f"stop-{second}").touch()
    assert wait_until(lambda: cluster.log(third)) == seen[1]


def test_gpus_are_asked_for_by_the_type_that_the_driver_reports(gpu_cluster):
    cluster = gpu_cluster(StandInGpu(), StandInGpu("NVIDIA GeForce RTX 4090"))
    assert cluster.out("sinfo", "-h", "-o", "%G") == "gpu:a100:1,gpu:rtx_4090:1"
    assert cluster.out("srun", "--gpus=rtx_4090:1", "printenv", "CUDA_VISIBLE_DEVICES") == "1"
    refusal = cluster.run("sbatch", "--gpus=3", "--wrap=true", check=False)
    assert refusal.returncode == 1
    assert "there are 2" in refusal.stderr


def test_the_use_of_a_jobs_own_gpu_is_recorded(gpu_cluster):
    cluster = gpu_cluster(StandInGpu(utilization=100, processes={1: 3 * GIB}), StandInGpu(processes={2: 50 * GIB}))
    job = cluster.submit("--gres=gpu:1", "--wrap", HOLD_A_GPU)
    wait_until(lambda: cluster.log(job))
    usage = ["-nP", "-j", f"{job}.batch", "-o", "TRESUsageInTot"]
    wait_until(lambda: re.search("gpuutil=[1-9]", cluster.out("sstat", *usage)), "a sample")
    (cluster.work / f"stop-{job}").touch()
    cluster.finish(job)
    assert re.search("gres/gpumem=3G,gres/gpuutil=[1-9]", cluster.out("sacct", *usage))


def test_cuda_counts_from_zero_where_other_gpus_are_denied(gpu_cluster):
    if "gpus" not in probe()[1]:
        pytest.skip("needs a cgroup that can deny devices")
    cluster = gpu_cluster(StandInGpu(minor=1), StandInGpu("Tesla T4", minor=0), enforce=True)
    seen = cluster.out("srun", "--gpus=t4:1", "printenv", "CUDA_VISIBLE_DEVICES", "SLURM_STEP_GPUS")
    assert seen.split() == ["0", "1"]


def test_a_broken_driver_is_reported(gpu_cluster):
    cluster = gpu_cluster(StandInGpu(), error=pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH)
    assert "the kernel module and the library differ" in cluster.out("stoker", "status")
    assert "the kernel module and the library differ" in cluster.out("scontrol", "show", "node")


def test_a_job_sees_only_the_gpus_that_it_asked_for(cluster):
    report = 'echo "[${CUDA_VISIBLE_DEVICES-unset}] $CUDA_DEVICE_ORDER"'
    assert cluster.out("srun", "sh", "-c", report, env={"CUDA_VISIBLE_DEVICES": "0,1"}) == "[] PCI_BUS_ID"
    assert cluster.out("srun", "-G1", "sh", "-c", report, env={"CUDA_DEVICE_ORDER": "FASTEST_FIRST"}) == (
        "[0] FASTEST_FIRST"
    )


def test_verbose_binding_is_reported_on_the_tasks_stderr(cluster):
    result = cluster.run("srun", "-n2", "-w", "node1", "--gres=gpu:2", "--gpu-bind=verbose,map_gpu:1,0", "true")
    assert sorted(result.stderr.splitlines()) == [
        "gpu-bind: task 0 on node1 uses GPU 1",
        "gpu-bind: task 1 on node1 uses GPU 0",
    ]
