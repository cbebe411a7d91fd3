"""`stoker status`."""

import asyncio
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Self

from rich.text import Text

from stoker.client import Cluster, find_layout
from stoker.errors import Unavailable
from stoker.jobs import LAUNCH_FAILURE, has_ended, node_names, run_seconds
from stoker.layout import Layout
from stoker.leadership import NOT_LEADING, Controller
from stoker.nodes import note_on, summary_state
from stoker.text import counted, legible
from stoker.times import format_duration
from stoker_cli.admin.administering import admitter_without_agent
from stoker_cli.admin.listings import AsJson, print_json, print_table
from stoker_cli.admin.messages import say
from stoker_cli.admin.processes import advice_on_outage
from stoker_cli.format.display import Display
from stoker_cli.format.jobs import JobView, is_uploading
from stoker_cli.format.pulls import describe_pulls
from stoker_cli.format.resources import node_list
from stoker_protos.cluster_pb2 import Node
from stoker_protos.controller_pb2 import ClusterView, JobQuery
from stoker_protos.job_pb2 import PENDING, Job

# The tables are a glance; sinfo, squeue and --json have everything.
MAX_ROWS = 30
_PATIENCE_SECONDS = 1
_LAUNCH_FAILURE_SECONDS = 3600
_COLOURS = {
    "green": ("idle", "RUNNING", "COMPLETED"),
    "cyan": ("mixed", "allocated"),
    "yellow": ("PENDING", "SUSPENDED", "COMPLETING", "completing", "draining", "reserved", "maint"),
}


@dataclass(frozen=True)
class NodeStatus:
    name: str
    state: str
    responding: bool
    cpus: int
    allocated_cpus: int
    memory_mb: int
    allocated_memory_mb: int
    gpus: int
    allocated_gpus: int
    gpu_types: list[str]
    note: str

    @classmethod
    def of(cls, node: Node) -> Self:
        return cls(
            name=node.name,
            state=summary_state(node),
            responding=node.responding,
            cpus=node.cpus,
            allocated_cpus=node.allocated_cpus,
            memory_mb=node.memory_mb,
            allocated_memory_mb=node.allocated_memory_mb,
            gpus=len(node.gpus),
            allocated_gpus=len(node.allocated_gpus),
            gpu_types=sorted({gpu.type for gpu in node.gpus} - {""}),
            note=note_on(node, "; see `stoker gpus`"),
        )

    def row(self) -> list[str | Text]:
        return [
            self.name,
            _coloured(self.state if self.responding else "not responding"),
            f"{self.allocated_cpus}/{self.cpus}",
            f"{self.allocated_memory_mb / 1024:.1f}/{self.memory_mb / 1024:.1f} GB",
            f"{self.allocated_gpus}/{self.gpus} {','.join(self.gpu_types)}" if self.gpus else "-",
            self.note,
        ]


@dataclass(frozen=True)
class JobStatus:
    id: str
    name: str
    state: str
    run_seconds: int
    nodes: list[str]
    reason: str
    explanation: str
    retained_until: float | None
    kept_gpus: int
    # What it waits for on its nodes: images, or its writes to reach a store.
    transfer: str

    @classmethod
    def of(cls, job: Job, display: Display) -> Self:
        view = JobView(job, display)
        return cls(
            id=view.label,
            name=legible(view.name),
            state=view.state,
            run_seconds=int(run_seconds(job, display.now)),
            nodes=node_names(job),
            reason=job.reason,
            explanation=job.explanation,
            retained_until=job.retained_until if has_ended(job) and job.retained_until > display.now else None,
            kept_gpus=view.kept_gpus,
            transfer="uploading its writes" if is_uploading(job) else describe_pulls(job.pulls),
        )

    def row(self, now: float) -> list[str | Text]:
        notes = [self.explanation.removesuffix(".") or self.reason, self.transfer]
        if self.retained_until:
            gpus = f" with {counted(self.kept_gpus, 'GPU')}" if self.kept_gpus else ""
            notes.append(f"retained for {format_duration(self.retained_until - now)}{gpus}")
        elapsed, nodes = format_duration(self.run_seconds), node_list(self.nodes) if self.nodes else "-"
        return [self.id, self.name, _coloured(self.state), elapsed, nodes, "; ".join(filter(None, notes))]


