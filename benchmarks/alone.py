"""The measures that Stoker takes with no peer. Each starts a cluster of its own in `folder`."""

import argparse
import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks import clusters
from stoker.layout import Layout

_MB = 1e6
_STREAM_BYTES = 2_000_000_000
_SETTLING_SECONDS, _IDLE_SECONDS = 5, 60
_SOAK_ROUNDS = 10
_SCRATCH_LIST = "scratch-folders"
# A keeper dismisses its spare shepherds after 30 quiet seconds, and the soak's retained jobs expire sooner.
_SOAK_REST_SECONDS = 35


def up(folder: Path, _: argparse.Namespace) -> dict[str, float]:
    """`stoker up` of a new cluster, with this machine as its node."""
    try:
        began = time.perf_counter()
        subprocess.run([clusters.STOKER, "up", folder], check=True, capture_output=True)
        return {"up_s": time.perf_counter() - began}
    finally:
        subprocess.run([clusters.STOKER, "down", folder], capture_output=True)


def stream(folder: Path, _: argparse.Namespace) -> dict[str, float]:
    """2 GB from one task through srun, and how much the peak memory of all Stoker's processes grows meanwhile."""
    with clusters.stoker(folder):
        _run(folder, "srun", "-N2", "true")
        daemons = [each for each in psutil.process_iter(["cmdline"]) if str(folder) in str(each.info["cmdline"])]
        before = sum(map(_peak_bytes, daemons))
        pipeline = f"srun sh -c 'yes {'x' * 99} | head -c {_STREAM_BYTES}' | wc -c"
        began = time.perf_counter()
        if (count := int(_run(folder, "sh", "-c", pipeline))) != _STREAM_BYTES:
            sys.exit(f"srun passed on {count} of {_STREAM_BYTES} bytes")
        seconds = time.perf_counter() - began
        growth = sum(map(_peak_bytes, daemons)) - before
        return {"stream_mb_per_s": count / _MB / seconds, "stream_memory_mb": growth / _MB}


def idle(folder: Path, _: argparse.Namespace) -> dict[str, float]:
    """An agent with its keeper, over a minute, after one job."""
    with clusters.stoker(folder):
        _run(folder, "srun", "-N2", "true")
        time.sleep(_SETTLING_SECONDS)
        node = _node_processes(folder)
        before = _cpu_seconds(node)
        time.sleep(_IDLE_SECONDS)
        percent = 100 * (_cpu_seconds(node) - before) / _IDLE_SECONDS
        memory = sum(process.memory_info().rss for process in _node_processes(folder))
        return {"idle_cpu_percent": percent, "idle_memory_mb": memory / _MB}


def soak(folder: Path, options: argparse.Namespace) -> dict[str, float]:
    """What one node gains between the first tenth of --soak-jobs and the last. One job in a hundred is retained."""
    jobs = options.soak_jobs // _SOAK_ROUNDS
    retained = max(1, jobs // 100)
    sbatch = ["sbatch", "--wait", "--nodelist=node1", "--output=/dev/null", f"--chdir={folder}"]
    script = f"--wrap=echo $TMPDIR >>{_SCRATCH_LIST}"
    holdings = []
    with clusters.stoker(folder):
        for turn in range(1, _SOAK_ROUNDS + 1):
            _run(folder, *sbatch, f"--array=1-{jobs - retained}", script)
            _run(folder, *sbatch, f"--array=1-{retained}", "--retain=2s", f"{script}; srun date >$TMPDIR/kept")
            if turn in (1, _SOAK_ROUNDS // 2, _SOAK_ROUNDS):
                time.sleep(_SOAK_REST_SECONDS)
                holdings.append(_holdings(folder))
                print(f"After {turn * jobs} jobs: {holdings[-1]}", file=sys.stderr)
    first, last = holdings[0], holdings[-1]
    return {f"soak_{name}": last[name] - first[name] for name in first}


def _holdings(folder: Path) -> dict[str, float]:
    node, home = _node_processes(folder), Layout(folder).node("node1")
    cgroups = map(Path, json.loads((home / "cgroups.json").read_text()).values())
    scratch = filter(os.path.lexists, (folder / _SCRATCH_LIST).read_text().split())
    return {
        "memory_mb": sum(process.memory_info().rss for process in node) / _MB,
        "descriptors": sum(process.num_fds() for process in node),
        "cgroups": sum(path.is_dir() for base in cgroups for path in base.rglob("*")),
        "files": len([*home.rglob("*"), *scratch]),
    }


def _run(cluster: Path, *command: str) -> str:
    return subprocess.check_output(clusters.within(cluster, *command), stdin=subprocess.DEVNULL, text=True)


def _node_processes(cluster: Path) -> list[psutil.Process]:
    """The agent of node1, its keeper, and whatever that has."""
    agent = psutil.Process(int(Layout(cluster).agent_pid("node1").read_text().split()[0]))
    [keeper] = (child for child in agent.children() if child.name() == "stoker-keeper")
    return [agent, keeper, *keeper.children(recursive=True)]


def _cpu_seconds(processes: list[psutil.Process]) -> float:
    """Of the agent and the keeper, with the children that they have reaped."""
    return sum(sum(process.cpu_times()[:4]) for process in processes[:2])


def _peak_bytes(process: psutil.Process) -> int:
    with suppress(FileNotFoundError):
        return 1024 * int(Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")[2].split()[0])
    return 0


MEASURES = {measure.__name__: measure for measure in (up, stream, idle, soak)}
