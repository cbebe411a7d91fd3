"""What reaches a job from its submitter and its node, where Stoker goes beyond Slurm."""

import os
import socket
import sys

import pytest

from tests.support.cluster import wait_until


def variables(text):
    return dict(entry.split("=", 1) for entry in text.split("\0") if entry)


def test_each_node_gives_a_job_a_short_private_tmpdir_and_removes_it(cluster):
    report = 'echo "$TMPDIR $(stat -c %a "$TMPDIR")"'
    job = cluster.submit("-N2", cluster.script(f"{report}; srun sh -c '{report}'"))
    assert cluster.finish(job) == "COMPLETED"
    script, *tasks = (line.split() for line in cluster.log(job).splitlines())
    assert script in tasks
    assert tasks[0] != tasks[1]
    for folder, mode in tasks:
        assert (len(folder) <= 40, mode) == (True, "700")
        wait_until(lambda folder=folder: not os.path.exists(folder), "the folder to be removed")


def test_a_tmpdir_that_the_user_set_is_kept(cluster):
    assert cluster.out("srun", "printenv", "TMPDIR", env={"TMPDIR": str(cluster.work)}) == str(cluster.work)


def test_a_nested_sbatch_starts_clean(cluster):
    outer = "env -0 >outer; sbatch --quiet --wait --wrap 'env -0 >inner; srun env -0 >task'"
    job = cluster.submit("-n2", "-c2", "--mem=500", "-G1", "-a3", "-J", "outer", "--wrap", outer, env={"MINE": "1"})
    assert cluster.finish(job) == "COMPLETED"
    outer, inner, task = (variables(cluster.read(name)) for name in ("outer", "inner", "task"))
    assert not {"SLURM_NTASKS", "SLURM_CPUS_PER_TASK", "SLURM_MEM_PER_NODE", "SLURM_ARRAY_TASK_ID"} & inner.keys()
    assert (inner["MINE"], inner["SLURM_JOB_NAME"], inner["CUDA_VISIBLE_DEVICES"]) == ("1", "wrap", "")
    assert outer["TMPDIR"] != inner["TMPDIR"] == task["TMPDIR"]
    assert task["SLURM_NTASKS"] == "1"


def test_jobs_on_one_node_get_different_rendezvous_ports(cluster):
    wait = "env -0 >$SLURM_JOB_ID.draft; mv $SLURM_JOB_ID.draft $SLURM_JOB_ID.env; sleep 600"
    jobs = [cluster.submit("-w", "node1", "--wrap", wait) for _ in range(2)]
    first, second = (variables(wait_until(lambda job=job: cluster.read(f"{job}.env"))) for job in jobs)
    assert first["STOKER_MASTER_PORT"] != second["STOKER_MASTER_PORT"]
    assert socket.gethostbyname(first["STOKER_MASTER_ADDR"]) == "127.0.0.1"
    assert not {"MASTER_ADDR", "MASTER_PORT", "RANK", "WORLD_SIZE"} & first.keys()


@pytest.mark.parametrize("choice", ["NONE", "NIL"])
def test_srun_is_found_whatever_is_exported(cluster, choice):
    job = cluster.submit(f"--export={choice}", "--wrap", "srun printenv SLURM_PROCID")
    assert (cluster.finish(job), cluster.log(job)) == ("COMPLETED", "0\n")


def test_variables_that_are_not_utf8_reach_a_task(cluster):
    job = cluster.submit("--wrap", "srun printenv RAW", env={"RAW": "caf\udce9\nline"})
    assert (cluster.finish(job), cluster.log(job)) == ("COMPLETED", "caf\udce9\nline\n")


def test_cpu_bind_gives_each_task_a_processor_of_its_own(cluster):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("needs two processors")
    report = "import os; print(*os.sched_getaffinity(0))"
    bound = cluster.out("srun", "-N1", "-n2", "--cpu-bind=cores", sys.executable, "-c", report).splitlines()
    assert len(set(map(int, bound))) == 2
