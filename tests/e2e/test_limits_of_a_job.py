"""A job is held to its processors, memory, processes and GPUs, by whichever cgroups this machine has."""

import os
import stat
import sys

import pynvml
import pytest

from stoker_agent.cgroups import ENFORCEABLE, probe
from tests.support.cluster import STOKER, Cluster, need_root, wait_until
from tests.support.nvml import StandInDriver, StandInGpu

CONFIG = """
placeholders = true
jobs = {max_processes = 40, retain_failed = "0s"}
nodes = [{name = "n1", cpus = 4, memory = "4G"}]
"""
GLUTTON = f"{sys.executable} -S -c 'b\"x\" * 2**28'"
UNTIL_GO = "until [ -e go ]; do sleep 0.05; done"
FORK_UNTIL_REFUSED = """
import os, signal
children = []
try:
    while len(children) < 100:
        children.append(os.fork() or signal.pause())
except BlockingIOError:
    pass
print(len(children), flush=True)
input()
"""


@pytest.fixture(scope="module")
def enforcing_cluster(tmp_path_factory):
    need_root()
    if lacking := ENFORCEABLE - probe()[1]:
        # The virtual machine is made to have them all.
        (pytest.fail if os.environ.get("STOKER_TEST_GUEST") else pytest.skip)(f"needs cgroups that limit {lacking}")
    gpus = [StandInGpu(minor=200), StandInGpu("Tesla T4", minor=201), StandInGpu(error=pynvml.NVML_ERROR_GPU_IS_LOST)]
    driver = StandInDriver(tmp_path_factory.mktemp("driver"), gpus)
    cluster = Cluster(config=CONFIG, env=driver.env)
    try:
        cluster.up()
        yield cluster
    finally:
        cluster.destroy()


@pytest.fixture
def cluster(enforcing_cluster):
    enforcing_cluster.new_work_folder()
    yield enforcing_cluster
    print(enforcing_cluster.daemon_logs(), file=sys.stderr)
    enforcing_cluster.empty()


@pytest.fixture
def list_gpus(cluster):
    """A command that prints the GPUs that it may open. No driver is behind their numbers, which is another error."""
    if os.statvfs(cluster.work).f_flag & os.ST_NODEV:
        pytest.skip("needs a temporary folder in which devices work")
    for index in (0, 1, 2):
        os.mknod(cluster.work / f"gpu{index}", stat.S_IFCHR, os.makedev(195, 200 + index))
        (cluster.work / f"gpu{index}").chmod(0o666)
    return cluster.script("for gpu in gpu[0-2]; do LC_ALL=C head -c0 $gpu 2>&1 | grep -q permitted || echo $gpu; done")


def test_a_task_cannot_widen_its_processors(cluster):
    widen = "import os; os.sched_setaffinity(0, range(os.cpu_count())); print(len(os.sched_getaffinity(0)))"
    assert cluster.out("srun", "-c1", sys.executable, "-S", "-c", widen) == "1"


@pytest.mark.parametrize("script", [f"{GLUTTON}; echo carried on", f"srun {GLUTTON}"], ids=["a child", "a step"])
def test_a_job_over_its_memory_ends_as_out_of_memory_and_alone(cluster, script):
    bystander = cluster.submit("--mem=64", "--wrap", UNTIL_GO)
    job = cluster.submit("--mem=64", "--wrap", script)
    assert cluster.finish(job) == "OUT_OF_MEMORY"
    assert "oom_kill" in cluster.log(job)
    (cluster.work / "go").touch()
    assert cluster.finish(bystander) == "COMPLETED"


def test_a_script_may_recover_from_a_step_that_was_over_its_own_memory(cluster):
    job = cluster.submit("--mem=1G", "--wrap", f"srun --mem=64 {GLUTTON} || srun {GLUTTON}")
    assert cluster.finish(job) == "COMPLETED"
    assert cluster.out("sacct", "-nP", "-j", f"{job}.0,{job}.1", "-o", "State").split() == [
        "OUT_OF_MEMORY",
        "COMPLETED",
    ]


def test_a_job_at_its_limit_of_processes_hinders_no_other_and_can_be_cancelled(cluster):
    forker = cluster.start("srun", "-J", "forker", "--mem=1G", sys.executable, "-S", "-c", FORK_UNTIL_REFUSED)
    assert forker.stdout.readline() == "39\n"
    assert cluster.out("srun", "sh", "-c", "echo forks | cat") == "forks"
    job = cluster.out("squeue", "-h", "-n", "forker", "-o", "%i")
    cluster.run("scancel", job)
    assert cluster.finish(job) == "CANCELLED"


def test_a_job_can_open_its_own_gpus_and_no_others_not_even_one_that_the_driver_lost(cluster, list_gpus, other_user):
    def opened_with(*options):
        return cluster.out("srun", *options, list_gpus, user=other_user).split()

    assert opened_with() == []
    assert opened_with("--gpus=t4:1") == ["gpu1"]
    # Not by task, since NCCL opens its peers.
    assert opened_with("-n2", "--gpus-per-task=1").count("gpu0") == 2


def test_a_shell_has_the_gpus_of_its_job_only_while_that_runs(cluster, list_gpus):
    job = cluster.submit("--gpus=a100:1", "--retain=1h", "--wrap", f"echo began; {UNTIL_GO}")
    wait_until(lambda: cluster.log(job))
    assert cluster.out(STOKER, "shell", job, "--", list_gpus) == "gpu0"
    (cluster.work / "go").touch()
    cluster.finish(job)
    assert cluster.out(STOKER, "shell", job, "--", list_gpus) == ""
