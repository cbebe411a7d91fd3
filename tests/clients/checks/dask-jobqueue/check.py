import os
import subprocess
import time

from dask_jobqueue import SLURMCluster
from distributed import Client


def running_jobs():
    listing = subprocess.check_output(["squeue", "-h", "-n", "dask-worker", "-t", "RUNNING", "-o", "%i"], text=True)
    return set(listing.split())


def until(condition):
    while not condition():
        time.sleep(0.3)


def cubes(start):
    return sum(i**3 for i in range(start, start + 100))


cluster = SLURMCluster(
    queue="main",
    cores=1,
    processes=1,
    memory="1GB",
    walltime="00:05:00",
    log_directory="logs",
    local_directory=os.getcwd(),
    scheduler_options={"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"},
    worker_extra_args=["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
)
with cluster, Client(cluster) as client:
    cluster.scale(jobs=2)
    client.wait_for_workers(2, timeout=90)
    seen = set(client.run(lambda: os.environ["SLURM_JOB_ID"]).values())
    assert len(seen) == 2 and seen == running_jobs() == {job.job_id for job in cluster.workers.values()}, seen
    assert client.submit(sum, client.map(cubes, range(0, 2000, 100))).result() == (1999 * 2000 // 2) ** 2

    cluster.scale(jobs=1)
    until(lambda: len(running_jobs()) == 1 and len(client.nthreads()) == 1)
    assert client.submit(cubes, 1, pure=False).result() == 5050**2
until(lambda: not running_jobs())
