"""Slurm's commands: a module for each, whose `run` takes an `Invocation` and returns the exit status."""

from __future__ import annotations

import importlib
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from stoker.errors import StokerError
from stoker.options import Answer
from stoker.text import defused

# NAMES is also wanted by programs that should not pay for importing gRPC.
if TYPE_CHECKING:
    from stoker_cli.invocation import Invocation

NAMES = (
    "sbatch",
    "srun",
    "salloc",
    "sattach",
    "sbcast",
    "squeue",
    "sinfo",
    "sacct",
    "sstat",
    "seff",
    "scancel",
    "scontrol",
    "sacctmgr",
    "sshare",
    "sprio",
)

Command = Callable[["Invocation"], Awaitable[int]]


async def dispatch(call: Invocation) -> int:
    """Run the command that the caller named."""
    return await run_reporting(_run_named, call)


async def run_reporting(command: Command, call: Invocation) -> int:
    """Run `command`, and tell the caller in one line what it or the system refused."""
    try:
        return await command(call)
    except StokerError as error:
        message, status = str(error), error.exit_status
    except OSError as error:
        message, status = ": ".join(str(part) for part in (error.filename, error.strerror or error) if part), 1
    with suppress(OSError):
        await call.error("\n".join(map(defused, message.split("\n"))))
    return status


async def _run_named(call: Invocation) -> int:
    name = call.caller.command
    if name not in NAMES:
        raise StokerError(f"Stoker has no such command; it has {', '.join(NAMES)}")
    command: Command = importlib.import_module(f"{__name__}.{name}").run
    try:
        return await command(call)
    except Answer as answer:
        await call.out(answer.text)
        return 0
