"""A submitted job, and what is known of it."""

import asyncio
import os
import time
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from stoker import jobs
from stoker.api import blocking, commands
from stoker.artifacts import collecting
from stoker.artifacts.results import is_over
from stoker.client import Cluster, find_layout
from stoker.errors import NotFound, StokerError
from stoker.runs import flags_of, is_run
from stoker.text import decode
from stoker_protos import job_pb2
from stoker_protos.controller_pb2 import JobControl, JobControlOutcome, JobQuery, JobSelector, JobWait
from stoker_protos.runs_pb2 import Run, RunQuery


@dataclass(frozen=True, kw_only=True)
class Status:
    """A job at one moment. An array is shown by a task that has yet to end, or else by one that did not complete."""

    id: int
    name: str
    state: str
    """As `squeue` has it: PENDING, RUNNING, COMPLETING, COMPLETED, FAILED, CANCELLED, TIMEOUT and so on."""
    reason: str
    """Slurm's word for why it waits or ended, such as Resources. It may be empty."""
    done: bool
    """It has ended for good, and its output and results are complete."""
    exit_code: int | None
    """None until it is done. For a job that a signal ended, 128 plus the signal's number."""
    nodes: tuple[str, ...]
    seconds: float
    """How long it has run."""
    flags: Mapping[str, str]
    metrics: Mapping[str, float]
    """The last value of each."""

    @property
    def ok(self) -> bool:
        """It is done, and completed."""
        return self.done and self.state == "COMPLETED"


class Job:
    """A job on the current cluster. `Job(id)` finds one again, from any process."""

    def __init__(self, id: int) -> None:
        if not str(id).isdecimal() or not 0 < int(id) < 2**32:
            raise StokerError(f"Invalid job id specified: {id!r}")
        self.id = int(id)
        self._layout = find_layout(os.environ)

    def __repr__(self) -> str:
        return f"stoker.{type(self).__name__}({self.id})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Job) and (self.id, self._layout) == (other.id, other._layout)

    def __hash__(self) -> int:
        return hash(self.id)

    def status(self) -> Status:
        return blocking.call(self._layout, self._status)

    def wait(self, timeout: float | None = None) -> Status:
        """Until it is done, however it ends. After `timeout` seconds it raises TimeoutError, and the job goes on."""

        async def waited(cluster: Cluster) -> Status:
            if (status := await self._status(cluster)).done:
                return status
            try:
                await asyncio.wait_for(cluster.await_job(self.id, JobWait.CLEANED_UP), timeout)
            except TimeoutError:
                raise TimeoutError(f"job {self.id} is not done after {timeout:g} seconds") from None
            return await self._status(cluster.patient())

        return blocking.call(self._layout, waited)

    def stream(self, file: str | None = None, *, follow: bool = True) -> Iterator[str]:
        """The lines of its log, or of that file of its results, with their line ends: from the start until it is done.

        Without `follow`, only those that are there now.
        """
        options = ["--follow"] * follow + ([] if file is None else [f"--file={file}"])
        return commands.lines_of(self._layout, "logs", *options, str(self.id))

    def cancel(self) -> None:
        """It does not wait for the job to end. One that has ended already is left as it is."""
        control = JobControl(jobs=[JobSelector(job_id=self.id)], cancel=JobControl.Cancel())
        for failure in blocking.call(self._layout, lambda cluster: cluster.control_jobs(control)).failures:
            if failure.cause != JobControlOutcome.Failure.ALREADY_ENDED:
                raise StokerError(failure.message)

    def collect(self, into: str | os.PathLike[str] = "runs") -> Path:
        """Download its results, and return their folder, `into/ID`. A file that you edited is kept, with a warning."""
        runs = Path(into).absolute()
        collected = blocking.call(self._layout, lambda cluster: collecting.collect(cluster, self.id, runs))
        for warning in collected.warnings:
            warnings.warn(warning, stacklevel=2)
        return collected.folder

    async def _status(self, cluster: Cluster) -> Status:
        query = JobQuery(jobs=[JobSelector(job_id=self.id)], include_ended=True)
        if not (records := (await cluster.list_jobs(query)).jobs):
            raise NotFound(f"Invalid job id specified: there is no job {self.id}")
        job = min(records, key=lambda job: (is_over(job), job.state == job_pb2.COMPLETED, not job.started_at, job.id))
        runs = (await cluster.list_runs(RunQuery(job_ids=[job.id]))).runs if is_run(job.request) else []
        return replace(status_of(runs[0] if runs else Run(job=job)), id=self.id)


def status_of(run: Run) -> Status:
    job = run.job
    exit_code = 128 + job.exit.signal if job.exit.signal else job.exit.code
    return Status(
        id=job.id,
        name=decode(job.request.name),
        state=jobs.state_name(job),
        reason=job.reason,
        done=is_over(job),
        exit_code=exit_code if is_over(job) else None,
        nodes=tuple(jobs.node_names(job)),
        seconds=jobs.run_seconds(job, time.time()),
        flags=flags_of(job.request),
        metrics={metric.name: metric.last.value for metric in run.metrics},
    )
