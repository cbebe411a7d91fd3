"""From the ids of jobs to their reports."""

from collections.abc import Sequence

from stoker.client import Cluster
from stoker.errors import StokerError
from stoker.reports.contents import read_code, read_output
from stoker.reports.differences import MOST_COMPARED
from stoker.reports.run import run_report
from stoker.reports.sweep import SweepRuns, sweep_report
from stoker.runs.queries import find_run
from stoker_protos.runs_pb2 import Run, RunQuery

_TRIALS_WITH_CURVES = 100


async def report_of(cluster: Cluster, job_id: int) -> str:
    """A run's or a sweep's, as one HTML file that loads nothing."""
    run = await find_run(cluster, job_id, full=True)
    if not run.job.request.HasField("sweep"):
        return run_report(run, await read_code(cluster, run), await read_output(cluster, run))
    sweep = await gather_sweep(cluster, run)
    # All trials have the same code.
    example = await find_run(cluster, sweep.ranked[0].job_id, full=True) if sweep.trials else run
    return sweep_report(sweep, example, await read_code(cluster, example))


async def gather_sweep(cluster: Cluster, own: Run) -> SweepRuns:
    """Only the best trials get their curves, since more could not be told apart."""
    sweep = SweepRuns(own, (await cluster.list_runs(RunQuery(sweep_id=own.job.id))).runs)
    if not (leading := [trial.job_id for trial in sweep.ranked[:_TRIALS_WITH_CURVES]]):
        return sweep
    query = RunQuery(job_ids=leading, with_curves=True, curve_names=[own.job.request.sweep.metric])
    trials = {run.job.id: run for run in (*sweep.trials, *(await cluster.list_runs(query)).runs)}
    return SweepRuns(own, list(trials.values()))


async def runs_to_compare(cluster: Cluster, job_ids: Sequence[int]) -> list[Run]:
    """In the order given."""
    distinct = list(dict.fromkeys(job_ids))
    if not 2 <= len(distinct) <= MOST_COMPARED:
        raise StokerError(f"a comparison takes from 2 to {MOST_COMPARED} different runs, not {len(distinct)}")
    return [await find_run(cluster, job_id, full=True) for job_id in distinct]
