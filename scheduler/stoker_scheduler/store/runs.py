"""The rows of runs and experiments."""

from collections.abc import Iterable, Sequence

from stoker.runs import is_run
from stoker.runs.names import workspace_named
from stoker_protos.job_pb2 import Job
from stoker_protos.runs_pb2 import Curve, Experiment, Results, Run
from stoker_protos.sharing_pb2 import Accounts
from stoker_scheduler.store.sql import Sql, Writer

# `scontrol update` may move a job to another account.
_FILE = """
    INSERT INTO runs VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (job_id) DO UPDATE SET workspace = excluded.workspace
    WHERE runs.workspace != excluded.workspace"""
_IN_EXPERIMENT = "workspace = :workspace AND experiment = :name AND (:owner = '' OR runs.user = :owner)"
_IS_EXPERIMENT = "workspace = :workspace AND name = :name AND owner = :owner"


def file(sql: Writer, jobs: Iterable[Job]) -> None:
    """Give those that are runs a row."""
    for job in jobs:
        if is_run(request := job.request):
            workspace, sweep_id = workspace_named(request.account), request.trial.sweep_id or None
            sql.execute(_FILE, (job.id, job.user.name, workspace, request.experiment, sweep_id, b""))


def record_of(sql: Sql, job_id: int) -> Run | None:
    row = sql.execute("SELECT record FROM runs WHERE job_id = ?", (job_id,)).fetchone()
    return Run.FromString(row[0]) if row else None


def results_of(sql: Sql, job_id: int) -> list[Results]:
    return list((record_of(sql, job_id) or Run()).results)


def curve_of(sql: Sql, job_id: int, name: str) -> Curve:
    row = sql.execute("SELECT record FROM curves WHERE job_id = ? AND name = ?", (job_id, name)).fetchone()
    return Curve.FromString(row[0] if row else b"")


def save(sql: Writer, job_id: int, run: Run, curves: Iterable[Curve], packages: Sequence[str]) -> None:
    """Nothing is saved of a run that has been pruned since it was read."""
    if not sql.execute("UPDATE runs SET record = ? WHERE job_id = ?", (run.SerializeToString(), job_id)).rowcount:
        return
    sql.executemany(
        "INSERT INTO curves VALUES (?, ?, ?) ON CONFLICT (job_id, name) DO UPDATE SET record = excluded.record",
        ((job_id, curve.name, curve.SerializeToString()) for curve in curves),
    )
    if packages:
        sql.execute(
            "INSERT INTO packages VALUES (?, ?) ON CONFLICT (job_id) DO UPDATE SET names = excluded.names",
            (job_id, "\n".join(packages)),
        )


def has_experiment(sql: Sql, experiment: Experiment) -> bool:
    """Whether it has been created by name."""
    return bool(sql.execute(f"SELECT 1 FROM experiments WHERE {_IS_EXPERIMENT}", _key(experiment)).fetchone())


def count_experiments(sql: Sql, experiment: Experiment) -> int:
    """Those beside it."""
    beside = "SELECT count(*) FROM experiments WHERE workspace = :workspace AND owner = :owner"
    return int(sql.execute(beside, _key(experiment)).fetchone()[0])


def runs_in(sql: Sql, experiment: Experiment) -> dict[int, str]:
    """The owner of each, by id."""
    return dict(sql.execute(f"SELECT job_id, user FROM runs WHERE {_IN_EXPERIMENT}", _key(experiment)).fetchall())


def add_experiment(sql: Writer, experiment: Experiment) -> None:
    row = _key(experiment) | {"record": experiment.SerializeToString()}
    sql.execute("INSERT INTO experiments VALUES (:workspace, :owner, :name, :record)", row)


def delete_experiment(sql: Writer, experiment: Experiment) -> None:
    sql.execute(f"DELETE FROM experiments WHERE {_IS_EXPERIMENT}", _key(experiment))
    sql.execute(f"UPDATE runs SET experiment = '' WHERE {_IN_EXPERIMENT}", _key(experiment))


def drop_deleted_workspaces(sql: Writer, accounts: Accounts) -> None:
    """Before `accounts` are saved. A later account of the same name must not show its members these runs."""
    for (record,) in sql.execute("SELECT record FROM accounts").fetchall():
        former = {each.account for each in Accounts.FromString(record).associations}
        deleted = [(name,) for name in former - {each.account for each in accounts.associations}]
        sql.executemany("DELETE FROM experiments WHERE workspace = ?", deleted)
        sql.executemany("UPDATE runs SET experiment = '' WHERE workspace = ?", deleted)


def _key(experiment: Experiment) -> dict[str, str | bytes]:
    owner = "" if experiment.workspace else experiment.created_by
    return {"workspace": experiment.workspace, "owner": owner, "name": experiment.name}
