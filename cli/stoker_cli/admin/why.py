"""`stoker why`."""

import asyncio
import os
import sys
from typing import Annotated

import typer
from rich.console import Console

from stoker.client import Cluster, find_layout, usage
from stoker.times import zone_of
from stoker.why.document import document
from stoker.why.text import render
from stoker_cli.admin.choosing import chosen_job
from stoker_cli.admin.listings import AsJson, print_json
from stoker_cli.steps.lookup import one_selector
from stoker_protos.controller_pb2 import JobQuery
from stoker_protos.why_pb2 import Explanation

_MOST_COLUMNS = 120


def why(
    job: Annotated[str | None, typer.Argument(help="A job, an array or its tasks. Default: your latest.")] = None,
    as_json: AsJson = False,
) -> None:
    """Say why a job waits and what would start it, or why it ended and what to do next."""
    answer = asyncio.run(_ask(job))
    if as_json:
        print_json(document(answer))
        return
    console = Console(soft_wrap=True)
    columns = min(console.width, _MOST_COLUMNS) if sys.stdout.isatty() else _MOST_COLUMNS
    with console.capture() as captured:
        for line in render(answer, zone_of(os.environ), columns):
            console.print(line)
    print(captured.get(), end="")


async def _ask(named: str | None) -> Explanation:
    async with Cluster.at(find_layout(os.environ)) as cluster:
        selector = await chosen_job(cluster, named, "job yet", JobQuery(include_ended=True))
        answer = await cluster.explain(selector)
        array_id, is_task, _ = answer.job.partition("_")
        if named is None and is_task and int(array_id) != selector.job_id:
            # What they submitted last is the array.
            answer = await cluster.explain(selector := one_selector(array_id))
        await usage.complete(cluster, selector, answer)
        return answer
