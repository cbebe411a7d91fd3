"""stoker stacks: where each process of a running job is."""

import asyncio
import os
from typing import Annotated

import typer
from google.protobuf.json_format import MessageToDict
from grpc.aio import AioRpcError

from stoker.client import Cluster, find_layout
from stoker.errors import StokerError
from stoker.jobs import has_ended, state_name
from stoker.stacks import render
from stoker.text import legible
from stoker_cli.admin.choosing import chosen_job
from stoker_cli.admin.listings import AsJson, print_json
from stoker_cli.admin.messages import note
from stoker_protos.controller_pb2 import AccessRequest, JobQuery, Route
from stoker_protos.job_pb2 import PENDING, RUNNING, SUSPENDED
from stoker_protos.tasks_pb2 import StackDump, StacksRequest

_NODE_PATIENCE_SECONDS = 90


def stacks(
    job: Annotated[str | None, typer.Argument(help="A job or array task. Default: your latest running.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show every rank's Python stack, without stopping the job."""
    dumps = asyncio.run(_ask(job))
    answered = {node: dump for node, dump in dumps.items() if isinstance(dump, StackDump)}
    if as_json:
        plainly = {"preserving_proto_field_name": True, "always_print_fields_with_no_presence": True}
        print_json({node: MessageToDict(dump, **plainly) for node, dump in answered.items()})  # type: ignore[arg-type]
    elif answered:
        print("\n\n".join(f"On {legible(node)}\n{render(dump)}" for node, dump in answered.items()))
    for node, cause in dumps.items():
        if isinstance(cause, str):
            note(f"node {node} is left out: {cause}")
    raise typer.Exit(len(answered) < len(dumps))


async def _ask(named: str | None) -> dict[str, StackDump | str]:
    async with Cluster.at(find_layout(os.environ)) as cluster:
        selector = await chosen_job(cluster, named, "running job", JobQuery(states=[RUNNING, SUSPENDED]))
        access = await cluster.access_job(AccessRequest(job=selector))
        job = access.job
        if job.state == PENDING or has_ended(job):
            advice = "; `stoker why` has the stacks that the watchdog took" if job.times_flagged else ""
            raise StokerError(f"job {job.id} is {state_name(job)}, and only a running job has stacks{advice}")
        dumps = await asyncio.gather(*(_ask_node(cluster, route) for route in access.routes))
        return {route.node: dump for route, dump in zip(access.routes, dumps, strict=True)}


async def _ask_node(cluster: Cluster, route: Route) -> StackDump | str:
    try:
        return await cluster.tasks(route).DumpStacks(StacksRequest(permit=route.permit), timeout=_NODE_PATIENCE_SECONDS)
    except AioRpcError as error:
        return error.details() or error.code().name
