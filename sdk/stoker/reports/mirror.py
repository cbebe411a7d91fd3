"""A folder that TensorBoard can read, kept up to date with runs on the cluster."""

import re
from collections.abc import Sequence
from contextlib import aclosing
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

from stoker.artifacts.results import Results, is_over, open_results
from stoker.client import Cluster
from stoker.errors import NotFound, NotPermitted
from stoker.metrics.events import is_event_file
from stoker.metrics.lines import is_metrics_file
from stoker.reports.curves import run_name
from stoker.text import decode
from stoker_protos.artifacts_pb2 import Tree
from stoker_protos.runs_pb2 import Run, RunQuery

_CURVES_FILE = "events.out.tfevents.stoker"
_LONGEST_NAME = 60


class Mirror:
    """Event files are copied as they are, with their images and graphs. Other metrics are written as events."""

    def __init__(self, cluster: Cluster, job_ids: Sequence[int], folder: Path) -> None:
        self._cluster, self._job_ids, self._folder = cluster, job_ids, folder
        self._finished: set[int] = set()
        # By job, attempt and metric.
        self._last_steps: dict[tuple[int, int, str], int] = {}

    async def update(self) -> bool:
        """Returns whether there may be more to come."""
        runs = list((await self._cluster.list_runs(RunQuery(job_ids=self._job_ids))).runs)
        for sweep in [run for run in runs if run.job.request.HasField("sweep")]:
            runs += (await self._cluster.list_runs(RunQuery(sweep_id=sweep.job.id))).runs
        for job in (run.job for run in runs if run.job.id not in self._finished):
            if job.started_at and not job.request.HasField("sweep"):
                for run in (await self._cluster.list_runs(RunQuery(job_ids=[job.id], with_curves=True))).runs:
                    await self._copy(run)
            if is_over(job):
                self._finished.add(job.id)
        return any(run.job.id not in self._finished for run in runs)

    async def _copy(self, run: Run) -> None:
        home = self._folder / re.sub(r"[^\w.-]+", "-", run_name(run))[:_LONGEST_NAME]
        try:
            results = await open_results(self._cluster, run.job.id)
        except (NotFound, NotPermitted):
            # The curves outlast the files, and a workspace's other members see only those.
            self._write_curves(run, home)
            return
        event_files = list(filter(_can_be_copied, results.entries.values()))
        for entry in event_files:
            await _catch_up(results, entry, home / decode(entry.path))
        # TensorBoard would join two curves of one name in one folder.
        is_taken = any(b"/" not in entry.path for entry in event_files)
        if not event_files or any(is_metrics_file(decode(path).rpartition("/")[2]) for path in results.entries):
            self._write_curves(run, home / "metrics" if is_taken else home)

    def _write_curves(self, run: Run, home: Path) -> None:
        if not run.curves:
            return
        home.mkdir(exist_ok=True)
        with (home / _CURVES_FILE).open("ab") as file:
            writer = RecordWriter(file)
            if not file.tell():
                writer.write(Event(wall_time=run.job.started_at, file_version="brain.Event:2").SerializeToString())
            for curve in run.curves:
                key = run.job.id, curve.attempt, curve.name
                for step, value, at in zip(curve.steps, curve.values, curve.times, strict=True):
                    if step > self._last_steps.get(key, step - 1):
                        event = Event(step=step, wall_time=at or run.job.started_at)
                        event.summary.value.add(tag=curve.name, simple_value=value)
                        writer.write(event.SerializeToString())
                        self._last_steps[key] = step


def _can_be_copied(entry: Tree.Entry) -> bool:
    names = decode(entry.path).split("/")
    is_plain = all(name.isprintable() and name not in ("", ".", "..") for name in names)
    return entry.kind == Tree.Entry.FILE and is_plain and is_event_file(names[-1])


async def _catch_up(results: Results, entry: Tree.Entry, copy: Path) -> None:
    """An event file only grows."""
    copy.parent.mkdir(parents=True, exist_ok=True)
    with copy.open("ab") as file:
        if file.tell() < entry.size:
            async with aclosing(results.read(entry, file.tell())) as pieces:
                async for piece in pieces:
                    file.write(piece)
