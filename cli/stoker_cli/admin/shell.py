"""stoker shell: enter a running or retained job."""

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import grpc
import typer

from stoker.channels import error_of
from stoker.client import find_layout
from stoker.client.entrance import Entrance
from stoker.environment import as_entries
from stoker.errors import StokerError
from stoker.jobs import attempt_of
from stoker.text import encode
from stoker.times import parse_minutes
from stoker_cli import uploads
from stoker_cli.admin.borrowing import borrowed_gpus
from stoker_cli.admin.entering import NodeOption, NoMountsOption, StepOption, find_entrance
from stoker_cli.background import in_background
from stoker_cli.invocation import STDIN, STDOUT, Invocation
from stoker_cli.process import run_in_process
from stoker_cli.progress import Progress
from stoker_cli.steps import signals
from stoker_cli.steps.attachment import Attachment, Manner, Target, terminal_of
from stoker_protos.tasks_pb2 import ShellRequest

# These describe the caller's terminal, which need not be the one that the job was submitted from.
_TERMINAL_VARIABLES = ("TERM", "COLORTERM")


def shell(
    words: Annotated[
        list[str] | None,
        typer.Argument(metavar="[JOB] [-- COMMAND...]", help="Default: your latest such job, and your login shell."),
    ] = None,
    node: NodeOption = None,
    step: StepOption = None,
    no_mounts: NoMountsOption = False,
    gpus: Annotated[int, typer.Option(min=0, max=1024, help="Queue for this many GPUs on that node.")] = 0,
    time: Annotated[
        str | None, typer.Option(help="With --gpus, the time limit. Default: while the job is retained.")
    ] = None,
) -> None:
    """Open a shell, or run a command, in a running or retained job."""
    job, command = _split(words or [], sys.argv)
    if time is not None and not gpus:
        raise StokerError("--time limits how long GPUs are held; give it with --gpus")
    wish = _Shell(job, node, step, no_mounts, command, gpus, None if time is None else parse_minutes(time))
    raise typer.Exit(run_in_process("stoker", wish.run, find_layout(os.environ)))


def _split(words: Sequence[str], argv: Sequence[str]) -> tuple[str | None, Sequence[str]]:
    """The job and the command. Typer drops the "--" between them, so it is looked for in `argv`."""
    command = argv[argv.index("--") + 1 :] if "--" in argv else []
    jobs = words[: len(words) - len(command)]
    if len(jobs) > 1:
        raise StokerError(f"a command goes after --, as in: stoker shell {jobs[0]} -- {' '.join(jobs[1:])}")
    return next(iter(jobs), None), command


@dataclass(frozen=True)
class _Shell:
    job: str | None
    node: str | None
    step: str | None
    no_mounts: bool
    command: Sequence[str]
    gpus: int
    minutes: int | None

    async def run(self, call: Invocation) -> int:
        entrance = await find_entrance(call.cluster, self.job, self.node, self.step)
        if not self.gpus:
            step_id, status = await self._enter(call, entrance)
        else:
            async with borrowed_gpus(call, entrance, self.gpus, self.minutes) as lender_permit:
                step_id, status = await self._enter(call, await entrance.renewed(call.cluster), lender_permit)
        if entrance.may_leave_uploads and not self.no_mounts:
            await uploads.await_with_remark(call, entrance.job.id, entrance.await_uploads(call.cluster, step_id))
        return status

    async def _enter(self, call: Invocation, entrance: Entrance, lender_permit: bytes = b"") -> tuple[int, int]:
        """Returns the shell's step id and its exit status."""
        route, environ = entrance.route, call.caller.environ
        on_terminal = {STDIN, STDOUT} <= call.caller.terminals
        request = ShellRequest(
            permit=route.permit,
            arguments=map(encode, self.command),
            terminal=await terminal_of(call) if on_terminal else None,
            environment=as_entries({name: environ[name] for name in _TERMINAL_VARIABLES if name in environ}),
            step_id=entrance.step_id,
            lender_permit=lender_permit,
            no_mounts=self.no_mounts,
        )
        try:
            # With no deadline, since mounting a job's volumes again may take long. A signal ends the wait.
            opened = await call.cluster.tasks(route).OpenShell(request)
        except grpc.aio.AioRpcError as failure:
            cause = entrance.explain(error_of(failure))
            raise StokerError(f"cannot enter job {entrance.job.id} on {route.node}: {cause}") from None
        await call.catch(signals.CAUGHT)
        target = Target(attempt_of(entrance.job), opened.step_id, {route.node: [0]}, [route])
        manner = Manner(stdin_nodes=[route.node], raw_terminal=on_terminal)
        attachment = Attachment(call, Progress(call), target, manner)
        async with in_background(signals.relay_plainly(call, attachment)):
            return opened.step_id, await attachment.run()