def status(as_json: AsJson = False) -> None:
    """Show the cluster's nodes, and your jobs that wait, run, are retained or could not start."""
    layout = find_layout(os.environ)
    view, own_jobs, pair = asyncio.run(_ask(layout))
    display = Display.of(os.environ, view.name)
    nodes, jobs = [NodeStatus.of(node) for node in view.nodes], [JobStatus.of(job, display) for job in own_jobs]
    if as_json:
        cluster = {"name": view.name, "version": view.version, "directory": str(layout.root), "user": view.caller.name}
        controllers = [{"address": each.address, "leads": each.leads, "role": each.role} for each in pair]
        listed = {"nodes": list(map(asdict, nodes)), "jobs": list(map(asdict, jobs))}
        print_json(cluster | listed | ({"controllers": controllers} if pair else {}))
        return
    say(f"Cluster {view.name}, in {layout.root}, up for {format_duration(max(0, display.now - view.started_at))}")
    if pair:
        say(f"Controllers: {' and '.join(map(str, pair))}")
    nodes.sort(key=lambda node: node.responding and node.state not in ("down", "drained", "draining"))
    _print_some(("NODE", "STATE", "CPUS", "MEMORY", "GPUS", "NOTE"), [node.row() for node in nodes], "node", "sinfo")
    rows = [job.row(display.now) for job in jobs]
    _print_some(("JOB", "NAME", "STATE", "TIME", "NODES", "NOTE"), rows, "job", "squeue --me")
    if not nodes:
        print("\nNo node has joined. Try: stoker invite NODE")
    elif not jobs:
        print("\nYou have no jobs. Try: srun hostname")


async def _ask(layout: Layout) -> tuple[ClusterView, list[Job], list[Controller]]:
    async with Cluster.at(layout, _PATIENCE_SECONDS, admitter_without_agent(layout)) as cluster:
        try:
            view = await cluster.describe_cluster()
            live = await cluster.list_jobs(JobQuery(users=[view.caller.name]))
            latest = await cluster.list_jobs(JobQuery(users=[view.caller.name], include_ended=True, latest=MAX_ROWS))
            kept = await cluster.list_jobs(JobQuery(users=[view.caller.name], include_ended=True, only_retained=True))
            pair = await cluster.controllers()
        except Unavailable as cause:
            raise Unavailable(await _why_away(layout, cluster, cause)) from None
    # Such a job has often no log, and would vanish without a word.
    since = time.time() - _LAUNCH_FAILURE_SECONDS
    unlaunched = (job for job in latest.jobs if job.reason == LAUNCH_FAILURE and job.ended_at > since)
    jobs = {job.id: job for job in (*unlaunched, *kept.jobs, *live.jobs)}.values()
    return view, sorted(jobs, key=lambda job: (has_ended(job), job.state == PENDING, job.id)), pair


async def _why_away(layout: Layout, cluster: Cluster, cause: Unavailable) -> str:
    with suppress(Unavailable):
        if pair := await cluster.controllers():
            return f"no controller has answered: {' and '.join(map(str, pair))}. See their logs"
    return str(cause) if str(cause).startswith(NOT_LEADING) else advice_on_outage(layout)


def _print_some(headings: Sequence[str], rows: list[list[str | Text]], noun: str, command: str) -> None:
    if rows:
        print()
        print_table(headings, rows[:MAX_ROWS])
    if len(rows) > MAX_ROWS:
        say(f"and {counted(len(rows) - MAX_ROWS, f'more {noun}')}: see `{command}`")


def _coloured(state: str) -> Text:
    return Text(state, next((colour for colour, states in _COLOURS.items() if state in states), "red"))
