"""stoker retained: the jobs that have ended and can still be entered."""

import asyncio
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Annotated, Self

import typer

from stoker.client import Cluster, find_layout
from stoker.jobs import node_names
from stoker.text import counted, legible
from stoker.times import format_duration
from stoker.units import format_bytes
from stoker_cli.admin.listings import AsJson, print_json, print_table
from stoker_cli.format.display import Display
from stoker_cli.format.jobs import JobView
from stoker_cli.format.resources import node_list
from stoker_protos.controller_pb2 import ClusterView, JobQuery
from stoker_protos.job_pb2 import Job

# By job, attempt and node.
_Sizes = Mapping[tuple[int, int, str], int]


@dataclass(frozen=True)
class RetainedJob:
    id: str
    user: str
    name: str
    state: str
    nodes: list[str]
    retained_until: float
    seconds_left: int
    # None until a node has measured it.
    disk_bytes: int | None
    kept_gpus: int
    by_default: bool
    container: str

    @classmethod
    def of(cls, job: Job, display: Display, sizes: _Sizes) -> Self:
        view, nodes = JobView(job, display), node_names(job)
        measured = [sizes[key] for node in nodes if (key := (job.id, job.attempt, node)) in sizes]
        return cls(
            id=view.label,
            user=job.user.name,
            name=legible(view.name),
            state=view.state,
            nodes=nodes,
            retained_until=job.retained_until,
            seconds_left=max(0, round(job.retained_until - display.now)),
            disk_bytes=sum(measured) if measured else None,
            kept_gpus=view.kept_gpus,
            by_default=job.retained_by_default,
            container=legible(view.container),
        )

    def row(self) -> list[str]:
        notes = (self.kept_gpus and f"keeps {counted(self.kept_gpus, 'GPU')}", self.by_default and "by default")
        return [
            *(self.id, self.user, self.name, self.state, node_list(self.nodes), format_duration(self.seconds_left)),
            "-" if self.disk_bytes is None else format_bytes(self.disk_bytes),
            "; ".join(note for note in (*notes, self.container) if note),
        ]


def retained(
    everyone: Annotated[bool, typer.Option("--all", "-a", help="Every user's, not just yours.")] = False,
    as_json: AsJson = False,
) -> None:
    """List retained jobs, with the time that they have left and the disk that they take."""
    view, found = asyncio.run(_ask(everyone))
    display = Display.of(os.environ, view.name)
    sizes = {
        (files.attempt.job_id, files.attempt.number, node.name): files.bytes
        for node in view.nodes
        for files in node.inventory.retained
    }
    jobs = [RetainedJob.of(job, display, sizes) for job in found]
    if as_json:
        print_json(list(map(asdict, jobs)))
    elif jobs:
        print_table(("JOB", "USER", "NAME", "STATE", "NODES", "LEFT", "DISK", "NOTE"), [job.row() for job in jobs])
    else:
        print(f"No job{'' if everyone else ' of yours'} is retained.")


async def _ask(everyone: bool) -> tuple[ClusterView, list[Job]]:
    async with Cluster.at(find_layout(os.environ)) as cluster:
        view = await cluster.describe_cluster(with_retained=True)
        users = [] if everyone else [view.caller.name]
        page = await cluster.list_jobs(JobQuery(users=users, include_ended=True, only_retained=True))
    return view, sorted(page.jobs, key=lambda job: job.id)
