"""Time Stoker in turns with real Slurm, HyperQueue and bare xargs, and hold the medians against the targets.

The measures are those of measure.py, on two nodes of four CPUs (128 for jobs_per_s), and of alone.py.
Slurm takes part if it is installed and we are root.
"""

import argparse
import contextlib
import importlib.util
import json
import math
import os
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from benchmarks import alone, clusters, hq

SHARED = ("sbatch_ms", "start_ms", "srun_ms", "step_ms", "squeue_ms", "jobs_per_s", "array_per_s")
_CPUS = defaultdict(lambda: 4, jobs_per_s=128)
# These take long and vary little.
_ONCE = ("idle", "soak")

# By the name of the figure, and then by system.
Samples = defaultdict[str, defaultdict[str, list[float]]]


class Target(NamedTuple):
    # Whose median Stoker's is divided by, if anyone's.
    peer: str = ""
    least: float = -math.inf
    most: float = math.inf

    def verdict(self, medians: dict[str, float]) -> str:
        if self.peer and self.peer not in medians:
            return ""
        figure = medians["Stoker"] / medians.get(self.peer, 1)
        bound = f"at most {self.most:g}" if self.most < math.inf else f"at least {self.least:g}"
        ratio = f"{figure:.3g} of {self.peer}; " if self.peer else ""
        return f"{ratio}{bound}: {'met' if self.least <= figure <= self.most else 'MISSED'}"


TARGETS = {
    "sbatch_ms": [Target("Slurm", most=1)],
    "start_ms": [Target("Slurm", most=1 / 50)],
    "srun_ms": [Target("Slurm", most=1 / 2)],
    "step_ms": [Target("Slurm", most=1 / 2)],
    "squeue_ms": [Target("Slurm", most=1)],
    "jobs_per_s": [Target("Slurm", least=3)],
    "array_per_s": [Target("xargs", least=1 / 4), Target("HyperQueue", least=1)],
    "up_s": [Target(most=1.5)],
    "stream_mb_per_s": [Target(least=200)],
    "idle_cpu_percent": [Target(most=0.5)],
    "idle_memory_mb": [Target(most=100)],
    **{f"soak_{name}": [Target(most=0)] for name in ("descriptors", "cgroups", "files")},
}


class Bench:
    def __init__(self, home: Path, options: argparse.Namespace, stack: contextlib.ExitStack) -> None:
        self.samples: Samples = defaultdict(lambda: defaultdict(list))
        self._home, self._options = home, options
        systems = {"Stoker": clusters.stoker}
        sizes = {_CPUS[name] for name in options.names if name in SHARED}
        if sizes and not options.alone and _has_slurm():
            systems["Slurm"] = clusters.slurm
        self._has_hq = "array_per_s" in options.names and not options.alone and _has_hyperqueue()
        self._clusters = {
            cpus: {name: stack.enter_context(up(home / f"{name}{cpus}", cpus)) for name, up in systems.items()}
            for cpus in sizes
        }

    def take(self, name: str, turn: int) -> None:
        options = self._options
        if name in alone.MEASURES:
            for figure, value in alone.MEASURES[name](self._home / f"{name}{turn}", options).items():
                self.samples[figure]["Stoker"].append(value)
            return
        measure = [sys.executable, str(clusters.HERE / "measure.py")]
        sizes = [f"--tasks={options.tasks}", f"--jobs={options.jobs}", f"--depth={options.depth}"]
        commands = {
            system: clusters.within(cluster, *measure, name, *sizes)
            for system, cluster in self._clusters[_CPUS[name]].items()
        }
        if name == "array_per_s":
            commands["xargs"] = [*measure, "floor_per_s", *sizes]
            commands |= {"HyperQueue": [*hq.COMMAND, sizes[0]]} if self._has_hq else {}
        # Nobody always goes first, or always follows the same other.
        for system in sorted(commands, reverse=turn % 2 == 1):
            printed = subprocess.check_output(commands[system], cwd=clusters.HERE.parent)
            self.samples[name][system] += json.loads(printed.splitlines()[-1]).values()


def _has_slurm() -> bool:
    if not (found := os.geteuid() == 0 and bool(shutil.which("slurmctld"))):
        print("Slurm is left out. To compare, run `benchmarks/slurm install` and then this, as root.")
    return found


def _has_hyperqueue() -> bool:
    trial = [*hq.COMMAND, "--help"]
    can_run = shutil.which(trial[0]) and subprocess.run(trial, cwd=clusters.HERE.parent, capture_output=True)
    if not (found := bool(importlib.util.find_spec("hyperqueue") and can_run and can_run.returncode == 0)):
        print("HyperQueue is left out. It needs the `bench` extra, and the right to make a network namespace.")
    return found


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


def report(samples: Samples) -> None:
    for name, by_system in samples.items():
        medians = {system: statistics.median(values) for system, values in by_system.items()}
        verdicts = filter(None, (target.verdict(medians) for target in TARGETS.get(name, ())))
        print(f"{name:18}{'.  '.join(verdicts)}".rstrip())
        for system, values in by_system.items():
            spread = f"  ({min(values):.2f} to {max(values):.2f})" if len(values) > 1 else ""
            print(f"  {system:12}{medians[system]:10.2f}{spread}")


def _options() -> argparse.Namespace:
    every = [*SHARED, *alone.MEASURES]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.compare", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="MEASURE", help=f"of {', '.join(every)}; by default all but soak")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--alone", action="store_true", help="leave Slurm and HyperQueue out")
    for name, default in {"jobs": 300, "tasks": 1000, "depth": 5000, "soak-jobs": 100_000}.items():
        parser.add_argument(f"--{name}", type=int, default=default, help=f"default: {default}")
    options = parser.parse_args()
    if unknown := set(options.names) - set(every):
        parser.error(f"no such measure: {', '.join(sorted(unknown))}")
    options.names = options.names or [name for name in every if name != "soak"]
    return options


def main() -> None:
    options = _options()
    # So that the clusters are stopped.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="stoker-bench-") as home, contextlib.ExitStack() as stack:
        bench = Bench(Path(home), options, stack)
        for turn in range(options.rounds):
            for name in (name for name in options.names if turn == 0 or name not in _ONCE):
                print(f"Round {turn + 1} of {options.rounds}: {name}", file=sys.stderr)
                bench.take(name, turn)
        report(bench.samples)
        print(f"{os.cpu_count()} cores; one synced write to this disk takes {sync_ms(Path(home)):.2f} ms.", flush=True)


if __name__ == "__main__":
    main()
