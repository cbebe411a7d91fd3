"""`python -m stoker_agent.checks DIR SECONDS` prints every finding, as JSON."""

import json
import os
import sys
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path

from stoker.findings import Finding, fault
from stoker_agent.checks import gpus, system

# The driver's own check notices a hang first, and knows more about it.
_GRACE_SECONDS = 2


def main(folder: Path, seconds: float) -> None:
    checks: dict[str, Callable[[], Iterable[Finding]]] = {
        "driver": lambda: gpus.examine(seconds),
        "cgroups": system.cgroups,
        "containers": system.containers,
        "disk": lambda: system.disks(folder),
    }
    threads, deadline = ThreadPoolExecutor(len(checks)), time.monotonic() + seconds + _GRACE_SECONDS
    running = {subject: threads.submit(_all_of, check) for subject, check in checks.items()}
    findings = [finding for subject, future in running.items() for finding in _outcome(subject, future, deadline)]
    print(json.dumps([asdict(finding) for finding in findings]), flush=True)
    # A check that hangs is not waited for.
    os._exit(0)


def _all_of(check: Callable[[], Iterable[Finding]]) -> list[Finding]:
    return list(check())


def _outcome(subject: str, future: Future[list[Finding]], deadline: float) -> list[Finding]:
    try:
        return future.result(deadline - time.monotonic())
    except TimeoutError:
        return [fault(subject, "the check hangs", "See `dmesg` for a file system or a device that does not answer.")]
    except OSError as error:
        return [fault(subject, f"it cannot be checked: {error}", "Mend that, and run this again.")]


if __name__ == "__main__":
    main(Path(sys.argv[1]), float(sys.argv[2]))
