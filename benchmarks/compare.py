"""Time Stoker, and real Slurm where that is installed and we are root, with measure.py and in turns.

Both get two nodes of four CPUs. Slurm is tuned for throughput and keeps no accounts, which is its fastest.
"""

import argparse
import contextlib
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

HERE = Path(__file__).resolve().parent
SLURM_CONF = HERE.parent / "tests" / "conformance" / "slurm.conf"

Figures = dict[str, list[float]]


@contextlib.contextmanager
def running(program: str | Path, folder: Path, *options: str | Path) -> Iterator[Path]:
    """Stoker and the Slurm script both have `up DIR`, `down DIR` and DIR/env."""
    try:
        subprocess.run([program, "up", folder, *options], check=True, stdout=subprocess.DEVNULL)
        yield folder
    finally:
        subprocess.run([program, "down", folder], stdout=subprocess.DEVNULL)


def measure(cluster: Path, arguments: list[str]) -> dict[str, float]:
    command = ["bash", "-c", '. "$0"/env && exec "$@"', cluster, sys.executable, HERE / "measure.py", *arguments]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def sync_ms(folder: Path) -> float:
    """Stoker's sbatch waits for one such write, and Slurm's does not."""
    samples = []
    with (folder / "sync").open("wb", buffering=0) as file:
        for _ in range(50):
            began = time.perf_counter()
            file.write(bytes(4096))
            os.fdatasync(file.fileno())
            samples.append(1000 * (time.perf_counter() - began))
    return statistics.median(samples)


def print_table(systems: dict[str, Figures]) -> None:
    def cell(samples: list[float]) -> str:
        spread = f" ({min(samples):.1f} to {max(samples):.1f})" if len(samples) > 1 else ""
        return f"{statistics.median(samples):.1f}{spread}"

    print(f"{'':14}", *(f"{system:30}" for system in systems), "Stoker / Slurm" if "Slurm" in systems else "")
    for name in systems["Stoker"]:
        medians = [statistics.median(figures[name]) for figures in systems.values()]
        ratio = f"{medians[0] / medians[1]:.2f}" if len(medians) > 1 else ""
        print(f"{name:14}", *(f"{cell(figures[name]):30}" for figures in systems.values()), ratio)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other arguments go to measure.py.")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--alone", action="store_true", help="leave Slurm out")
    options, arguments = parser.parse_known_args()
    with tempfile.TemporaryDirectory(prefix="stoker-bench-") as home, contextlib.ExitStack() as stack:
        clusters = {"Stoker": stack.enter_context(running("stoker", Path(home, "stoker"), "--slurm-conf", SLURM_CONF))}
        if not options.alone and os.geteuid() == 0 and shutil.which("slurmctld"):
            fastest = ("--tuned", "--no-accounting", "--port", "26900")
            clusters["Slurm"] = stack.enter_context(running(HERE / "slurm", Path(home, "slurm"), *fastest))
        elif not options.alone:
            print("Slurm is left out. To compare, run `benchmarks/slurm install` and then this, as root.")
        systems: dict[str, Figures] = {system: defaultdict(list) for system in clusters}
        for turn in range(options.rounds):
            for system, cluster in clusters.items():
                print(f"Round {turn + 1} of {options.rounds}: {system}", file=sys.stderr)
                for name, figure in measure(cluster, arguments).items():
                    systems[system][name].append(figure)
        print_table(systems)
        print(f"{os.cpu_count()} cores; one synced write to this disk takes {sync_ms(Path(home)):.2f} ms.")


if __name__ == "__main__":
    main()
