"""Running the `stoker` command. It is a program of its own, which this package may not import."""

import os
import subprocess
import sys
from collections.abc import Iterator

from stoker.daemons import ERROR_PREFIX
from stoker.errors import StokerError
from stoker.layout import DIRECTORY_VARIABLE, Layout

STOKER = (sys.executable, "-P", "-c", "from stoker_cli.admin.app import main; main()")


def lines_of(layout: Layout, *arguments: str) -> Iterator[str]:
    """Its stdout and stderr, as they come. If it fails, its complaint is raised."""
    process = subprocess.Popen(
        [*STOKER, *arguments],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=os.environ | {DIRECTORY_VARIABLE: str(layout.root)},
    )
    assert process.stdout
    # A line that looks like a complaint may be the job's own, which only what follows can tell.
    held = ""
    with process:
        try:
            for line in (data.decode(errors="replace") for data in process.stdout):
                if held:
                    yield held
                if not (held := line if ERROR_PREFIX in line else ""):
                    yield line
            has_failed = process.wait() != 0
        finally:
            process.kill()
    output, _, complaint = held.rpartition(ERROR_PREFIX) if has_failed else (held, "", "")
    if output:
        yield output
    if has_failed:
        raise StokerError(complaint.strip() or f"`stoker {arguments[0]}` ended with status {process.returncode}")
