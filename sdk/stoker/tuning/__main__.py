"""The program of a sweep's own job. Its plan comes on stdin."""

import asyncio
import os
import sys
from collections import Counter
from importlib.util import find_spec
from pathlib import Path

from stoker import outputs
from stoker.client import Cluster, find_layout
from stoker.daemons import ERROR_PREFIX
from stoker.errors import StokerError
from stoker.extras import advice_for
from stoker.reports.gathering import report_of
from stoker.text import legible
from stoker.tuning import stored
from stoker.tuning.plan import Tuning
from stoker.tuning.trials import REPORT, Trial, best_of
from stoker_protos.controller_pb2 import JobSelector, Submission


def main() -> None:
    try:
        if not find_spec("optuna"):
            node = os.environ.get("SLURMD_NODENAME", "this node")
            raise StokerError(f"a sweep needs Optuna, which {node} lacks: {advice_for('tune')} there")
        tuning, template = stored.read_plan(sys.stdin.read())
        asyncio.run(_sweep(int(os.environ["SLURM_JOB_ID"]), tuning, template))
    except StokerError as error:
        sys.exit(ERROR_PREFIX + legible(str(error)))


async def _sweep(sweep_id: int, tuning: Tuning, template: Submission) -> None:
    # It imports Optuna, whose absence must be told in plain words.
    from stoker.tuning.conductor import Conductor

    _say(tuning.describe())
    async with Cluster.at(find_layout(os.environ)) as impatient:
        cluster = impatient.patient()
        own = await cluster.get_script(JobSelector(job_id=sweep_id))
        template.inheritance.environment.extend(own.inheritance.environment)
        conductor = Conductor(cluster, sweep_id, tuning, template, _say)
        await conductor.run()
        _say(_tally(conductor.trials))
        if best := best_of(conductor.trials, tuning.maximize):
            result = f"{tuning.metric}={best.score:.6g}, {conductor.varied(best)}"
            _say(f"Best: trial {best.number}, job {best.job_id}, {result}")
        report = await report_of(cluster, sweep_id)
    Path(os.environ[outputs.OUTPUT_VARIABLE], REPORT).write_text(report, encoding="utf-8")
    if not best:
        first = conductor.trials[0].job_id
        raise StokerError(f"no trial completed with a finite {tuning.metric}; `stoker logs {first}` shows the first")
    _say(f"`stoker view {sweep_id}` opens the report, and `stoker collect {best.job_id}` fetches the best trial.")


def _tally(trials: list[Trial]) -> str:
    states = Counter("stopped early" if trial.state == "STOPPED" else trial.state.lower() for trial in trials)
    return f"Trials: {', '.join(f'{count} {state}' for state, count in states.most_common())}."


def _say(line: str) -> None:
    print(legible(line), flush=True)


if __name__ == "__main__":
    main()
