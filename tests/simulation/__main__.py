"""Run many seeds, or tell the history of one."""

import argparse
import gc
import os
import sys
import time
import traceback
from dataclasses import is_dataclass
from multiprocessing import Pool

from google.protobuf import text_format
from google.protobuf.message import Message

from stoker.jobs import node_names, state_name
from stoker_protos.job_pb2 import Job, Step
from tests.simulation.clock import START, Violation
from tests.simulation.world import World


def describe(thing):
    if isinstance(thing, Message):
        return _abridge(thing) or text_format.MessageToString(thing, as_one_line=True, message_formatter=_abridge)
    if is_dataclass(thing):
        return f"{type(thing).__name__}({', '.join(map(describe, vars(thing).values()))})"
    return f"{thing:.3f}" if isinstance(thing, float) else str(thing)


def _abridge(message, *_):
    if isinstance(message, Job):
        return f"job {message.id}.{message.attempt} {state_name(message)} {node_names(message)} {message.explanation}"
    if isinstance(message, Step):
        return f"step {message.attempt.job_id}.{message.attempt.number}.{message.id}"
    return "..." if message.DESCRIPTOR.name in ("Inventory", "NodeSettings", "User") else None


def replay(seed):
    print("seed", seed)
    world = World(seed)
    try:
        world.run()
    finally:
        for when, *words in world.clock.history:
            print(f"{when - START:10.4f}", *map(describe, words))


def failure_of(seed):
    try:
        World(seed).run()
    except (Violation, Exception) as error:
        return f"seed {seed}: {' '.join(traceback.format_exception_only(error)[0].split())[:300]}"
    return None


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    parser.add_argument("seeds", type=int, nargs="?", default=1000, help="how many")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--processes", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--replay", type=int, nargs="+", metavar="SEED", help="print all that happens in these")
    options = parser.parse_args()
    if options.replay:
        for seed in options.replay:
            replay(seed)
        return None
    began, failures = time.monotonic(), 0
    # What has been imported stays, so the collector need never walk it.
    gc.freeze()
    with Pool(options.processes) as pool:
        seeds = range(options.first, options.first + options.seeds)
        for failure in filter(None, pool.imap(failure_of, seeds, chunksize=10)):
            print(failure, flush=True)
            failures += 1
    print(f"{options.seeds - failures} of {options.seeds} seeds passed in {time.monotonic() - began:.0f} s")
    return "To see why one failed: python -m tests.simulation --replay SEED" if failures else None


if __name__ == "__main__":
    sys.exit(main())
