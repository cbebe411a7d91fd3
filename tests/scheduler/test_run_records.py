"""Reports and queries of runs, through their service and a real store."""

import asyncio
from math import nan

import pytest

from stoker.errors import NotFound, NotPermitted, StokerError
from stoker.runs.queries import parse_condition, parse_order
from stoker_protos.access_pb2 import OPERATOR
from stoker_protos.controller_pb2 import JobControl
from stoker_protos.job_pb2 import RUNNING, Attempt, User
from stoker_protos.runs_pb2 import Curve, Experiment, ExperimentChange, ExperimentQuery, Results, RunQuery, RunReport
from stoker_scheduler.core.events import Caller
from stoker_scheduler.rpc.runs import RunService
from stoker_scheduler.runs import finding, reports
from stoker_scheduler.store import pruning
from tests.scheduler.accounts import account, change
from tests.scheduler.simulation import ADA, ADMIN, BOB, Simulation

EVE = Caller(User(name="eve"))
OLGA = Caller(User(name="olga"), OPERATOR)


class Lab(Simulation):
    """It stands in for the service's engine too."""

    @property
    def service(self):
        return RunService(self, self.store)

    def log(self, job, attempt=0, caller=ADA, metrics=(), **fields):
        curves = [Curve(name=name, steps=range(len(values)), values=values) for name, values in dict(metrics).items()]
        report = RunReport(attempt=Attempt(job_id=job, number=attempt), curves=curves, **fields)
        return asyncio.run(self.service.ReportRun(report, caller)).warnings

    def pages(self, caller=ADA, **query):
        async def gather():
            return [page async for page in self.service.ListRuns(RunQuery(**query), caller)]

        return asyncio.run(gather())

    def runs(self, caller=ADA, **query):
        return [run for page in self.pages(caller, **query) for run in page.runs]

    def ids(self, caller=ADA, where=(), sort=(), **query):
        terms = {"conditions": map(parse_condition, where), "order": map(parse_order, sort)}
        return [run.job.id for run in self.runs(caller, **terms, **query)]

    def experiments(self, caller=ADA):
        found = asyncio.run(self.service.ListExperiments(ExperimentQuery(), caller)).experiments
        return [(each.workspace, each.name, each.runs, each.live_runs) for each in found]

    def change_experiment(self, name, caller=ADA, workspace="", delete=False):
        asked = ExperimentChange(experiment=Experiment(workspace=workspace, name=name), delete=delete)
        asyncio.run(self.service.ChangeExperiment(asked, caller))


@pytest.fixture
def lab(store):
    return Lab(store=store)


def test_a_record_outlasts_its_job_and_adds_up_its_attempts(lab):
    job = lab.submit("--flag a=1 -N 2 --gpus-per-node=1")
    lab.log(job, metrics={"loss": [3, 1, 2]}, packages=["numpy==2"], git_commit="abc")
    lab.log(job, results=Results(node="n1", tree="0" * 64))
    lab.wait(100)
    lab.control(job, requeue=JobControl.Requeue())
    for node, tree in (("n2", "2"), ("n1", "f"), ("n1", "1")):
        lab.log(job, 1, results=Results(node=node, tree=tree * 64))
    lab.wait(50)
    lab.end_step(job)
    lab.restart()

    (run,) = lab.runs(with_curves=True, with_packages=True)
    assert (run.job.attempt, run.gpu_seconds, run.run_seconds) == (1, 300, 150)
    assert (run.packages, run.git_commit) == (["numpy==2"], "abc")
    assert (run.curves[0].values, run.metrics[0].last.value, run.metrics[0].min.step) == ([3, 1, 2], 2, 1)
    assert [part.tree for part in run.results] == ["0" * 64, "1" * 64, "2" * 64]
    assert not lab.runs()[0].curves
    assert not lab.runs(with_curves=True, curve_names=["other"])[0].curves


def test_a_plain_job_has_no_record_and_each_task_of_an_array_has_one(lab):
    plain = lab.submit()
    lab.submit("--array=1-3 --flag a=1")
    assert sorted(run.job.array.task_id for run in lab.runs()) == [1, 2, 3]
    with pytest.raises(NotFound, match="is not a run"):
        lab.log(plain)


def test_reports_that_come_together_all_count(lab):
    jobs, service = [lab.submit("--flag a=1"), lab.submit("--flag a=2")], lab.service

    async def report(job, step):
        curve = Curve(name="loss", steps=[step], values=[step])
        await service.ReportRun(RunReport(attempt=Attempt(job_id=job), curves=[curve]), ADA)

    async def report_all():
        await asyncio.gather(*(report(job, step) for step in range(150) for job in jobs))

    asyncio.run(report_all())
    assert [run.curves[0].steps for run in lab.runs(with_curves=True)] == [list(range(150))] * 2


def test_a_report_may_name_a_metric_twice(lab):
    parts = [Curve(name="a\nb", steps=[1, 2], values=[1, 2], times=[5, 6]), Curve(name="a\nb", steps=[2], values=[3])]
    asyncio.run(lab.service.ReportRun(RunReport(attempt=Attempt(job_id=lab.submit("--flag a=1")), curves=parts), ADA))
    (curve,) = lab.runs(with_curves=True)[0].curves
    assert (curve.name, curve.values, curve.times) == ("a?b", [1, 3], [5, 0])


