"""stoker cp: copy a file or a folder out of a running or retained job."""

import os
import posixpath
from contextlib import closing
from functools import partial
from typing import Annotated

import grpc
import typer

from stoker.channels import error_of
from stoker.client import find_layout
from stoker.errors import StokerError
from stoker.spelling import quoted
from stoker.text import encode, legible
from stoker_cli.admin.entering import NodeOption, NoMountsOption, StepOption, find_entrance
from stoker_cli.admin.tree_writer import TreeWriter
from stoker_cli.invocation import Invocation
from stoker_cli.process import run_in_process
from stoker_protos.tasks_pb2 import TreeRequest


def cp(
    source: Annotated[
        str,
        typer.Argument(
            metavar="JOB:PATH",
            help="A path as the job saw it, which may begin with $TMPDIR. Without JOB: your latest such job.",
        ),
    ],
    destination: Annotated[str, typer.Argument(metavar="DEST", help="A folder to copy into, or a new name.")] = ".",
    node: NodeOption = None,
    step: StepOption = None,
    no_mounts: NoMountsOption = False,
) -> None:
    """Copy a file or a folder out of a running or retained job."""
    job, colon, path = source.partition(":")
    if not colon or not path or "/" in job:
        raise StokerError(f"{quoted(source)} is not in a job; write it as in: stoker cp 7:/tmp/core .")
    place = _place_for(encode(path), encode(destination))
    copy = partial(_copy, job or None, node, step, no_mounts, encode(path), place)
    raise typer.Exit(run_in_process("stoker", copy, find_layout(os.environ)))


def _place_for(source: bytes, destination: bytes) -> bytes:
    """As with cp, a source that ends in "." has its contents copied. The node has no say in the name."""
    if not os.path.isdir(destination):
        if destination.endswith(b"/") or not destination:
            raise StokerError(f"there is no folder {quoted(legible(destination))}; make it first")
        return os.path.realpath(destination)
    name = b"TMPDIR" if source.rstrip(b"/") == b"$TMPDIR" else posixpath.basename(source.rstrip(b"/"))
    folder = os.path.realpath(destination)
    return folder if name in (b"", b".", b"..") else os.path.join(folder, name)


async def _copy(
    job: str | None, node: str | None, step: str | None, no_mounts: bool, path: bytes, place: bytes, call: Invocation
) -> int:
    entrance = await find_entrance(call.cluster, job, node, step)
    request = TreeRequest(permit=entrance.route.permit, path=path, step_id=entrance.step_id, no_mounts=no_mounts)
    status = 0
    with closing(TreeWriter(place, call.caller.umask)) as writer:
        try:
            async for part in call.cluster.tasks(entrance.route).ReadTree(request):
                if problem := writer.take(part):
                    await call.error(legible(problem))
                    status = 1
        except grpc.aio.AioRpcError as failure:
            raise StokerError(f"job {entrance.job.id}: {entrance.explain(error_of(failure))}") from None
        writer.finish()
    return status
