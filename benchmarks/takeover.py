"""Kill the leading controller again and again while jobs stream in, and see that none is lost or doubled.

A takeover lasts from `kill -9` until a job that was submitted after it has run on the node.
"""

import argparse
import signal
import statistics
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count

from benchmarks.pair import Pair, wait_for
from benchmarks.postgres import PostgresServer, programs

TARGET_SECONDS = 10
_SUBMITTERS = 3
_PAUSE_SECONDS = 0.1
# Submitters wait while this many jobs have yet to run. On a slow machine the figure would otherwise be the queue's.
_BACKLOG = 6


class Stream:
    """Jobs that each have a name of their own, and write it in a ledger when they run."""

    def __init__(self, pair: Pair) -> None:
        self._pair, self._ledger, self._numbers = pair, pair.home / "ledger", count()
        self._ledger.touch()
        # By name, the id that sbatch printed.
        self.ids: dict[str, str] = {}

    def submit(self) -> str:
        name = f"job{next(self._numbers)}"
        options = "--parsable", "--output=/dev/null", f"--job-name={name}", f"--wrap=echo {name} >> {self._ledger}"
        self.ids[name] = self._pair.run("sbatch", *options).stdout.strip()
        return name

    def run_one(self) -> None:
        name = self.submit()
        wait_for(lambda: name in self._ledger.read_text().split(), f"{name} to run")

    @contextmanager
    def flowing(self) -> Iterator[None]:
        stopping = threading.Event()

        def flow() -> None:
            while not stopping.wait(_PAUSE_SECONDS):
                if len(self.ids) - len(self._ledger.read_text().split()) < _BACKLOG:
                    self.submit()

        with ThreadPoolExecutor(_SUBMITTERS) as threads:
            flows = [threads.submit(flow) for _ in range(_SUBMITTERS)]
            try:
                yield
            finally:
                stopping.set()
        for each in flows:
            each.result()

    def faults(self) -> list[str]:
        """Once all have ended. Each must have one record, with the id that was printed, and have run once."""
        wait_for(lambda: not self._pair.run("squeue", "-h", "-n", ",".join(self.ids)).stdout, "the jobs to end")
        listing = self._pair.run("sacct", "-DXnP", "-S", "now-1days", "-o", "JobName,JobID,State").stdout.split()
        records = Counter(line for line in listing if line.startswith("job"))
        wanted = Counter(f"{name}|{job_id}|COMPLETED" for name, job_id in self.ids.items())
        runs = Counter(self._ledger.read_text().split())
        return [
            *(f"no record {line}" for line in wanted - records),
            *(f"a stray record {line}" for line in records - wanted),
            *(f"{name} ran {runs[name]} times" for name in runs.keys() | self.ids if runs[name] != 1),
        ]


def take_over(pair: Pair, stream: Stream) -> float:
    """Returns its seconds, and starts the killed one again."""
    leader, _ = pair.settled()
    stream.run_one()
    killed_at = time.monotonic()
    pair.stop(leader, signal.SIGKILL)
    stream.run_one()
    seconds = time.monotonic() - killed_at
    pair.start(leader)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.takeover", description=__doc__)
    parser.add_argument("--times", type=int, default=20)
    times = max(1, parser.parse_args().times)
    if not programs():
        sys.exit("this needs PostgreSQL's server: apt-get install postgresql")
    with PostgresServer(syncs=True) as postgres, Pair() as pair:
        pair.add_standby(postgres.new_database())
        stream, figures = Stream(pair), []
        with stream.flowing():
            for number in range(1, times + 1):
                figures.append(take_over(pair, stream))
                print(f"takeover {number}: {figures[-1]:.1f} s, {len(stream.ids)} jobs so far", flush=True)
        faults = stream.faults()
    print(f"least {min(figures):.1f} s, median {statistics.median(figures):.1f} s, most {max(figures):.1f} s")
    print(f"{len(stream.ids)} jobs, {len(faults)} lost or doubled", *faults, sep="\n")
    sys.exit(1 if faults or max(figures) > TARGET_SECONDS else 0)


if __name__ == "__main__":
    main()
