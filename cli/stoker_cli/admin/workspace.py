"""stoker workspace."""

from typing import Annotated

import typer

from stoker.client import Cluster
from stoker.errors import StokerError
from stoker.options import comma_list
from stoker.runs import workspaces
from stoker.runs.workspaces import Workspace
from stoker.text import counted, legible
from stoker_cli.admin.administering import administer
from stoker_cli.admin.experiment import document_of, print_experiments
from stoker_cli.admin.folders import ClusterOption
from stoker_cli.admin.listings import AsJson, print_json, print_table
from stoker_cli.admin.messages import note, say

Name = Annotated[str, typer.Argument(metavar="NAME", parser=legible, help="The workspace.")]
Users = Annotated[list[str], typer.Argument(metavar="USER...", parser=legible, help="Login names.")]

workspace = typer.Typer(help="Group people and their runs. A workspace is an account.", no_args_is_help=True)


@workspace.command()
def create(
    name: Name,
    members: Annotated[
        list[str] | None, typer.Option("--member", "-m", help="Its members; may be repeated. Default: you.")
    ] = None,
    description: Annotated[str, typer.Option(help="One line about it.")] = "",
    directory: ClusterOption = None,
) -> None:
    """Create a workspace. It takes an operator or an admin."""

    async def create_and_find(cluster: Cluster) -> Workspace:
        caller = (await cluster.describe_cluster(brief=True)).caller.name
        users = comma_list(legible(",".join(members or ()))) or [caller]
        await workspaces.create_workspace(cluster, name, users, legible(description))
        return await workspaces.find_workspace(cluster, name)

    created = administer(directory, create_and_find)
    say(f"Created workspace {created.name}, with {', '.join(created.members)}.")
    _tell_of_defaults(created, created.members)


@workspace.command("list")
def list_workspaces(as_json: AsJson = False, directory: ClusterOption = None) -> None:
    """List the workspaces and their members."""
    found = administer(directory, workspaces.list_workspaces)
    if as_json:
        print_json(list(map(_document, found)))
    elif found:
        rows = ((each.name, str(len(each.experiments)), each.description, ", ".join(each.members)) for each in found)
        print_table(("WORKSPACE", "EXPERIMENTS", "DESCRIPTION", "MEMBERS"), rows)
    else:
        note("there are no workspaces; `stoker workspace create NAME` makes one")


@workspace.command()
def show(name: Name, as_json: AsJson = False, directory: ClusterOption = None) -> None:
    """Show a workspace's members and experiments."""
    found = administer(directory, lambda cluster: workspaces.find_workspace(cluster, name))
    if as_json:
        print_json(_document(found))
        return
    facts = {"Workspace": found.name, "Description": found.description, "Members": ", ".join(found.members) or "none"}
    print_table(("", ""), ((label, text) for label, text in facts.items() if text))
    if found.experiments:
        print()
        print_experiments(found.experiments)


@workspace.command()
def delete(
    name: Name,
    force: Annotated[bool, typer.Option("--force", help="Even if its experiments have runs.")] = False,
    directory: ClusterOption = None,
) -> None:
    """Delete a workspace with its account and its experiments. Their runs stay with their owners."""
    found = administer(directory, lambda cluster: workspaces.find_workspace(cluster, name))
    if (runs := sum(experiment.runs for experiment in found.experiments)) and not force:
        raise StokerError(f"the experiments of {found.name} have {counted(runs, 'run')}; --force leaves those in none")
    administer(directory, lambda cluster: workspaces.delete_workspace(cluster, name))
    say(f"Deleted workspace {found.name}.")


@workspace.command()
def add(name: Name, users: Users, directory: ClusterOption = None) -> None:
    """Add members to a workspace."""
    administer(directory, lambda cluster: workspaces.add_members(cluster, name, users))
    _tell_of_defaults(_show_members(name, directory), users)


@workspace.command()
def remove(name: Name, users: Users, directory: ClusterOption = None) -> None:
    """Remove members from a workspace."""
    administer(directory, lambda cluster: workspaces.remove_members(cluster, name, users))
    _show_members(name, directory)


def _show_members(name: str, directory: ClusterOption) -> Workspace:
    found = administer(directory, lambda cluster: workspaces.find_workspace(cluster, name))
    say(f"The members of {found.name}: {', '.join(found.members) or 'none'}.")
    return found


def _tell_of_defaults(found: Workspace, users: list[str]) -> None:
    if first := [user for user in found.default_of if user in users]:
        say(f"Jobs of {', '.join(first)} go there unless they name another workspace or account.")


def _document(found: Workspace) -> dict[str, object]:
    return vars(found) | {"experiments": list(map(document_of, found.experiments))}
