"""The real controller, store and gRPC with simulated agents. It prints a line of JSON for each measure and size.

Figures that end in _cpu_s, and peak_mb, are the controller's. Times are those of the calls that the commands make.
"""

import argparse
import json
import signal
import sys
from pathlib import Path

from benchmarks.scale.measures import MEASURES
from benchmarks.scale.runner import run


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scale", description=__doc__)
    parser.add_argument("measures", nargs="*", metavar="MEASURE", help=f"of {', '.join(MEASURES)}; all by default")
    parser.add_argument("--scale", type=float, nargs="+", default=[0.1, 1], help="parts of the full size")
    parser.add_argument("--timeout", type=float, default=300, help="seconds for each measure at each size")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw cost against size")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.measures if name not in MEASURES]:
        parser.error(f"there is no measure {unknown[0]}; there are: {', '.join(MEASURES)}")
    if min(arguments.scale) < 0.01:
        parser.error("--scale must be at least 0.01")
    # So that the measure under way is ended too.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    results = []
    for scale in arguments.scale:
        for name in arguments.measures or MEASURES:
            results.append(run(name, scale, arguments.timeout))
            print(json.dumps(results[-1]), flush=True)
    if arguments.plot:
        from benchmarks.scale import plot

        plot.draw(results, arguments.plot)
    sys.exit(any("error" in result for result in results))


if __name__ == "__main__":
    main()
