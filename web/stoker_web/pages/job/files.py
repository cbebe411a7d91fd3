"""A job's files to download: a run's results, and what is in the job's folders on its first node."""

import posixpath
import stat
from functools import partial
from urllib.parse import unquote_to_bytes

from nicegui import ui

from stoker.artifacts.results import is_over
from stoker.runs import is_run
from stoker.text import encode, legible
from stoker.units import format_bytes
from stoker_protos.artifacts_pb2 import Tree
from stoker_protos.tasks_pb2 import TreeEntry
from stoker_web import widgets
from stoker_web.jobs.files import MOST_LISTED, list_folder
from stoker_web.jobs.subject import Subject
from stoker_web.pages.job import downloads
from stoker_web.table import Cell, Column, Row, Table
from stoker_web.view import View

_SIZE = Column("Size", is_number=True)
_REFRESH_SECONDS = 10


async def draw(view: View, subject: Subject) -> None:
    if not subject.job.allocation:
        widgets.empty("No files yet", "They can be downloaded here once the job has started.", icon="folder_open")
        view.reload_when(lambda: bool(subject.job.allocation))
        return
    if is_run(subject.job.request):
        with widgets.card("Results"):
            await view.live(partial(_results, subject), partial(_draw_results, subject), _REFRESH_SECONDS)
    # A run's copy of its folder goes when the job does.
    if subject.can_be_entered or not subject.job.request.snapshot:
        with widgets.card():
            await _browse(view, subject)


async def _results(subject: Subject) -> tuple[list[Tree.Entry], list[str]]:
    results = await subject.results()
    return [entry for entry in results.entries.values() if entry.kind == Tree.Entry.FILE], results.warnings


def _draw_results(subject: Subject, found: tuple[list[Tree.Entry], list[str]]) -> None:
    entries, warnings = found
    for warning in warnings:
        widgets.remark(warning, "waiting")
    if not entries:
        title = "It stored nothing" if is_over(subject.job) else "Nothing yet"
        widgets.empty(title, "What a run saves in $STOKER_OUTPUT_DIR is kept.", icon="folder_open")
        return
    rows = (
        Row(
            str(index), [Cell(legible(entry.path), downloads.url(subject, result=entry.path)), format_bytes(entry.size)]
        )
        for index, entry in enumerate(entries[:MOST_LISTED])
    )
    Table("Results", ["File", _SIZE], rows).classes("files")
    more = f"These are the first {MOST_LISTED} of {len(entries)}. " * (len(entries) > MOST_LISTED)
    ui.label(f"{more}To fetch them all: stoker collect {subject.name}").classes("muted")


async def _browse(view: View, subject: Subject) -> None:
    folder = unquote_to_bytes(view.query.get("folder", ""))

    def url(path: bytes) -> str:
        return view.url(folder=downloads.as_parameter(path))

    with widgets.row().classes("spread"):
        where = "as the job sees them" if subject.can_be_entered else f"on {subject.job.allocation[0].node}"
        widgets.text("h2", f"Folders, {where}")
        path = widgets.field("Folder", legible(folder)).classes("search mono").props('placeholder="The working folder"')
        path.on("keydown.enter", lambda: ui.navigate.to(url(encode(path.value or ""))))

    def row(index: int, entry: TreeEntry) -> Row:
        inside = posixpath.join(folder, entry.name)
        if stat.S_ISDIR(entry.mode):
            return Row(str(index), [Cell(f"{legible(entry.name)}/", url(inside)), "", view.moment(entry.modified_at)])
        name = Cell(legible(entry.name), downloads.url(subject, path=inside) if stat.S_ISREG(entry.mode) else "")
        return Row(str(index), [name, format_bytes(entry.size), view.moment(entry.modified_at)])

    def draw_entries(entries: list[TreeEntry]) -> None:
        ordered = sorted(entries[:MOST_LISTED], key=lambda entry: not stat.S_ISDIR(entry.mode))
        up = [Row("up", [Cell("../", url(posixpath.dirname(folder.rstrip(b"/")))), "", ""])] * bool(folder.strip(b"/"))
        if rows := [*up, *(row(index, entry) for index, entry in enumerate(ordered))]:
            Table("Files", ["Name", _SIZE, Column("Changed", is_number=True, is_minor=True)], rows).classes("files")
        if not entries:
            widgets.empty("This folder is empty", "Type another above, such as /tmp.", icon="folder_open")
        if len(entries) > MOST_LISTED:
            ui.label(f"These are the first {MOST_LISTED}.").classes("muted")

    await view.live(partial(list_folder, subject, folder or b"."), draw_entries, _REFRESH_SECONDS)
