"""How `stoker shell`, `cp` and `forward` are told which job to enter."""

from typing import Annotated

import typer

from stoker import selectors
from stoker.client import Cluster
from stoker.client.entrance import Entrance, entrance_to
from stoker.errors import StokerError
from stoker.jobs import step_name
from stoker_cli.admin.choosing import chosen_job
from stoker_cli.steps.lookup import job_part, one_selector
from stoker_protos.controller_pb2 import JobQuery
from stoker_protos.job_pb2 import RUNNING

NodeOption = Annotated[str | None, typer.Option(help="Which of the job's nodes. Default: its first.")]
StepOption = Annotated[
    str | None, typer.Option(help="Whose container: a step's number, or batch. Default: the first that failed.")
]
NoMountsOption = Annotated[
    bool, typer.Option("--no-mounts", help="In a retained job, do without its volumes and --container-mounts.")
]


async def find_entrance(cluster: Cluster, named: str | None, node: str | None, step: str | None = None) -> Entrance:
    """The job may be named with its step, as in 7.2."""
    if named is not None and (selector := one_selector(named)).HasField("step_id"):
        if step is not None:
            raise StokerError(f"{named} names a step already; leave out --step")
        named, step = selectors.describe(job_part(selector)), step_name(selector.step_id)
    suitable = JobQuery(states=[RUNNING]), JobQuery(include_ended=True, only_retained=True)
    selector = await chosen_job(cluster, named, "running or retained job; --retain=1h keeps one", *suitable)
    return await entrance_to(cluster, selector, node, step)
