"""Put real jobs through random kills and partitions on three hosts, and check how each has ended. It needs root."""

import argparse
import os
import re
import shutil
import sys
import time
from collections import Counter
from pathlib import Path

from tests.chaos.plan import NODE_TIMEOUT_SECONDS, make_plan
from tests.chaos.storm import Storm
from tests.chaos.verdict import breaches, tally
from tests.faults.deployment import NAMES, Deployment
from tests.support.hosts import Lab

_KEPT = Path("build/chaos")


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--jobs", type=int, default=2000)
    parser.add_argument("--faults", type=int, default=100)
    arguments = parser.parse_args()
    if not 0 < arguments.faults <= arguments.jobs:
        parser.error("--faults must be between 1 and --jobs")
    if os.geteuid() != 0:
        parser.error("making hosts needs root")
    jobs, faults = make_plan(arguments.seed, arguments.jobs, arguments.faults)
    began = time.monotonic()

    def tell(line):
        print(f"{time.monotonic() - began:5.0f} s  {line}", flush=True)

    with Lab(*NAMES) as lab:
        try:
            evidence = Storm(Deployment(lab, node_timeout=f"{NODE_TIMEOUT_SECONDS}s"), tell).run(jobs, faults)
        finally:
            logs = _keep(lab)
    (_KEPT / "records.txt").write_text("".join(f"{each}\n" for each in (*evidence.blows, *evidence.attempts.items())))

    found = breaches(jobs, evidence)
    found += [f"{ending}, and not by a kill" for ending in re.findall(r"\S+ ended with status (?!137)\d+", logs)]
    tell(f"seed {arguments.seed}: {dict(Counter(blow.kind for blow in evidence.blows))}")
    for outcome, count in tally(jobs, evidence).most_common():
        print(f"{count:6} jobs {outcome}")
    print(*found, f"{len(found)} breaches. The evidence is in {_KEPT}.", sep="\n")
    return int(bool(found))


def _keep(lab):
    shutil.rmtree(_KEPT, ignore_errors=True)
    shutil.copytree(lab.home / "ada", _KEPT)
    logs = lab.logs(sys.maxsize)
    (_KEPT / "daemons.log").write_text(logs)
    return logs


if __name__ == "__main__":
    sys.exit(main())
