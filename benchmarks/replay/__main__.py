"""Replay a workload under fair share and first come first served, and print the figures of each as JSON.

Run it from the repository's root, as `python -m benchmarks.replay`.
"""

import argparse
import json
import re
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks.replay import history, report, workload
from benchmarks.replay.driver import Driver, Replay
from benchmarks.replay.workload import Work
from stoker.config import toml
from stoker.config.model import Config
from stoker.errors import StokerError


def policies(config: Config) -> dict[str, Config]:
    fair, in_order = (replace(config.sharing, multifactor=on) for on in (True, False))
    return {
        "Fair share, with backfill": replace(config, sharing=fair),
        "First come, first served": replace(config, sharing=in_order, jobs=replace(config.jobs, backfill=False)),
    }


def replayed(jobs: list[Work], shares: dict[str, int], config: Config) -> tuple[Replay, float]:
    began = time.process_time()
    return Driver(config, shares, {(job.account, job.user) for job in jobs}).run(jobs), time.process_time() - began


def own_history(options: argparse.Namespace) -> tuple[Config, list[Work], dict[str, int]]:
    if not options.config or not options.config.is_file():
        raise StokerError(
            "--sacct needs --config, the cluster's stoker.toml; `stoker import` makes one of a slurm.conf"
        )
    config = toml.load(options.config)
    if not config.nodes or not all(node.cpus and node.memory_mb for node in config.nodes):
        raise StokerError(f"{options.config} must declare its nodes, with their cpus, memory and gpus")
    jobs, left_out = history.read(options.sacct)
    for cause, count in left_out.items():
        print(f"Lines left out, {cause}: {count}", file=sys.stderr)
    shares = dict.fromkeys(sorted({job.account for job in jobs}), 1)
    for item in filter(None, options.shares.split(",")):
        account, _, count = item.strip().lower().partition("=")
        if account not in shares or not re.fullmatch("[0-9]{1,9}", count):
            among = ", ".join(shares)
            raise StokerError(f"--shares has {item!r}; write ACCOUNT=N, with up to 9 digits, for any of {among}")
        shares[account] = int(count)
    return config, jobs, shares


def read_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.replay", description=__doc__.partition("\n")[0])
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--jobs", type=int, default=100_000)
    parser.add_argument("--gpus", type=int, default=1000)
    parser.add_argument("--sacct", type=Path, help=f"in place of those, the output of: {history.COMMAND}")
    parser.add_argument("--config", type=Path, help="with --sacct: the nodes, partitions and policy")
    parser.add_argument("--shares", default="", help="with --sacct: as in vision=2,speech=1; others have 1")
    parser.add_argument("--plot", type=Path, help="a picture to write")
    options = parser.parse_args()
    if not options.sacct and (options.config or options.shares):
        parser.error("--config and --shares go with --sacct")
    if options.jobs < 1 or options.gpus < 1 or options.gpus % workload.GPUS_PER_NODE:
        parser.error(f"give --jobs from 1, and --gpus as a multiple of {workload.GPUS_PER_NODE}")
    # A replay takes minutes, so what would fail at its end fails now.
    if options.plot and not (options.plot.suffix in (".png", ".svg", ".pdf") and options.plot.parent.is_dir()):
        parser.error("--plot takes a .png, .svg or .pdf file in a folder that exists")
    return options


def main() -> None:
    options = read_options()
    if options.sacct:
        config, jobs, shares = own_history(options)
    else:
        config, jobs = workload.cluster_of(options.gpus), workload.seeded(options.seed, options.jobs, options.gpus)
        shares = {name: count for name, (count, _) in workload.ACCOUNTS.items()}
    gpus = sum(group.count for node in config.nodes for group in node.gpus or ())
    tried = policies(config)
    with ProcessPoolExecutor(len(tried)) as pool:
        results = dict(zip(tried, pool.map(partial(replayed, jobs, shares), tried.values()), strict=True))
    figures = {
        title: report.figures(replay, gpus, shares) | {"cpu_seconds": round(seconds)}
        for title, (replay, seconds) in results.items()
    }
    print(json.dumps(figures, indent=2))
    if options.plot:
        from benchmarks.replay.plot import draw

        draw({title: replay for title, (replay, _) in results.items()}, gpus, shares, options.plot)


if __name__ == "__main__":
    try:
        main()
    except (StokerError, OSError) as error:
        sys.exit(f"replay: {error}")
