"""Reading runs and experiments on a connection of its own, so that a long search can run off the event loop."""

import json
from collections.abc import Collection

from stoker.runs.names import workspace_named
from stoker_protos.job_pb2 import Job
from stoker_protos.runs_pb2 import Curve, Experiment, Run, RunQuery
from stoker_scheduler.store.database import Store

_IN_OWN_WORKSPACES = "IN (SELECT value FROM json_each(:workspaces))"
_IS_VISIBLE = f"(:sees_all OR runs.user = :viewer OR (experiment != '' AND workspace {_IN_OWN_WORKSPACES}))"
_CREATED = f"""
    SELECT workspace, owner, name, record FROM experiments
    WHERE :sees_all OR owner = :viewer OR workspace {_IN_OWN_WORKSPACES}"""
_USED = f"""
    SELECT workspace, CASE WHEN workspace = '' THEN runs.user ELSE '' END, experiment,
        count(DISTINCT job_id), count(*) FILTER (WHERE is_live), min(submitted_at), max(submitted_at)
    FROM runs JOIN jobs ON jobs.id = job_id WHERE experiment != '' AND {_IS_VISIBLE} GROUP BY 1, 2, 3"""


class RunSearch:
    """What one user may see of the store as it is when this is made. Use it from one thread at a time."""

    def __init__(self, store: Store, viewer: str, workspaces: Collection[str], *, sees_all: bool) -> None:
        self._who = {"viewer": viewer, "workspaces": json.dumps(list(workspaces)), "sees_all": sees_all}
        self._sql = store.snapshot()

    def close(self) -> None:
        self._sql.close()

    def ids(self, query: RunQuery) -> list[int]:
        """Newest first, whatever the query says of states and columns."""
        conditions = {
            "job_id IN (SELECT value FROM json_each(:ids))": bool(query.job_ids),
            "user IN (SELECT value FROM json_each(:users))": bool(query.users),
            "workspace = :workspace": query.HasField("workspace"),
            "experiment = :experiment": query.HasField("experiment"),
            "sweep_id = :sweep_id": bool(query.sweep_id),
            "sweep_id IS NULL": query.without_trials,
            _IS_VISIBLE: True,
        }
        values = self._who | {
            "ids": json.dumps(list(query.job_ids)),
            "users": json.dumps(list(query.users)),
            "workspace": workspace_named(query.workspace),
            "experiment": query.experiment,
            "sweep_id": query.sweep_id,
        }
        where = " AND ".join(condition for condition, applies in conditions.items() if applies)
        rows = self._sql.execute(f"SELECT job_id FROM runs WHERE {where} ORDER BY job_id DESC", values)
        return [job_id for (job_id,) in rows]

    def run(self, job_id: int) -> tuple[Run, list[Job]]:
        """Its record, and its attempts in order."""
        row = self._sql.execute("SELECT record, workspace, experiment FROM runs WHERE job_id = ?", (job_id,)).fetchone()
        run = Run.FromString(row[0])
        run.workspace, run.experiment = row[1:]
        attempts = self._sql.execute("SELECT record FROM jobs WHERE id = ? ORDER BY attempt", (job_id,))
        return run, [Job.FromString(record) for (record,) in attempts]

    def packages(self, job_id: int) -> list[str]:
        row = self._sql.execute("SELECT names FROM packages WHERE job_id = ?", (job_id,)).fetchone()
        return row[0].split("\n") if row else []

    def curves(self, job_id: int, names: Collection[str]) -> list[Curve]:
        """All, if none is named."""
        named = "AND name IN (SELECT value FROM json_each(:names))" if names else ""
        values = {"id": job_id, "names": json.dumps(list(names))}
        rows = self._sql.execute(f"SELECT record FROM curves WHERE job_id = :id {named} ORDER BY name", values)
        return [Curve.FromString(record) for (record,) in rows]

    def experiments(self) -> list[Experiment]:
        """Those that were created, and those that runs merely name."""
        found = {tuple(key): Experiment.FromString(record) for *key, record in self._sql.execute(_CREATED, self._who)}
        for workspace, owner, name, runs, live_runs, first_at, last_at in self._sql.execute(_USED, self._who):
            named = Experiment(workspace=workspace, name=name, created_by=owner, created_at=first_at)
            experiment = found.setdefault((workspace, owner, name), named)
            experiment.runs, experiment.live_runs, experiment.last_submitted_at = runs, live_runs, last_at
        return [found[key] for key in sorted(found)]
