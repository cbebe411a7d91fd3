"""Time a cached container against its bare runtime, then look for what many containers and dead agents leave behind.

Run it from the repository's root, as `python -m benchmarks.containers`. Prints one JSON object, whose names
ending in _ms are medians, and fails if a job did or anything is left.
"""

import argparse
import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import ExitStack, suppress
from pathlib import Path

from tests.support.cluster import STOKER, Cluster, wait_until
from tests.support.containers import ONE_NODE, image_option, leftovers
from tests.support.images import Images, Registry

SCRIPT = 'echo "$SLURM_JOB_ID" >/written; srun cat /written; echo "$TMPDIR"'
LEFTOVER_SECONDS = 60


def bare_runtime(images: Images) -> list[str]:
    """`runc run` of `true`, with runc's own default configuration and a root folder that is already unpacked."""
    bundle = images.home / "bundle"
    bundle.mkdir()
    subprocess.run(["runc", "spec", *(["--rootless"] if os.geteuid() else [])], cwd=bundle, check=True)
    config = json.loads((bundle / "config.json").read_text())
    config["root"]["path"] = str(shutil.copytree(images.folder, bundle / "root", symlinks=True))
    config["process"] |= {"args": ["true"], "terminal": False}
    # Not every machine lets a process raise its limits.
    del config["process"]["rlimits"]
    (bundle / "config.json").write_text(json.dumps(config))
    return ["runc", "--root", str(bundle / "state"), "run", "--bundle", str(bundle), f"stoker-bench-{os.getpid()}"]


def start_times(cluster: Cluster, images: Images, image: str, turns: int) -> dict[str, float]:
    """Each srun is a whole job: it is queued, placed, given a new container, run and reported."""
    commands = {"runc_run_ms": bare_runtime(images), "srun_ms": ["srun", "true"]}
    commands["srun_container_ms"] = ["srun", image, "true"]
    cluster.run(*commands["srun_container_ms"])
    samples = defaultdict(list)
    for _ in range(turns):
        for name, command in commands.items():
            wait_until(lambda: not leftovers(cluster), "the last job to go")
            began = time.perf_counter()
            cluster.run(*command)
            samples[name].append(1000 * (time.perf_counter() - began))
    medians = {name: statistics.median(values) for name, values in samples.items()}
    return medians | {"over_runc_ms": medians["srun_container_ms"] - medians["runc_run_ms"]}


def churn(cluster: Cluster, image: str, count: int) -> dict[str, float]:
    """Half of the jobs are retained, and the agent is killed at random moments until all have run."""
    chance, kills, began = random.Random(0), 0, time.perf_counter()
    options = [image, "--output=%j", "--wrap", SCRIPT]
    retained = cluster.submit(f"--array=1-{count // 2}", "--retain=1h", *options)
    cluster.submit(f"--array=1-{count - count // 2}", *options)
    while cluster.out("squeue", "-h"):
        time.sleep(chance.uniform(0.2, 2))
        cluster.kill_agent()
        cluster.up()
        kills += 1
    seconds = time.perf_counter() - began
    states = dict(
        line.split("|") for line in cluster.out("sacct", "-nXP", "-S", "now-1day", "-o", "JobIDRaw,State").splitlines()
    )
    logs = {path.name: path.read_text().splitlines() for path in cluster.work.iterdir()}
    wrong = {job: log for job, log in logs.items() if states[job] != "COMPLETED" or log[:-1] != [job]}
    for job, log in wrong.items():
        print(f"job {job} is {states[job]}: {log}", file=sys.stderr)
    failed = count - len(logs) + len(wrong)
    cluster.run(STOKER, "release", retained)

    def left() -> list[object]:
        return [*leftovers(cluster), *(log[-1] for log in logs.values() if log and Path(log[-1]).exists())]

    with suppress(AssertionError):
        wait_until(lambda: not left(), timeout=LEFTOVER_SECONDS)
    for item in left():
        print(f"left behind: {item}", file=sys.stderr)
    return {"jobs": count, "agent_kills": kills, "seconds": seconds, "failed": failed, "left": len(left())}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=31, help="of each timing; 0 for none")
    parser.add_argument("--jobs", type=int, default=200, help="among which agents are killed; 0 for none")
    args = parser.parse_args()
    with ExitStack() as cleanup:
        images = Images()
        cleanup.callback(shutil.rmtree, images.home)
        registry = Registry(images)
        cleanup.callback(registry.stop)
        cluster = Cluster(config=ONE_NODE.format("enforce = true"))
        cleanup.callback(cluster.destroy)
        cluster.up()
        image = image_option(registry.image)
        figures = start_times(cluster, images, image, args.turns) if args.turns else {}
        figures |= churn(cluster, image, args.jobs) if args.jobs else {}
    print(json.dumps({name: round(value, 1) for name, value in figures.items()}))
    sys.exit(bool(figures.get("failed") or figures.get("left")))


if __name__ == "__main__":
    main()
