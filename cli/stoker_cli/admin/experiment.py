"""stoker experiment."""

import os
from collections.abc import Sequence
from typing import Annotated

import typer

from stoker.client import Cluster
from stoker.errors import StokerError
from stoker.runs import table, workspaces
from stoker.text import counted, legible
from stoker.times import format_moment, zone_of
from stoker_cli.admin.administering import administer
from stoker_cli.admin.folders import ClusterOption
from stoker_cli.admin.listings import AsJson, print_json, print_table
from stoker_cli.admin.messages import note, say
from stoker_cli.admin.run_table import SHOWN_RUNS, print_runs
from stoker_protos.runs_pb2 import Experiment, ExperimentChange, RunQuery

Name = Annotated[str, typer.Argument(metavar="NAME", parser=legible, help="The experiment.")]
InWorkspace = Annotated[str | None, typer.Option("--workspace", "-w", metavar="NAME", parser=legible)]

experiment = typer.Typer(help="Group runs under a name, in a workspace or on your own.", no_args_is_help=True)


@experiment.command()
def create(
    name: Name,
    workspace: InWorkspace = None,
    description: Annotated[str, typer.Option(help="One line about it.")] = "",
    directory: ClusterOption = None,
) -> None:
    """Create an experiment, in your default workspace unless you name one. A run that names a new one does so too."""
    home = administer(directory, workspaces.default_workspace) if workspace is None else workspace
    new = Experiment(workspace=home, name=name, description=legible(description))
    administer(directory, lambda cluster: cluster.change_experiment(ExperimentChange(experiment=new)))
    say(f"Created experiment {name}{f' in workspace {home}' if home else ''}.")


@experiment.command("list")
def list_experiments(workspace: InWorkspace = None, as_json: AsJson = False, directory: ClusterOption = None) -> None:
    """List your experiments, and those of your workspaces."""
    found = administer(directory, lambda cluster: workspaces.list_experiments(cluster, workspace))
    if as_json:
        print_json(list(map(document_of, found)))
    elif found:
        print_experiments(found)
    else:
        note("there are no experiments; `stoker train --experiment NAME` starts one")


@experiment.command()
def show(name: Name, workspace: InWorkspace = None, as_json: AsJson = False, directory: ClusterOption = None) -> None:
    """Show an experiment and its latest runs."""
    found = administer(directory, lambda cluster: workspaces.find_experiment(cluster, name, workspace))
    owners = [] if found.workspace else [found.created_by]
    query = RunQuery(workspace=found.workspace, experiment=found.name, users=owners, limit=SHOWN_RUNS)
    latest = administer(directory, lambda cluster: cluster.list_runs(query)).runs
    if as_json:
        print_json(document_of(found) | {"latest_runs": list(map(table.as_document, latest))})
        return
    creator = f" by {found.created_by}" if found.created_by else ""
    facts = {
        "Experiment": found.name,
        "Workspace": found.workspace,
        "Description": found.description,
        "Created": format_moment(found.created_at, zone_of(os.environ)) + creator,
        "Runs": _run_count(found),
    }
    print_table(("", ""), ((label, text) for label, text in facts.items() if text))
    if latest:
        print()
        print_runs(latest)


@experiment.command()
def delete(
    name: Name,
    workspace: InWorkspace = None,
    force: Annotated[bool, typer.Option("--force", help="Even if it has runs.")] = False,
    directory: ClusterOption = None,
) -> None:
    """Delete an experiment. Its runs stay, in no experiment."""

    async def find_and_delete(cluster: Cluster) -> None:
        found = await workspaces.find_experiment(cluster, name, workspace)
        if found.runs and not force:
            raise StokerError(f"experiment {name} has {counted(found.runs, 'run')}; --force leaves those in none")
        await cluster.change_experiment(ExperimentChange(experiment=found, delete=True))

    administer(directory, find_and_delete)
    say(f"Deleted experiment {name}.")


def print_experiments(experiments: Sequence[Experiment]) -> None:
    zone = zone_of(os.environ)
    rows = (
        (
            each.name,
            each.workspace or f"({each.created_by})",
            _run_count(each),
            format_moment(each.last_submitted_at, zone) if each.runs else "-",
            each.description,
        )
        for each in experiments
    )
    print_table(("EXPERIMENT", "WORKSPACE", "RUNS", "LATEST", "DESCRIPTION"), rows)


def document_of(found: Experiment) -> dict[str, object]:
    return {
        "name": found.name,
        "workspace": found.workspace or None,
        "description": found.description,
        "created_by": found.created_by or None,
        "created_at": found.created_at,
        "runs": found.runs,
        "live_runs": found.live_runs,
        "last_submitted_at": found.last_submitted_at or None,
    }


def _run_count(found: Experiment) -> str:
    return f"{found.runs} ({found.live_runs} live)" if found.live_runs else str(found.runs)
