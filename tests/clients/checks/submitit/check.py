import os
import subprocess
import time
from pathlib import Path

import submitit


def executor(**parameters):
    made = submitit.AutoExecutor(folder="logs/%j", cluster="slurm")
    made.update_parameters(**{"timeout_min": 30, "mem_gb": 0.25, "slurm_partition": "main", **parameters})
    return made


def until(condition):
    while not condition():
        time.sleep(0.3)


def state(job):
    return job.get_info(mode="force").get("State", "")


def sum_of_squares(n):
    return sum(i * i for i in range(n))


def place():
    env = submitit.JobEnvironment()
    gpus = os.environ["CUDA_VISIBLE_DEVICES"]
    return env.global_rank, env.node, env.local_rank, env.num_tasks, env.num_nodes, env.hostnames, gpus


def diverge():
    raise ValueError("the loss is not a number")


class Resumable(submitit.helpers.Checkpointable):
    """Adds 0..49, waits to be interrupted, and adds 50..99 after the restart."""

    def __init__(self):
        self.total = None

    def __call__(self, marker):
        if self.total is None:
            self.total = sum(range(50))
            Path(marker).touch()
            time.sleep(300)
        return self.total + sum(range(50, 100)), os.environ.get("SLURM_RESTART_COUNT")


def result_after_requeue(job):
    # Slurm keeps a requeued job waiting for two minutes unless its start time is moved.
    while not job.paths.result_pickle.exists():
        listing = subprocess.run(["squeue", "-h", "-j", job.job_id, "-o", "%T"], capture_output=True, text=True)
        if listing.stdout.strip() == "PENDING":
            time.sleep(1.5)
            subprocess.run(["scontrol", "update", f"JobId={job.job_id}", "StartTime=now"], capture_output=True)
        assert listing.stdout or job.paths.result_pickle.exists(), f"job {job.job_id} was not requeued"
        time.sleep(0.5)
    return job.result()


# The scheduler itself warns this job, 80 s before its limit. The other checks run meanwhile.
timed = executor(timeout_min=2, slurm_signal_delay_s=80).submit(Resumable(), "timed")

single = executor().submit(sum_of_squares, 1000)
assert single.result() == 332833500
until(lambda: state(single) == "COMPLETED")

array = executor(slurm_array_parallelism=2).map_array(sum_of_squares, range(2, 6))
assert [job.result() for job in array] == [1, 5, 14, 30]
until(lambda: all(state(job) == "COMPLETED" for job in array))

places = executor(nodes=2, tasks_per_node=2, cpus_per_task=1, gpus_per_node=2).submit(place).results()
assert places == [(r, r // 2, r % 2, 4, 2, ["node1", "node2"], "0,1") for r in range(4)], places

failing = executor().submit(diverge)
assert "the loss is not a number" in str(failing.exception())
until(lambda: state(failing) == "FAILED")

cancelled = executor().submit(Resumable(), "cancelled")
until(lambda: Path("cancelled").exists() and state(cancelled) == "RUNNING")
cancelled.cancel()
until(lambda: state(cancelled).startswith("CANCELLED"))

preempted = executor().submit(Resumable(), "preempted")
until(Path("preempted").exists)
subprocess.run(["scancel", preempted.job_id, "--signal", "USR2"], check=True)

for job in (preempted, timed):
    result = result_after_requeue(job)
    assert result == (4950, "1"), result
    assert job.stdout().count("Starting with JobEnvironment") == 2, "the restart must append to the log"
    until(lambda job=job: state(job) == "COMPLETED")
