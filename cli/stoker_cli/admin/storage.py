"""stoker storage: what your snapshots and results take of the artifact store, and making room there."""

import os
from collections import defaultdict
from functools import partial
from typing import Annotated

import typer

from stoker import clock
from stoker.artifacts.spaces import describe_space, drop_trees
from stoker.client import Cluster, find_layout
from stoker.errors import StokerError
from stoker.text import counted
from stoker.times import format_duration, format_moment, parse_period, zone_of
from stoker.units import format_bytes
from stoker_cli.admin.choosing import chosen_run
from stoker_cli.admin.listings import AsJson, print_json, print_table
from stoker_cli.admin.messages import note, say
from stoker_cli.invocation import Invocation
from stoker_cli.process import run_in_process
from stoker_protos.artifacts_pb2 import Space, Tree
from stoker_protos.runs_pb2 import RunQuery

_ROWS = 20
_JOBS_IN_A_ROW = 8


def storage(
    jobs: Annotated[list[str] | None, typer.Argument(metavar="[JOB]...", help="With --free: these runs.")] = None,
    free: Annotated[
        bool, typer.Option("--free", help="Delete the results and snapshots chosen, and unfinished uploads.")
    ] = False,
    older_than: Annotated[
        str | None, typer.Option(metavar="TIME", help="With --free: all that was not used for this long, as in 30d.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show how much of your quota your snapshots and results take, or free some of it."""
    if not free and (jobs or older_than is not None):
        raise StokerError("jobs and --older-than choose what to delete, so they need --free")
    if free and as_json:
        raise StokerError("--json is for the listing; leave it out with --free")
    age = None if older_than is None else parse_period(older_than)
    command = partial(_free, jobs or [], age) if free else partial(_show, as_json)
    raise typer.Exit(run_in_process("stoker", command, find_layout(os.environ)))


async def _show(as_json: bool, call: Invocation) -> int:
    space, jobs = await describe_space(call.cluster, with_trees=True), await _jobs_by_tree(call.cluster)
    trees = sorted(space.trees, key=lambda tree: -tree.bytes)
    if as_json:
        limits = {
            name: getattr(space, name) or None for name in ("quota_bytes", "expiry_seconds", "max_snapshot_bytes")
        }
        kept = [_document(tree, jobs[tree.digest]) for tree in trees]
        print_json({"used_bytes": space.used_bytes, **limits, "kept": kept})
        return 0
    say(_use(space))
    if trees:
        rows = [_row(tree, jobs[tree.digest]) for tree in trees[:_ROWS]]
        print_table(("SIZE", "FILES", "KIND", "LAST USED", "JOBS"), rows)
        more = f"{len(trees) - _ROWS} smaller ones are in --json. " if len(trees) > _ROWS else ""
        say(f"{more}Files that are alike count once. To make room: stoker storage --free JOB..., or --older-than 30d")
    return 0


async def _free(named: list[str], age: int | None, call: Invocation) -> int:
    cluster, jobs = call.cluster, await _jobs_by_tree(call.cluster)
    chosen = {(await chosen_run(cluster, name)).job.id for name in named}
    if foreign := chosen - set().union(*jobs.values()):
        raise StokerError(f"job {min(foreign)} has nothing in your part of the artifact store")
    # A snapshot stays for the other runs that were made from it.
    doomed = {tree for tree, users in jobs.items() if users <= chosen}
    if age is not None:
        kept = (await describe_space(cluster, with_trees=True)).trees
        doomed |= {tree.digest for tree in kept if tree.used_at <= clock.now() - age}
    dropped = await drop_trees(cluster, doomed)
    if dropped.needed_by:
        note(f"kept what these jobs still need: {_some(set(dropped.needed_by))}")
    say(f"Freed {format_bytes(dropped.freed_bytes)}. {_use(await describe_space(cluster))}")
    return 0


async def _jobs_by_tree(cluster: Cluster) -> defaultdict[str, set[int]]:
    caller = (await cluster.describe_cluster(brief=True)).caller.name
    jobs: defaultdict[str, set[int]] = defaultdict(set)
    for run in (await cluster.list_runs(RunQuery(users=[caller]))).runs:
        for tree in filter(None, (run.job.request.snapshot, *(results.tree for results in run.results))):
            jobs[tree].add(run.job.id)
    return jobs


def _use(space: Space) -> str:
    quota = f" of {format_bytes(space.quota_bytes)}" if space.quota_bytes else ", and have no quota"
    days, rest = divmod(space.expiry_seconds, 24 * 3600)
    life = format_duration(space.expiry_seconds) if rest else counted(days, "day")
    expiry = f" What has not been used for {life} expires." if space.expiry_seconds else ""
    return f"You use {format_bytes(space.used_bytes)}{quota}.{expiry}"


def _row(tree: Space.Kept, jobs: set[int]) -> list[str]:
    used = f"needed by {tree.needed_by}" if tree.needed_by else format_moment(tree.used_at, zone_of(os.environ))
    return [format_bytes(tree.bytes), str(tree.files), Tree.Kind.Name(tree.kind).lower(), used, _some(jobs) or "-"]


def _document(tree: Space.Kept, jobs: set[int]) -> dict[str, object]:
    return {
        "id": tree.digest,
        "kind": Tree.Kind.Name(tree.kind).lower(),
        "files": tree.files,
        "bytes": tree.bytes,
        "used_at": tree.used_at,
        "jobs": sorted(jobs),
        "needed_by": tree.needed_by or None,
    }


def _some(jobs: set[int]) -> str:
    more = f" and {len(jobs) - _JOBS_IN_A_ROW} more" if len(jobs) > _JOBS_IN_A_ROW else ""
    return " ".join(map(str, sorted(jobs)[:_JOBS_IN_A_ROW])) + more
