"""Asking for runs, from what a user types."""

import re

from stoker import states
from stoker.client import Cluster
from stoker.errors import NotFound, StokerError
from stoker.runs.columns import OPERATORS
from stoker.spelling import quoted
from stoker.text import legible
from stoker_protos.controller_pb2 import JobQuery, JobSelector
from stoker_protos.job_pb2 import State
from stoker_protos.runs_pb2 import Run, RunQuery

_OPERATOR = re.compile("|".join(("==", *OPERATORS)))


def parse_condition(text: str) -> RunQuery.Condition:
    """As in "val_accuracy>0.9" or "optimizer = adam"."""
    text = legible(text)
    found = _OPERATOR.search(text)
    if not found or not (column := text[: found.start()].strip()):
        raise StokerError(f"{quoted(text)} is no comparison; write it as in 'accuracy>0.9' or optimizer=adam")
    return RunQuery.Condition(column=column, operator=found[0].replace("==", "="), value=text[found.end() :].strip())


def parse_order(text: str) -> RunQuery.Order:
    """A column, after a minus if the highest is to come first."""
    text = legible(text).strip()
    if not (column := text[1:] if text.startswith(("-", "+")) else text):
        raise StokerError("name a column to sort by, as in loss, or -accuracy for the highest first")
    return RunQuery.Order(column=column, descending=text.startswith("-"))


def parse_states(text: str) -> list[State.ValueType]:
    named = states.parse_states(text)
    if not (known := [number for name, number in State.items() if name in named]):
        raise StokerError(f"runs cannot be chosen by the state {quoted(text)}; give any of {', '.join(State.keys())}")
    return known


async def find_run(cluster: Cluster, job_id: int | None = None, *, full: bool = False) -> Run:
    """That one, or else the caller's latest that is not a trial. With `full`, it has its curves and packages."""
    query = RunQuery(limit=1, with_curves=full, with_packages=full)
    if job_id is None:
        query.users.append((await cluster.describe_cluster(brief=True)).caller.name)
        query.without_trials = True
    else:
        query.job_ids.append(job_id)
    if runs := (await cluster.list_runs(query)).runs:
        return runs[0]
    raise NotFound(await _why_missing(cluster, job_id) if job_id else "you have no runs; `stoker train` starts one")


async def _why_missing(cluster: Cluster, job_id: int) -> str:
    jobs = (await cluster.list_jobs(JobQuery(jobs=[JobSelector(job_id=job_id)], include_ended=True))).jobs
    if not jobs:
        return f"Invalid job id specified: there is no job {job_id}"
    view = await cluster.describe_cluster(brief=True)
    if jobs[0].user.name != view.caller.name and not view.caller_is_admin:
        return f"Access/permission denied: job {job_id} belongs to {jobs[0].user.name}"
    return f"job {job_id} is not a run; start one with `stoker train`, or with sbatch --snapshot"
