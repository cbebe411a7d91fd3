"""stoker files: what is in a run's output folder."""

import os
from functools import partial
from typing import Annotated

import typer

from stoker.artifacts import trees
from stoker.artifacts.results import open_results
from stoker.client import find_layout
from stoker.jobs import state_name
from stoker.text import decode, legible
from stoker.times import format_moment, zone_of
from stoker.units import format_bytes
from stoker_cli.admin.choosing import chosen_run
from stoker_cli.admin.listings import AsJson, print_json, print_table
from stoker_cli.admin.messages import note, say
from stoker_cli.invocation import Invocation
from stoker_cli.process import run_in_process
from stoker_protos.artifacts_pb2 import Tree


def files(
    job: Annotated[str | None, typer.Argument(help="A run's job or array task. Default: your latest run.")] = None,
    as_json: AsJson = False,
) -> None:
    """List a run's logs and what it has saved, while it runs or afterwards."""
    raise typer.Exit(run_in_process("stoker", partial(_list, job, as_json), find_layout(os.environ)))


async def _list(named: str | None, as_json: bool, call: Invocation) -> int:
    results = await open_results(call.cluster, (await chosen_run(call.cluster, named)).job.id)
    entries, zone = results.entries.values(), zone_of(os.environ)
    if as_json:
        print_json(list(map(_document, entries)))
    elif entries:
        rows = [(_size(entry), format_moment(entry.modified_at, zone), _name(entry)) for entry in entries]
        print_table(("SIZE", "MODIFIED", "NAME"), rows)
    elif not results.warnings:
        say(f"Job {results.job.id} has no files: it is {state_name(results.job)}.")
    for warning in results.warnings:
        note(warning)
    return 1 if results.warnings else 0


def _size(entry: Tree.Entry) -> str:
    return format_bytes(entry.size) if entry.kind == trees.FILE else "-"


def _name(entry: Tree.Entry) -> str:
    ending = {trees.FOLDER: b"/", trees.LINK: b" -> " + entry.link_target}.get(entry.kind, b"")
    return legible(entry.path + ending)


def _document(entry: Tree.Entry) -> dict[str, object]:
    return {
        "name": decode(entry.path),
        "kind": Tree.Entry.Kind.Name(entry.kind).lower(),
        "size": entry.size,
        "modified_at": entry.modified_at,
        "sha256": entry.digest or None,
        "link_target": decode(entry.link_target) or None,
    }
