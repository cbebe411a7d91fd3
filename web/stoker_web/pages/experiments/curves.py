"""The curves below a list of runs."""

import asyncio
from collections.abc import Sequence

from stoker.client import Cluster
from stoker.reports.curves import in_order, metric_charts
from stoker.reports.markup import Html, markup
from stoker.reports.parts import remark
from stoker.text import counted
from stoker_protos.runs_pb2 import Run, RunQuery

_MOST_METRICS = 12


class Curves:
    """They are fetched and drawn again only when a run has logged something."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._drawn_for: object = None
        self._charts = Html()

    async def of(self, job_ids: Sequence[int]) -> Html:
        if not job_ids or not (runs := await self._fetch(RunQuery(job_ids=job_ids))):
            return Html()
        news = [(run.job.id, [metric.SerializeToString() for metric in run.metrics]) for run in runs]
        if news != self._drawn_for:
            names = in_order(metric.name for run in runs for metric in run.metrics)
            runs = await self._fetch(RunQuery(job_ids=job_ids, with_curves=True, curve_names=names[:_MOST_METRICS]))
            more = len(names) - _MOST_METRICS
            note = remark(f"A comparison shows {counted(more, 'more metric')}.") if more > 0 else None
            self._charts, self._drawn_for = markup(await asyncio.to_thread(metric_charts, runs), note), news
        return self._charts

    async def _fetch(self, query: RunQuery) -> list[Run]:
        """In the order asked for, so that ticking one more changes no colour."""
        order = list(query.job_ids)
        return sorted((await self._cluster.list_runs(query)).runs, key=lambda run: order.index(run.job.id))
