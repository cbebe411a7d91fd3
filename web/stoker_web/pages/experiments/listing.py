"""The runs of a workspace or an experiment, and the curves of those that are ticked."""

from collections import Counter
from collections.abc import Sequence
from itertools import groupby

from nicegui import ui

from stoker.errors import StokerError, Unavailable
from stoker.reports import parts
from stoker.reports.differences import MOST_COMPARED
from stoker.runs.queries import parse_condition, parse_order
from stoker.text import legible
from stoker_protos.runs_pb2 import Experiment, Run, RunQuery
from stoker_web import widgets
from stoker_web.drawing import Drawing
from stoker_web.frame import page
from stoker_web.pager import Pager
from stoker_web.pages.experiments.curves import Curves
from stoker_web.pages.experiments.reports import REFRESH_SECONDS, job_ids_in
from stoker_web.pages.experiments.rows import RunTable
from stoker_web.view import View

# A workspace and an experiment. Either may be empty.
Place = tuple[str, str]

_PAGE_ROWS = 25
# While none is ticked, the curves are those of so many from the top of the list.
_USUAL_CURVES = 5
_TRIALS = {"": "Hidden", "shown": "Shown"}
_EXAMPLE = "stoker train train.py --experiment first --flag dropout=0.3"


@page("/experiments", "Experiments")
async def experiments(view: View) -> None:
    known = (await view.cluster.list_experiments()).experiments
    if not known and not (await view.cluster.list_runs(RunQuery(limit=1))).runs:
        widgets.heading("Experiments")
        advice = "Send a folder to the cluster. Its flags, curves and code are kept, and can be compared here."
        widgets.empty("No runs yet", advice, icon="science", command=_EXAMPLE)
        return
    place = view.query.get("workspace", ""), view.query.get("experiment", "")
    about = next((each.description for each in known if (each.workspace, each.name) == place), "")
    widgets.heading(" / ".join(filter(None, place)) or "Experiments", about)
    with ui.element("div").classes("experiments"):
        places = _Places(view, known, place)
        with widgets.stack():
            runs = _Runs(view, places, *place)
    await view.every(REFRESH_SECONDS, runs.refresh)


class _Places:
    """Links to each workspace and experiment. What is ticked stays so, for a comparison across them."""

    def __init__(self, view: View, known: Sequence[Experiment], current: Place) -> None:
        self._view, self._current = view, current
        self._links: dict[Place, ui.link] = {}
        with ui.element("nav").classes("places").props('aria-label="Workspaces and experiments"'):
            self._link("All runs", ("", ""))
            in_order = sorted(known, key=lambda each: (not each.workspace, each.workspace, each.name))
            for workspace, group in groupby(in_order, lambda each: each.workspace):
                title = self._link(workspace, (workspace, "")) if workspace else widgets.text("div", "No workspace")
                title.classes("workspace")
                # An admin sees several users' own experiments, which may have one name.
                counts: Counter[str] = Counter()
                for each in group:
                    counts[each.name] += each.runs
                for name, count in counts.items():
                    with self._link(name, (workspace, name)):
                        widgets.text("small", f"{count:,}")

    def follow_address(self) -> None:
        for (workspace, experiment), link in self._links.items():
            url = self._view.url(workspace=workspace, experiment=experiment, page="", where="", sort="")
            if link.props["href"] != url:
                link.props["href"] = url

    def _link(self, label: str, place: Place) -> ui.element:
        with ui.link(target="").props("aria-current=page" if place == self._current else "") as self._links[place]:
            widgets.text("span", label)
        return self._links[place]


class _Runs:
    def __init__(self, view: View, places: _Places, workspace: str, experiment: str) -> None:
        self._view, self._places = view, places
        self._place = RunQuery(
            workspace=legible(workspace) if workspace or experiment else None, experiment=legible(experiment) or None
        )
        self._ticked = job_ids_in(view.query.get("runs", ""))[:MOST_COMPARED]
        self._turn = 0
        with widgets.row().classes("narrowing"):
            self._where = widgets.field("Only runs where", view.query.get("where", "")).props("debounce=500")
            self._where.props('placeholder="accuracy>0.9, optimizer=adam"')
            self._trials = widgets.choice("Trials of sweeps", _TRIALS, view.query.get("trials", ""))
            ui.space()
            self._clear = widgets.button("Untick all", self._untick, kind="quiet")
            self._compare = widgets.link_button("Compare", "", icon="compare_arrows", kind="primary")
        self._where.on_value_change(self._narrow)
        self._trials.on_value_change(self._narrow)
        self._table = RunTable(view, self._tick)
        self._pager = Pager(view, _PAGE_ROWS)
        self._empty = widgets.empty("No run matches", "Clear the conditions, or choose another experiment.")
        self._drawing = Drawing().classes("report")
        self._curves = Curves(view.cluster)

    async def refresh(self) -> None:
        turn = self._turn = self._turn + 1
        runs, total = await self._list()
        plain = [run.job.id for run in runs if run.metrics and not run.job.request.HasField("sweep")]
        curves = await self._curves.of(self._ticked or plain[:_USUAL_CURVES])
        # A later refresh may have overtaken this one.
        if turn != self._turn:
            return
        self._places.follow_address()
        self._pager.show(total)
        self._table.show(runs, self._ticked)
        self._empty.set_visibility(not runs)
        self._clear.set_visibility(bool(self._ticked))
        self._compare.set_text(f"Compare {len(self._ticked)} runs" if len(self._ticked) > 1 else "Compare")
        self._compare.set_enabled(len(self._ticked) > 1)
        self._compare.props["href"] = f"/experiments/compare?runs={self._view.query.get('runs', '')}"
        hint = None if self._ticked else parts.remark("Those at the top of the list. Tick runs to choose others.")
        self._drawing.show([parts.section("Curves", hint, curves)] if curves else [])

    async def _list(self) -> tuple[Sequence[Run], int]:
        query = RunQuery(offset=self._pager.offset, limit=_PAGE_ROWS, without_trials=not self._trials.value)
        query.MergeFrom(self._place)
        if sort := self._view.query.get("sort", "").strip():
            query.order.append(parse_order(sort))
        try:
            conditions = (self._where.value or "").split(",")
            query.conditions.extend(parse_condition(text) for text in conditions if text.strip())
            found = await self._view.cluster.list_runs(query)
        except Unavailable:
            raise
        except StokerError as error:
            self._where.error = legible(str(error))
            return [], 0
        self._where.error = None
        if found.total and not found.runs:
            query.offset = (found.total - 1) // _PAGE_ROWS * _PAGE_ROWS
            found = await self._view.cluster.list_runs(query)
        return found.runs, found.total

    async def _narrow(self) -> None:
        self._view.remember(where=self._where.value, trials=self._trials.value, page="")
        await self._view.act(self.refresh())

    async def _tick(self, job_id: int) -> None:
        ticked = [each for each in self._ticked if each != job_id]
        if job_id not in self._ticked:
            # Past the limit, the first to be ticked makes way.
            ticked = [*ticked, job_id][-MOST_COMPARED:]
        await self._choose(ticked)

    async def _untick(self) -> None:
        await self._choose([])

    async def _choose(self, job_ids: list[int]) -> None:
        self._ticked = job_ids
        self._view.remember(runs=",".join(map(str, job_ids)))
        await self._view.act(self.refresh())
