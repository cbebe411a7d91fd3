"""The calls about runs, experiments and machine types."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import closing

from stoker.errors import StokerError, Unavailable
from stoker.jobs import node_names
from stoker.runs.names import workspace_named
from stoker_protos import runs_pb2 as api
from stoker_protos.controller_pb2 import Done, JobSelector
from stoker_protos.job_pb2 import PENDING
from stoker_scheduler.core import listing, machine_types
from stoker_scheduler.core.events import Caller
from stoker_scheduler.core.selection import not_theirs, select_one
from stoker_scheduler.engine import Engine
from stoker_scheduler.runs import experiments, finding
from stoker_scheduler.runs.recorder import Recorder
from stoker_scheduler.runs.viewers import Viewer
from stoker_scheduler.store.database import Store
from stoker_scheduler.store.run_search import RunSearch
from stoker_scheduler.store.sql import OUTAGES


class RunService:
    def __init__(self, engine: Engine, store: Store) -> None:
        self._engine, self._store = engine, store
        self._recorder = Recorder(store)

    async def ReportRun(self, request: api.RunReport, caller: Caller) -> api.RunReported:
        job = select_one(self._engine.cluster, JobSelector(job_id=request.attempt.job_id), caller)
        if job.user.name != caller.user.name:
            raise not_theirs(job)
        attempt = job if request.attempt.number == job.attempt else self._store.attempt(job.id, request.attempt.number)
        if attempt is None:
            raise StokerError(f"job {job.id} has no attempt {request.attempt.number}")
        if request.HasField("results") and request.results.node not in node_names(attempt):
            raise StokerError(f"only a node that has run attempt {attempt.attempt} of job {job.id} has results of it")
        return api.RunReported(warnings=await self._recorder.record(request))

    async def ListRuns(self, request: api.RunQuery, caller: Caller) -> AsyncIterator[api.RunPage]:
        finding.check(request)
        viewer = Viewer.of(caller, self._engine.cluster.books.tree)
        pages = finding.pages(self._search(viewer), request, viewer, time.time())
        while page := await asyncio.to_thread(next, pages, None):
            for run in page.runs:
                if run.job.state == PENDING:
                    listing.explained(self._engine.cluster, run.job)
            yield page

    async def ListExperiments(self, request: api.ExperimentQuery, caller: Caller) -> api.Experiments:
        # An operator may delete any workspace's, and so is shown their names.
        search = self._search(Viewer.of(caller, self._engine.cluster.books.tree, in_all=caller.is_operator))

        def find() -> api.Experiments:
            with closing(search):
                return api.Experiments(experiments=search.experiments())

        return await asyncio.to_thread(find)

    async def ChangeExperiment(self, request: api.ExperimentChange, caller: Caller) -> Done:
        experiment = api.Experiment(
            workspace=workspace_named(request.experiment.workspace),
            name=request.experiment.name,
            description=request.experiment.description,
            created_by=caller.user.name,
            created_at=time.time(),
        )
        change = experiments.delete if request.delete else experiments.create
        try:
            with self._store.connection as sql:
                change(sql, self._engine.cluster, caller, experiment)
        except OUTAGES as error:
            raise Unavailable(f"the controller cannot write to its store ({error}); nothing was changed") from None
        return Done()

    async def ListMachines(self, request: api.MachineQuery, caller: Caller) -> api.MachineTypes:
        return machine_types.describe(self._engine.cluster, caller.user)

    def _search(self, viewer: Viewer) -> RunSearch:
        return RunSearch(self._store, viewer.caller.user.name, viewer.workspaces, sees_all=viewer.caller.is_admin)
