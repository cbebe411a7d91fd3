"""stoker shell: enter a running or retained job."""

import os
import sys
import time
from collections.abc import Sequence
from functools import partial
from typing import Annotated

import grpc
import typer

from stoker import hostlist
from stoker.channels import error_of
from stoker.client import find_layout
from stoker.environment import as_entries
from stoker.errors import StokerError, Unavailable
from stoker.jobs import attempt_of, has_ended, node_names, state_name
from stoker.text import encode
from stoker_cli.admin.choosing import chosen_job
from stoker_cli.background import in_background
from stoker_cli.invocation import STDIN, STDOUT, Invocation
from stoker_cli.process import run_in_process
from stoker_cli.progress import Progress
from stoker_cli.steps import signals
from stoker_cli.steps.attachment import Attachment, Manner, Target, terminal_of
from stoker_protos.controller_pb2 import Access, AccessRequest, JobQuery, JobWait, Route
from stoker_protos.job_pb2 import PENDING, RUNNING
from stoker_protos.tasks_pb2 import ShellRequest

# These describe the caller's terminal, which need not be the one that the job was submitted from.
_TERMINAL_VARIABLES = ("TERM", "COLORTERM")


def shell(
    words: Annotated[
        list[str] | None,
        typer.Argument(metavar="[JOB] [-- COMMAND...]", help="Default: your latest such job, and your login shell."),
    ] = None,
    node: Annotated[str | None, typer.Option(help="Which of the job's nodes. Default: its first.")] = None,
) -> None:
    """Open a shell, or run a command, in a running or retained job."""
    job, command = _split(words or [], sys.argv)
    raise typer.Exit(run_in_process("stoker", partial(_enter, job, node, command), find_layout(os.environ)))


def _split(words: Sequence[str], argv: Sequence[str]) -> tuple[str | None, Sequence[str]]:
    """The job and the command. Typer drops the "--" between them, so it is looked for in `argv`."""
    command = argv[argv.index("--") + 1 :] if "--" in argv else []
    jobs = words[: len(words) - len(command)]
    if len(jobs) > 1:
        raise StokerError(f"a command goes after --, as in: stoker shell {jobs[0]} -- {' '.join(jobs[1:])}")
    return next(iter(jobs), None), command


async def _enter(named: str | None, node: str | None, command: Sequence[str], call: Invocation) -> int:
    access = await _access(call, named)
    route = _route(access, node)
    on_terminal = {STDIN, STDOUT} <= call.caller.terminals
    environ = call.caller.environ
    request = ShellRequest(
        permit=route.permit,
        arguments=map(encode, command),
        terminal=await terminal_of(call) if on_terminal else None,
        environment=as_entries({name: environ[name] for name in _TERMINAL_VARIABLES if name in environ}),
    )
    await call.catch(signals.CAUGHT)
    try:
        opened = await call.cluster.tasks(route).OpenShell(request, timeout=call.cluster.patience)
    except grpc.aio.AioRpcError as failure:
        raise StokerError(f"cannot enter job {access.job.id} on {route.node}: {error_of(failure)}") from None
    target = Target(attempt_of(access.job), opened.step_id, {route.node: [0]}, [route])
    manner = Manner(stdin_nodes=[route.node], raw_terminal=on_terminal)
    attachment = Attachment(call, Progress(call), target, manner)
    async with in_background(signals.relay_plainly(call, attachment)):
        return await attachment.run()


async def _access(call: Invocation, named: str | None) -> Access:
    suitable = JobQuery(states=[RUNNING]), JobQuery(include_ended=True, only_retained=True)
    selector = await chosen_job(call.cluster, named, "running or retained job; --retain=1h keeps one", *suitable)
    access = await call.cluster.access_job(AccessRequest(job=selector))
    job = access.job
    if job.state == PENDING:
        raise StokerError(f"job {job.id} has not started ({job.reason or 'None'})")
    if has_ended(job) and job.retained_until <= time.time():
        why = "its retention has ended" if job.retained_until else "was not retained; next time give --retain=1h"
        raise StokerError(f"job {job.id} is {state_name(job)}, and {why}")
    if job.preparing_nodes or job.completing_nodes:
        # A process started now would come before the prolog, or die with the job's own.
        await call.cluster.await_job(job.id, JobWait.CLEANED_UP if job.completing_nodes else JobWait.STARTED)
        return await call.cluster.access_job(AccessRequest(job=selector))
    return access


def _route(access: Access, node: str | None) -> Route:
    route = next((route for route in access.routes if node in (None, route.node)), None)
    if route is None:
        raise StokerError(f"job {access.job.id} is not on {node}, but on {hostlist.fold(node_names(access.job))}")
    if not route.reachable:
        raise Unavailable(f"{route.node} is down or not responding; sinfo -R says why")
    return route
