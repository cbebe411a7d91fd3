"""Workspaces, which are the accounts of sacctmgr seen as groups of people."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from stoker.accounts import Tree
from stoker.client import Cluster
from stoker.errors import NotFound, StokerError
from stoker.quotas import ROOT
from stoker.runs.names import workspace_named
from stoker.spelling import nearest, quoted
from stoker_protos.runs_pb2 import Experiment
from stoker_protos.sharing_pb2 import AccountsChange, Association


@dataclass(frozen=True)
class Workspace:
    name: str
    description: str
    members: list[str]
    # Those of them whose jobs go here unless they name another.
    default_of: list[str]
    # None are shown to one who is neither a member nor an operator.
    experiments: list[Experiment]


async def list_workspaces(cluster: Cluster) -> list[Workspace]:
    tree, experiments = Tree(await cluster.get_accounts()), (await cluster.list_experiments()).experiments
    found = {
        name: Workspace(name, association.description, [], [], [])
        for (name, user), association in sorted(tree.associations.items())
        if not user and name != ROOT
    }
    for name, user in sorted(tree.associations):
        if user and name in found:
            found[name].members.append(user)
            if tree.defaults[user] == name:
                found[name].default_of.append(user)
    for experiment in experiments:
        if experiment.workspace in found:
            found[experiment.workspace].experiments.append(experiment)
    return list(found.values())


async def find_workspace(cluster: Cluster, name: str) -> Workspace:
    workspaces = {workspace.name: workspace for workspace in await list_workspaces(cluster)}
    if name.lower() not in workspaces:
        raise _unknown(name, workspaces)
    return workspaces[name.lower()]


async def default_workspace(cluster: Cluster) -> str:
    """Where the caller's runs go unless they name another. Empty for none."""
    caller = (await cluster.describe_cluster(brief=True)).caller.name
    return workspace_named(Tree(await cluster.get_accounts()).defaults.get(caller, ""))


async def list_experiments(cluster: Cluster, workspace: str | None = None) -> list[Experiment]:
    """Those that the caller may see: all, or one workspace's."""
    experiments = (await cluster.list_experiments()).experiments
    found = [each for each in experiments if workspace is None or each.workspace == workspace_named(workspace)]
    if not found and workspace and workspace_named(workspace):
        await find_workspace(cluster, workspace)
    return found


async def find_experiment(cluster: Cluster, name: str, workspace: str | None = None) -> Experiment:
    """With no workspace given, the name must be in the caller's default one or else in only one."""
    caller = (await cluster.describe_cluster(brief=True)).caller.name
    # An admin also sees those that are other users' alone.
    known = [each for each in await list_experiments(cluster, workspace) if each.workspace or each.created_by == caller]
    found = {each.workspace: each for each in known if each.name == name}
    if not found:
        close = nearest(name, (each.name for each in known))
        advice = f"did you mean {close}?" if close else "`stoker experiment list` shows them"
        raise NotFound(f"there is no experiment {quoted(name)}; {advice}")
    home = await default_workspace(cluster) if len(found) > 1 else next(iter(found))
    if home not in found:
        raise StokerError(f"there is an experiment {name} in each of {', '.join(found)}; give --workspace")
    return found[home]


async def create_workspace(cluster: Cluster, name: str, members: Sequence[str], description: str = "") -> None:
    def plan(tree: Tree) -> AccountsChange:
        if (name.lower(), "") in tree.associations:
            raise StokerError(f"there is already an account {name.lower()}; `stoker workspace list` shows them all")
        account = Association(account=name.lower(), parent=ROOT, description=description, organization=name.lower())
        return AccountsChange(save=[account, *(Association(account=name.lower(), user=user) for user in members)])

    await _change(cluster, plan)


async def delete_workspace(cluster: Cluster, name: str) -> None:
    """The controller deletes its experiments with it."""

    def plan(tree: Tree) -> AccountsChange:
        account = _existing(tree, name)
        return AccountsChange(remove=[each for each in tree.associations.values() if each.account == account])

    await _change(cluster, plan)


async def add_members(cluster: Cluster, name: str, users: Sequence[str]) -> None:
    def plan(tree: Tree) -> AccountsChange:
        account = _existing(tree, name)
        # Saving a member again would wipe out their shares and limits.
        new = [user for user in users if (account, user) not in tree.associations]
        return AccountsChange(save=[Association(account=account, user=user) for user in new])

    await _change(cluster, plan)


async def remove_members(cluster: Cluster, name: str, users: Sequence[str]) -> None:
    def plan(tree: Tree) -> AccountsChange:
        account = _existing(tree, name)
        if strangers := [user for user in users if not user or (account, user) not in tree.associations]:
            raise NotFound(f"{quoted(strangers[0])} is not a member of {account}")
        return AccountsChange(remove=[Association(account=account, user=user) for user in users])

    await _change(cluster, plan)


async def _change(cluster: Cluster, plan: Callable[[Tree], AccountsChange]) -> None:
    """Planned again if another change has come first."""
    while True:
        tree = Tree(await cluster.get_accounts())
        change = plan(tree)
        change.revision = tree.record.revision
        if not (await cluster.change_accounts(change)).outdated:
            return


def _existing(tree: Tree, name: str) -> str:
    names = [account for account, user in tree.associations if not user and account != ROOT]
    if name.lower() not in names:
        raise _unknown(name, names)
    return name.lower()


def _unknown(name: str, names: Iterable[str]) -> NotFound:
    advice = f"did you mean {close}?" if (close := nearest(name, names)) else "`stoker workspace list` shows them"
    return NotFound(f"there is no workspace {quoted(name)}; {advice}")
