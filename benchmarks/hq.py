"""measure.py's array_per_s for HyperQueue, with two workers of four cores.

Its server listens on every address, so this must run in a network namespace of its own: see COMMAND.
"""

import argparse
import fcntl
import json
import os
import socket
import struct
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.measure import SCRIPT

COMMAND = ["unshare", "--map-root-user", "--net", sys.executable, "-m", "benchmarks.hq"]
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1
_PATIENCE_SECONDS = 900


def raise_loopback() -> None:
    if Path("/proc/net/route").read_text().splitlines()[1:]:
        sys.exit(f"run this as: {' '.join(COMMAND)}")
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))


def array_per_s(tasks: int) -> float:
    from hyperqueue import Job, LocalCluster
    from hyperqueue.cluster import WorkerConfig

    (outputs := Path("array").resolve()).mkdir()
    with LocalCluster(os.path.abspath("server")) as cluster:
        for _ in range(2):
            cluster.start_worker(WorkerConfig(cores=4))
        client, warm_up, array = cluster.client(), Job(), Job()
        warm_up.program(["true"], stdout=None, stderr=None)
        client.wait_for_jobs([client.submit(warm_up)])
        for task in range(tasks):
            array.program(["./job.sh"], env={"SLURM_JOB_ID": str(task)}, stdout=str(outputs / str(task)), stderr=None)
        start = time.perf_counter()
        submitted = client.submit(array)
        # Its own wait looks only now and then, which would count against it.
        while len(os.listdir(outputs)) < tasks or len({file.read_text() for file in outputs.iterdir()} - {""}) < tasks:
            if time.perf_counter() - start > _PATIENCE_SECONDS:
                sys.exit(f"only {len(os.listdir(outputs))} of {tasks} tasks ran")
            time.sleep(0.05)
        seconds = time.perf_counter() - start
        client.wait_for_jobs([submitted])
    return tasks / seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=1000)
    tasks = parser.parse_args().tasks
    raise_loopback()
    os.environ["TQDM_DISABLE"] = "1"
    with tempfile.TemporaryDirectory(prefix="bench-") as folder:
        os.chdir(folder)
        Path("job.sh").write_text(SCRIPT)
        os.chmod("job.sh", 0o755)
        print(json.dumps({"array_per_s": round(array_per_s(tasks), 2)}))


if __name__ == "__main__":
    main()
