"""A sweep at work. Its state is the controller's record of its trials, so it may be killed at any moment."""

import asyncio
import itertools
from collections.abc import Callable, Mapping
from dataclasses import replace

from stoker.client import Cluster
from stoker.errors import StokerError
from stoker.spelling import nearest
from stoker.text import counted
from stoker.tuning.plan import Tuning
from stoker.tuning.search import next_flags
from stoker.tuning.stopping import poor_trials
from stoker.tuning.trials import Trial
from stoker_protos.controller_pb2 import JobControl, JobSelector, Submission
from stoker_protos.job_pb2 import Flag
from stoker_protos.runs_pb2 import Run, RunQuery

# So many trials may complete without any having reported the metric. One or two may only have been unlucky.
_MOST_WITHOUT_METRIC = 5
# The pause between looks is this part of the longest trial's time, within these bounds.
_PAUSE_PART = 0.01
_SHORTEST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.2, 5.0
_MOST_NAMES_LISTED = 30


class Conductor:
    def __init__(
        self, cluster: Cluster, sweep_id: int, tuning: Tuning, template: Submission, say: Callable[[str], None]
    ) -> None:
        self._cluster, self._id, self._tuning, self._template, self._say = cluster, sweep_id, tuning, template, say
        self._trials: dict[int, Trial] = {}
        self._longest_seconds = 0.0
        # The number of trials at which the cluster has refused another.
        self._most_live = tuning.parallel

    @property
    def trials(self) -> list[Trial]:
        return sorted(self._trials.values(), key=lambda trial: trial.number)

    async def run(self) -> None:
        """Until every trial is over."""
        await self._look(RunQuery(sweep_id=self._id))
        if self._trials:
            self._say(f"Going on from {counted(len(self._trials), 'trial')}.")
        while True:
            await self._start_trials()
            if not (live := self._live()):
                break
            pause = _PAUSE_PART * self._longest_seconds
            await asyncio.sleep(min(max(pause, _SHORTEST_PAUSE_SECONDS), _LONGEST_PAUSE_SECONDS))
            await self._look(RunQuery(job_ids=live))
            for trial in (self._trials[job_id] for job_id in live if self._trials[job_id].is_over):
                self._say(self._outcome(trial))
                self._most_live = self._tuning.parallel
            if sum(trial.state == "COMPLETED" for trial in self.trials) >= _MOST_WITHOUT_METRIC:
                self._check_metric()
            if self._tuning.early_stopping:
                await self._stop(poor_trials(self.trials, self._tuning.maximize))
        if any(trial.state == "COMPLETED" for trial in self.trials):
            self._check_metric()

    def _live(self) -> list[int]:
        return [trial.job_id for trial in self.trials if not trial.is_over]

    async def _look(self, query: RunQuery) -> None:
        query.MergeFrom(RunQuery(with_curves=True, curve_names=[self._tuning.metric]))
        runs = (await self._cluster.list_runs(query)).runs
        if forgotten := set(query.job_ids) - {run.job.id for run in runs}:
            raise StokerError(f"the controller no longer knows job {min(forgotten)}, which is one of the trials")
        for run in runs:
            self._trials[run.job.id] = Trial.of(run, self._tuning.metric)
            self._longest_seconds = max(self._longest_seconds, run.run_seconds)

    async def _start_trials(self) -> None:
        taken = {trial.number for trial in self.trials}
        due = (number for number in range(1, self._tuning.trial_count + 1) if number not in taken)
        for number in itertools.islice(due, max(0, self._most_live - len(self._live()))):
            submission = self._submission(number, next_flags(self._tuning, number, self.trials))
            try:
                job = (await self._cluster.submit(submission)).job
            except StokerError as refusal:
                if not self._live():
                    raise StokerError(f"trial {number} was refused: {refusal}") from None
                self._say(f"Trial {number} waits for another to end: {refusal}")
                self._most_live = len(self._live())
                return
            # It may have been submitted before, and even be over. The next look brings its metrics.
            trial = self._trials[job.id] = replace(Trial.of(Run(job=job), self._tuning.metric), is_over=False)
            self._say(f"Trial {number} of {self._tuning.trial_count} is job {job.id}: {self.varied(trial)}")

    def _submission(self, number: int, flags: Mapping[str, str]) -> Submission:
        submission = Submission(request_id=b"trial %d of sweep %d" % (number, self._id))
        submission.MergeFrom(self._template)
        request = submission.overrides
        request.name += b"-%d" % number
        request.trial.sweep_id, request.trial.number = self._id, number
        request.flags.extend(Flag(name=name, value=value) for name, value in flags.items())
        return submission

    async def _stop(self, trials: list[Trial]) -> None:
        if trials:
            jobs = [JobSelector(job_id=trial.job_id) for trial in trials]
            # One that has ended meanwhile keeps its own state.
            await self._cluster.control_jobs(JobControl(jobs=jobs, cancel=JobControl.Cancel(stopped_early=True)))

    def _check_metric(self) -> None:
        metric, names = self._tuning.metric, sorted({name for trial in self.trials for name in trial.metric_names})
        if metric in names:
            return
        if not names:
            raise StokerError(
                f"no trial has reported {metric}, or any other metric; "
                f"write TensorBoard events, or call stoker.log({metric}=...)"
            )
        listed = ", ".join(names[:_MOST_NAMES_LISTED]) + (", ..." if len(names) > _MOST_NAMES_LISTED else "")
        guess = f"; did you mean {close}?" if (close := nearest(metric, names)) else ""
        raise StokerError(f"no trial has reported {metric}; they reported {listed}{guess}")

    def varied(self, trial: Trial) -> str:
        return " ".join(f"{name}={value}" for name, value in trial.flags.items() if name in self._tuning.space)

    def _outcome(self, trial: Trial) -> str:
        metric = self._tuning.metric
        result = f"{metric}={trial.curve[-1][1]:.6g} at step {trial.curve[-1][0]}" if trial.curve else f"no {metric}"
        if trial.state == "COMPLETED":
            return f"Trial {trial.number} completed with {result}"
        if trial.state == "STOPPED":
            return f"Trial {trial.number} was stopped early with {result}"
        return f"Trial {trial.number} ended as {trial.state} with {result}; see `stoker why {trial.job_id}`"
