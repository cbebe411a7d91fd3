"""Creating and deleting experiments. One also exists for as long as any run names it."""

from stoker.errors import NotFound, NotPermitted, StokerError
from stoker.runs.names import checked_name
from stoker.spelling import quoted
from stoker.text import defused
from stoker_protos.runs_pb2 import Experiment
from stoker_scheduler.core.cluster import Cluster
from stoker_scheduler.core.events import Caller
from stoker_scheduler.store import runs
from stoker_scheduler.store.sql import Writer

MAX_EXPERIMENTS = 10_000
_LONGEST_DESCRIPTION = 256


def create(sql: Writer, cluster: Cluster, caller: Caller, experiment: Experiment) -> None:
    """One that runs have only named so far may still be created, which gives it its description."""
    checked_name(experiment.name)
    if experiment.workspace and (experiment.workspace, "") not in cluster.books.tree.associations:
        raise NotFound(f"there is no workspace {quoted(experiment.workspace)}; `stoker workspace list` shows them")
    _check_member(cluster, caller, experiment)
    if len(experiment.description) > _LONGEST_DESCRIPTION or defused(experiment.description) != experiment.description:
        raise StokerError(f"a description is one line of at most {_LONGEST_DESCRIPTION} characters")
    if runs.has_experiment(sql, experiment):
        raise StokerError(f"there is already an experiment {experiment.name}{_place(experiment)}")
    if runs.count_experiments(sql, experiment) >= MAX_EXPERIMENTS:
        raise StokerError(f"there may be at most {MAX_EXPERIMENTS} experiments{_place(experiment)}; delete some")
    runs.add_experiment(sql, experiment)


def delete(sql: Writer, cluster: Cluster, caller: Caller, experiment: Experiment) -> None:
    checked_name(experiment.name)
    _check_member(cluster, caller, experiment)
    owners = runs.runs_in(sql, experiment)
    if not owners and not runs.has_experiment(sql, experiment):
        raise NotFound(f"there is no experiment {quoted(experiment.name)}{_place(experiment)}")
    if not caller.is_operator and (others := set(owners.values()) - {caller.user.name}):
        raise NotPermitted(
            f"Access/permission denied: {min(others)} has runs in {experiment.name}, "
            "so only an operator or an admin may delete it"
        )
    if live := [job_id for job_id in owners if job_id in cluster.jobs]:
        raise StokerError(f"run {min(live)} of {experiment.name} has not ended: wait for it, or scancel it")
    runs.delete_experiment(sql, experiment)


def _check_member(cluster: Cluster, caller: Caller, experiment: Experiment) -> None:
    is_member = not experiment.workspace or (experiment.workspace, caller.user.name) in cluster.books.tree.associations
    if not is_member and not caller.is_operator:
        raise NotPermitted(f"Access/permission denied: you are no member of workspace {quoted(experiment.workspace)}")


def _place(experiment: Experiment) -> str:
    return f" in workspace {experiment.workspace}" if experiment.workspace else " of your own"
