"""Taking one measure, so that its failure costs no other."""

import gc
import multiprocessing
import os
import random
import resource
import signal
import tempfile
import time
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import uvloop

from benchmarks.scale.measures import MEASURES
from benchmarks.scale.testbed import Testbed


def take(name: str, scale: float, folder: Path, figures: Connection) -> None:
    """In a process of its own, whose group is killed afterwards."""
    os.setpgrp()
    random.seed(0)
    # The pauses of the agents' process would be taken for the controller's.
    gc.disable()
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))

    async def measure() -> None:
        try:
            await MEASURES[name](Testbed(folder, figures.send), scale)
        except Exception as error:
            traceback.print_exc()
            figures.send({"error": repr(error)})
        figures.send(None)

    uvloop.run(measure())


def run(name: str, scale: float, patience: float) -> dict[str, Any]:
    result: dict[str, Any] = {"measure": name, "scale": scale, "agents": "simulated"}
    # gRPC does not survive a fork.
    processes = multiprocessing.get_context("spawn")
    figures, theirs = processes.Pipe(duplex=False)
    with tempfile.TemporaryDirectory(prefix="stoker-scale-", ignore_cleanup_errors=True) as folder:
        process = processes.Process(target=take, args=(name, scale, Path(folder), theirs))
        process.start()
        theirs.close()
        deadline = time.monotonic() + patience
        try:
            while figures.poll(deadline - time.monotonic()):
                if (more := figures.recv()) is None:
                    return result
                result |= more
            return result | {"error": f"not done in {patience:.0f} s"}
        except EOFError:
            return result | {"error": "its process has died"}
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.kill()
            process.join()