def test_only_its_owner_reports_on_a_run_and_only_what_makes_sense(lab):
    job = lab.submit("--flag a=1 -w n1")
    for caller in (BOB, ADMIN):
        with pytest.raises(NotPermitted):
            lab.log(job, caller=caller)
    with pytest.raises(StokerError, match="has no attempt 1"):
        lab.log(job, 1)
    with pytest.raises(StokerError, match="only a node that has run"):
        lab.log(job, results=Results(node="n2", tree="0" * 64))
    with pytest.raises(StokerError, match="needs a value"):
        reports.check(RunReport(curves=[Curve(steps=[1])]))


def test_metrics_past_the_limit_are_named_and_the_others_go_on(lab):
    job = lab.submit("--flag a=1")
    (warning,) = lab.log(job, metrics={f"m{number}": [1] for number in range(reports.MAX_METRICS + 1)})
    assert "'m200' is not recorded" in warning
    assert not lab.log(job, metrics={"m0": [1, 5]})
    metrics = lab.runs()[0].metrics
    assert (len(metrics), metrics[0].last.value) == (reports.MAX_METRICS, 5)


def test_runs_are_filtered_sorted_and_paged(lab, monkeypatch):
    low, high, diverged, silent = (lab.submit(f"--flag lr={lr}") for lr in ("1e-3", "0.01", "10", "0.01"))
    for job, values in ((low, [0.95, 0.5]), (high, [0.9]), (diverged, [0.1, nan])):
        lab.log(job, metrics={"accuracy": values})
    lab.end_step(low)

    assert lab.ids() == [silent, diverged, high, low]
    assert lab.ids(sort=["-accuracy"]) == [high, low, silent, diverged]
    assert lab.ids(sort=["accuracy"]) == [low, high, silent, diverged]
    assert lab.ids(sort=["-lr", "id"]) == [diverged, high, silent, low]
    assert lab.ids(where=["max(accuracy) > 0.5", "lr=0.001"]) == [low]
    assert lab.ids(states=[RUNNING], where=["lr<1"]) == [silent, high]
    monkeypatch.setattr(finding, "_PAGE_BYTES", 1)
    pages = lab.pages(offset=1, limit=2)
    assert [(page.total, [run.job.id for run in page.runs]) for page in pages] == [(4, [diverged]), (4, [high])]


def test_members_see_the_flags_and_metrics_of_runs_in_their_workspaces_experiments(lab):
    own = lab.submit("--experiment=e")
    change(lab, *account("vision", "ada", "bob"))
    unfiled = lab.submit("--flag a=1")
    shared = lab.submit(f"--experiment=e --flag a=1 --setup=secret --snapshot={'a' * 64} -w n1", submit_line=b"secret")
    lab.log(shared, metrics={"loss": [1]}, results=Results(node="n1", tree="b" * 64))

    assert lab.ids(ADA) == lab.ids(ADMIN) == [shared, unfiled, own]
    assert (lab.ids(workspace="Vision"), lab.ids(workspace="", experiment="e")) == ([shared, unfiled], [own])
    assert lab.ids(EVE) == lab.ids(OLGA) == lab.ids(EVE, job_ids=[shared]) == lab.experiments(EVE) == []
    (run,) = lab.runs(BOB)
    assert (run.job.id, len(run.job.request.flags), len(run.metrics)) == (shared, 1, 1)
    assert not any(secret in run.SerializeToString() for secret in (b"secret", b"a" * 64, b"b" * 64))
    assert lab.experiments(BOB) == lab.experiments(OLGA) == [("vision", "e", 1, 1)]


def test_an_experiment_is_deleted_once_it_is_idle_and_only_by_whom_it_concerns(lab):
    change(lab, *account("vision", "ada", "bob"))
    with pytest.raises(NotPermitted):
        lab.change_experiment("e", EVE, "vision")
    lab.change_experiment("e", BOB, "vision")
    with pytest.raises(StokerError, match="already an experiment"):
        lab.change_experiment("e", ADA, "vision")
    lab.change_experiment("e", EVE)

    job = lab.submit("--experiment=e")
    with pytest.raises(NotPermitted, match="ada has runs"):
        lab.change_experiment("e", BOB, "vision", delete=True)
    with pytest.raises(StokerError, match="has not ended"):
        lab.change_experiment("e", ADA, "vision", delete=True)
    lab.end_step(job)
    lab.change_experiment("e", ADA, "vision", delete=True)
    lab.control(job, requeue=JobControl.Requeue())
    assert (lab.experiments(), lab.ids(experiment=""), lab.ids(BOB)) == ([], [job], [])
    assert lab.experiments(EVE) == [("", "e", 0, 0)]


def test_a_later_workspace_of_the_same_name_does_not_see_an_earlier_ones_runs(lab):
    change(lab, *account("vision", "ada"))
    lab.end_step(job := lab.submit("--experiment=e"))
    change(lab, remove=account("vision", "ada"))
    change(lab, *account("vision", "eve"))
    assert (lab.ids(ADA), lab.ids(EVE), lab.experiments(EVE)) == ([job], [], [])


def test_a_record_is_pruned_with_its_job(lab):
    old, new = lab.submit("--flag a=1"), lab.submit("--flag a=2")
    for job in (old, new):
        lab.log(job, metrics={"loss": [1]}, packages=["numpy==2"])
        lab.end_step(job)
    list(pruning.prune_jobs(lab.store.connection, 0, old, lab.cluster.needs_history_of))
    for table in ("runs", "curves", "packages"):
        assert lab.store.connection.execute(f"SELECT job_id FROM {table}").fetchall() == [(new,)]
