"""`stoker rerun`."""

from typing import Annotated

import typer

from stoker.client import Cluster
from stoker.runs.names import parse_flag
from stoker.runs.queries import find_run
from stoker.training.origin import Origin
from stoker.training.repeating import repetition
from stoker_cli.admin.following import launch
from stoker_protos.controller_pb2 import Submission


def rerun(
    job: Annotated[int | None, typer.Argument(min=1, max=2**32 - 1, help="A run. Default: your latest.")] = None,
    flag: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="Change or add this flag; may be repeated.")
    ] = None,
    detach: Annotated[bool, typer.Option("--detach", help="Return once it is queued.")] = False,
    parsable: Annotated[bool, typer.Option("--parsable", help="Print the job's id alone, and return.")] = False,
) -> None:
    """Repeat a run exactly: its snapshot, options, variables and flags."""
    flags = {parsed.name: parsed.value for parsed in map(parse_flag, flag or ())}

    async def prepared(cluster: Cluster, origin: Origin) -> Submission:
        return await repetition(cluster, job or (await find_run(cluster, None)).job.id, flags, origin)

    raise typer.Exit(launch(prepared, detach or parsable, parsable))
