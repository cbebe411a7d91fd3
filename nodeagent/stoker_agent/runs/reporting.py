"""The workers that tell the controller of a run's metrics while it runs, and of its results when it has ended."""

import asyncio
import os
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from stoker.artifacts.uploads import store_results
from stoker.client import Cluster
from stoker.errors import StokerError
from stoker.metrics.follower import Follower, has_metrics
from stoker.metrics.points import Point, thinned
from stoker.outputs import node_folder
from stoker.text import counted, encode
from stoker.units import format_bytes
from stoker_agent.runs import results
from stoker_agent.runs.journal import note
from stoker_agent.runs.plan import Plan
from stoker_protos.job_pb2 import Attempt
from stoker_protos.runs_pb2 import Curve, Results, RunReport

_POLL_SECONDS = 0.2
# Looking for new files takes at most this part of the time, however many the copy has.
_SEARCH_SHARE = 0.02
# For one report. The controller keeps fewer of either, and says so.
_MOST_METRICS, _MOST_POINTS, _LONGEST_NAME = 250, 400, 300


async def report(cluster: Cluster, plan: Plan, **fields: Any) -> list[str]:
    attempt = Attempt(job_id=plan.job_id, number=plan.attempt)
    return list((await cluster.report_run(RunReport(attempt=attempt, **fields))).warnings)


def metric_files(plan: Plan) -> list[str]:
    """By name, which for event files begins with the time."""
    tops = [plan.folder.output, plan.folder.work]
    files = [entry for top in tops for _, entry in results.walk(top) if has_metrics(entry.name)]
    return [entry.path for entry in sorted(files, key=lambda entry: (entry.name, entry.path))]


async def watch(cluster: Cluster, plan: Plan) -> NoReturn:
    """Until it is killed."""
    reporter, search_at, paths = _Reporter(cluster, plan), 0.0, []
    await reporter.tell_packages()
    while True:
        if (began := time.monotonic()) >= search_at:
            spent = time.process_time()
            paths = metric_files(plan)
            search_at = began + (time.process_time() - spent) / _SEARCH_SHARE
        await reporter.tell_metrics(paths)
        await asyncio.sleep(_POLL_SECONDS)


async def store(cluster: Cluster, plan: Plan) -> dict[str, str]:
    reporter, paths = _Reporter(cluster, plan), metric_files(plan)
    await reporter.tell_packages()
    while await reporter.tell_metrics(paths, finished=True):
        pass
    files = results.gather(plan)
    note(plan, f"the job has ended; storing {_amount(files)}")
    try:
        await _store(cluster, plan, files)
    except (StokerError, OSError) as error:
        note(plan, f"error: the results were not stored: {error}. They stay in {plan.top} on {plan.node}")
        # Less may fit, and the logs at least say what has happened.
        saved = {name: file for name, file in files.items() if not file.in_working_directory}
        for fewer in (saved, results.logs(plan)):
            with suppress(StokerError, OSError):
                await _store(cluster, plan, fewer)
                break
        raise
    return {}


async def _store(cluster: Cluster, plan: Plan, files: Mapping[str, results.Result]) -> None:
    locations = {encode(name): encode(file.location) for name, file in files.items()}
    working = {encode(name) for name, file in files.items() if file.in_working_directory}
    sent = await store_results(cluster, locations, working=working)
    if sent.warnings:
        for warning in sent.warnings:
            note(plan, f"warning: {warning}")
        # Only the log has changed, so only that is sent.
        sent = await store_results(cluster, locations, working=working)
    await report(cluster, plan, results=Results(attempt=plan.attempt, node=plan.node, tree=sent.digest))


class _Reporter:
    """Whatever goes wrong with metrics is noted once, and harms nothing else."""

    def __init__(self, cluster: Cluster, plan: Plan) -> None:
        self._cluster, self._plan = cluster, plan
        self._noted: set[str] = set()
        self._follower = Follower()
        with suppress(OSError, ValueError):
            self._follower = Follower.loads(Path(plan.folder.bookmarks).read_text())

    async def tell_packages(self) -> None:
        with suppress(OSError):
            if not self._plan.node_index:
                await self._tell(packages=Path(self._plan.folder.packages).read_text(errors="replace").split())

    async def tell_metrics(self, paths: Iterable[str], finished: bool = False) -> bool:
        """Whether there is more to read."""
        if points := self._follower.read(paths, finished=finished):
            await self._tell(curves=_curves(points, node_folder(self._plan.node_index)))
            with suppress(OSError):
                draft = Path(f"{self._plan.folder.bookmarks}.new")
                draft.write_text(self._follower.dumps())
                draft.replace(self._plan.folder.bookmarks)
        self._note(self._follower.warnings.values())
        return self._follower.is_behind

    async def _tell(self, **fields: Any) -> None:
        try:
            self._note(await report(self._cluster, self._plan, **fields))
        except StokerError as error:
            self._note([f"a report was refused: {error}"])

    def _note(self, warnings: Iterable[str]) -> None:
        for warning in warnings:
            if warning not in self._noted and len(self._noted) < _MOST_METRICS:
                self._noted.add(warning)
                note(self._plan, f"warning: {warning}")


def _curves(points: Iterable[Point], prefix: str) -> list[Curve]:
    by_name: defaultdict[str, list[Point]] = defaultdict(list)
    for point in points:
        by_name[point.name[:_LONGEST_NAME]].append(point)
    curves = []
    for name, series in list(by_name.items())[:_MOST_METRICS]:
        _, steps, values, times = zip(*thinned(series, _MOST_POINTS), strict=True)
        curves.append(Curve(name=prefix + name, steps=steps, values=values, times=times))
    return curves


def _amount(files: Mapping[str, results.Result]) -> str:
    size = sum(os.lstat(file.location).st_size for file in files.values() if os.path.lexists(file.location))
    return f"{counted(len(files), 'file')} ({format_bytes(size)})"
