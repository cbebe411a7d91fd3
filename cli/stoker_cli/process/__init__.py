"""Running a command in the current process: for the `stoker` command, and for installs without the launcher."""

import asyncio
import os
import resource
import signal
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NoReturn

from stoker.client import Cluster
from stoker.client.remote import home_on_cluster
from stoker.layout import Layout
from stoker.text import decode
from stoker_cli.callers import limits_from, parse_environment, split_strings
from stoker_cli.commands import Command, dispatch, run_reporting
from stoker_cli.invocation import STDERR, STDIN, STDOUT, Caller
from stoker_cli.process.invocation import ProcessInvocation, die_of

__all__ = ["ProcessInvocation", "main", "run_in_process"]

# How long a command that a signal has ended may take to tidy up.
_FAREWELL_SECONDS = 3


def run_in_process(command: str, function: Command, layout: Layout) -> int:
    """Run `function` under the name `command` and return its status. A refusal has then been told on stderr."""
    environ = {decode(name): decode(value) for name, value in os.environb.items()}
    return _run(_describe_caller(command, environ, layout), function, layout)


def main(script: str) -> NoReturn:
    """The whole of a script in a cluster's `bin/`."""
    path = Path(script).resolve()
    # As it was given: Python adds LC_CTYPE to `os.environ`, and a job should not inherit that.
    environ = parse_environment(split_strings(Path("/proc/self/environ").read_bytes()))
    layout = Layout(path.parent.parent)
    sys.exit(_run(_describe_caller(path.name, environ, layout), dispatch, layout))


def _run(caller: Caller, function: Command, layout: Layout) -> int:
    _occupy_closed((STDIN, STDOUT, STDERR))
    status = asyncio.run(_supervise(caller, function, layout))
    if status < 0:
        die_of(signal.Signals(-status))
    return status


async def _supervise(caller: Caller, function: Command, layout: Layout) -> int:
    """The command's status, or minus the signal that ended it."""
    async with Cluster.at(layout) as cluster:
        with ProcessInvocation(caller, cluster) as call:
            command = asyncio.create_task(run_reporting(function, call))
            await asyncio.wait((command, call.killed), return_when=asyncio.FIRST_COMPLETED)
            if not call.killed.done():
                return command.result()
            command.cancel()
            await asyncio.wait((command,), timeout=_FAREWELL_SECONDS)
            return -call.killed.result()


def _describe_caller(command: str, environ: Mapping[str, str], layout: Layout) -> Caller:
    umask = os.umask(0o077)
    os.umask(umask)
    try:
        directory = decode(os.getcwdb())
    except OSError:
        directory = ""
    return Caller(
        command=command,
        arguments=[decode(os.fsencode(argument)) for argument in sys.argv[1:]],
        environ=environ,
        directory=directory,
        umask=umask,
        limits=limits_from(lambda number: resource.getrlimit(number)[0]),
        terminals=frozenset(filter(os.isatty, (STDIN, STDOUT, STDERR))),
        request_id=os.urandom(16),
        remote_home=home_on_cluster(layout),
    )


def _occupy_closed(descriptors: Iterable[int]) -> None:
    """Otherwise a socket would take the number, and get the command's output. Writes still fail."""
    for descriptor in descriptors:
        try:
            os.fstat(descriptor)
        except OSError:
            os.open(os.devnull, os.O_RDONLY)
