"""The list of jobs. The controller searches, filters and pages it, so its cost does not grow with the queue."""

import time
from collections.abc import Iterable

from nicegui import ui

from stoker import hostlist, selectors
from stoker.errors import StokerError
from stoker.jobs import LIVE_STATES, has_ended, job_label, node_names, run_seconds, state_name
from stoker.text import legible
from stoker.times import format_duration
from stoker.why import words
from stoker_protos import job_pb2 as pb
from stoker_protos.controller_pb2 import JobQuery
from stoker_web import widgets
from stoker_web.frame import page
from stoker_web.jobs.actions import actions_for, perform
from stoker_web.jobs.reasons import reason_of
from stoker_web.table import Cell, Column, Row, Table
from stoker_web.view import View

PAGE_JOBS = 50
# No user can have this name.
_EVERYONE = "*"
_FAILURES = [pb.FAILED, pb.TIMEOUT, pb.NODE_FAIL, pb.OUT_OF_MEMORY, pb.DEADLINE, pb.PREEMPTED]
_STATES = {
    "": ("Any", JobQuery(include_ended=True)),
    "active": ("Pending or running", JobQuery(states=LIVE_STATES)),
    "pending": ("Pending", JobQuery(states=[pb.PENDING])),
    "running": ("Running", JobQuery(states=[pb.RUNNING, pb.SUSPENDED])),
    "completed": ("Completed", JobQuery(include_ended=True, states=[pb.COMPLETED])),
    "failed": ("Failed", JobQuery(include_ended=True, states=_FAILURES)),
    "cancelled": ("Cancelled", JobQuery(include_ended=True, states=[pb.CANCELLED])),
    "retained": ("Retained", JobQuery(include_ended=True, only_retained=True)),
}
_COLUMNS = (
    "Job",
    "Name",
    "State",
    Column("User", is_minor=True),
    Column("Size", is_minor=True),
    Column("Nodes", is_minor=True),
    Column("Time", is_number=True, is_minor=True),
    Column("Submitted", is_number=True, is_minor=True),
)


@page("/jobs", "Jobs")
async def jobs(view: View) -> None:
    with widgets.heading("Jobs"):
        widgets.link_button("Create a job", "/jobs/new", icon="add", kind="primary")
    await view.every(2, _List(view).refresh)


class _List:
    def __init__(self, view: View) -> None:
        self._view = view
        self._search = self._filters()
        self._table = Table("Jobs", _COLUMNS, on_action=self._act)
        self._below = widgets.Panel(self._draw_below)

    def _filters(self) -> ui.input:
        query = self._view.query
        user = query.get("user", "")
        users = {"": "Mine", _EVERYONE: "Everyone's"}
        users.setdefault(user, legible(user))
        states = {state: label for state, (label, _) in _STATES.items()}
        with widgets.row().classes("filters").props("role=search"):
            search = widgets.field("Search", query.get("search", "")).classes("search")
            search.props('debounce=250 placeholder="Id, name, user, comment or partition"')
            search.on_value_change(lambda event: self._narrow(search=event.value))
            state = widgets.choice("State", states, query.get("state", ""))
            state.on_value_change(lambda event: self._narrow(state=event.value))
            widgets.choice("Whose", users, user).on_value_change(lambda event: self._narrow(user=event.value))
        return search

    async def _narrow(self, **changes: object) -> None:
        self._view.remember(before="", **changes)
        try:
            await self.refresh()
        except StokerError as error:
            self._search.error = widgets.sentence(error)

    async def _act(self, action: str, name: str) -> None:
        await perform(self._view, action, selectors.parse(name)[0])
        await self._view.act(self.refresh())

    def _trail(self) -> list[str]:
        """The id below which each page so far began. Pages go by id, so that new jobs do not shift them."""
        ids = self._view.query.get("before", "").split("-")
        return [id for id in ids if id.isascii() and id.isdigit() and len(id) <= 10 and int(id) <= selectors.MAX_JOB_ID]

    def _query(self) -> JobQuery:
        asked, trail = self._view.query, self._trail()
        user = asked.get("user") or self._view.user
        query = JobQuery(
            users=[] if user == _EVERYONE else [user],
            search=asked.get("search", ""),
            before_id=int(trail[-1]) if trail else 0,
            latest=PAGE_JOBS + 1,
        )
        query.MergeFrom(_STATES.get(asked.get("state", ""), _STATES[""])[1])
        return query

    async def refresh(self) -> None:
        query = self._query()
        found = sorted((await self._view.cluster.list_jobs(query)).jobs, key=lambda job: -job.id)
        if query != self._query():
            # The user has typed on meanwhile.
            return
        self._search.error = None
        self._table.show(self._rows(found[:PAGE_JOBS]))
        self._table.set_visibility(bool(found))
        older = found[PAGE_JOBS - 1].id if len(found) > PAGE_JOBS else 0
        self._below.show((bool(found), older, self._view.url()))

    def _rows(self, jobs: Iterable[pb.Job]) -> Iterable[Row]:
        view, now = self._view, time.time()
        for job in jobs:
            name = selectors.describe(selectors.selector_of(job))
            url = view.job_url(name, job.user.name)
            state, tone = widgets.state_look(state_name(job))
            remark = "retained" if job.retained_until and has_ended(job) else reason_of(job) * (job.state == pb.PENDING)
            cells: list[str | Cell] = [
                Cell(job_label(job), url),
                Cell(legible(job.request.name), url),
                Cell(state, tone=tone, remark=remark),
                job.user.name,
                words.size(job.wanted) * bool(job.wanted.cpus),
                hostlist.fold(node_names(job)),
                format_duration(run_seconds(job, now)) if job.started_at else "",
                view.moment(job.submitted_at),
            ]
            yield Row(name, cells, actions_for(view, job))

    def _draw_below(self, state: tuple[bool, int, str]) -> None:
        has_jobs, older, _ = state
        view, trail = self._view, self._trail()
        if has_jobs and (older or trail):
            with widgets.row().classes("pager"):
                ui.label(f"Page {len(trail) + 1}").classes("muted")
                widgets.link_button("Newer", view.url(before="-".join(trail[:-1]))).set_enabled(bool(trail))
                widgets.link_button("Older", view.url(before="-".join([*trail, str(older)]))).set_enabled(bool(older))
        elif not has_jobs and any(view.query.values()):
            with widgets.empty("No job matches", "Try fewer words, another state, or everyone's.", icon="search_off"):
                widgets.link_button("Show all my jobs", "/jobs")
        elif not has_jobs:
            advice = "Create one here, or submit one from a shell. It shows up at once."
            widgets.empty("You have no jobs yet", advice, command="sbatch --wrap 'echo hello'")
