"""A job's pages, which share a heading and a row of tabs."""

from functools import partial

from nicegui import ui
from starlette.convertors import StringConvertor, register_url_convertor

from stoker.errors import NotFound
from stoker.jobs import state_name
from stoker.text import decode, legible
from stoker_protos.job_pb2 import Job
from stoker_web import widgets
from stoker_web.frame import page
from stoker_web.jobs.actions import actions_for, perform
from stoker_web.jobs.subject import Subject
from stoker_web.pages.job import downloads, files, log, summary, terminal
from stoker_web.view import View


class _JobName(StringConvertor):
    regex = "[0-9][^/]*"


register_url_convertor("job", _JobName())
downloads.serve_at("/jobs/{name:job}/download")


async def _script(view: View, subject: Subject) -> None:
    if subject.job.kind != Job.BATCH:
        advice = "It was made by srun or salloc, with this command."
        widgets.empty("This job has no script", advice, icon="code", command=legible(subject.job.submit_line))
        return
    script = await view.cluster.get_script(subject.selector)
    with widgets.card():
        with widgets.row().classes("spread"):
            widgets.text("h2", subject.job.command or "As it was submitted")
            widgets.download_button(downloads.url(subject, script=b"1"))
        widgets.code(decode(script.content))


_TABS = {"": summary.draw, "log": log.draw, "script": _script, "files": files.draw, "terminal": terminal.draw}


@page("/jobs/{name:job}", "Jobs")
@page("/jobs/{name:job}/{tab}", "Jobs")
async def job(view: View, name: str, tab: str = "") -> None:
    subject = await Subject.named(view.session, name)
    tabs = ["", "script"] if subject.is_array else list(_TABS)
    if tab not in tabs:
        raise NotFound(f"job {subject.name} has no such page")
    heading = widgets.Panel(partial(_heading, view, subject))

    async def refresh() -> None:
        await subject.refresh()
        heading.show((subject.job.request.name, state_name(subject.job), actions_for(view, subject.job)))

    await view.every(1, refresh)
    widgets.tabs(
        {one.capitalize() or "Summary": f"{subject.url}/{one}".rstrip("/") for one in tabs},
        tab.capitalize() or "Summary",
    )
    await _TABS[tab](view, subject)


def _heading(view: View, subject: Subject, state: tuple[bytes, str, list[str]]) -> None:
    name, state_word, actions = state
    job = subject.job
    title = f"{'Array' if subject.is_array else 'Job'} {subject.name}"
    ui.page_title(legible(f"{title}: {decode(name)} · Stoker"))
    with ui.element("div").classes("heading"):
        with ui.element("div"):
            with widgets.row().classes("title"):
                widgets.text("h1", name)
                if not subject.is_array:
                    widgets.badge(*widgets.state_look(state_word))
            widgets.text("p", f"{title} · {job.user.name} · submitted {view.moment(job.submitted_at)}").classes("muted")
        with widgets.row():
            if job.HasField("array"):
                widgets.link_button("All tasks", f"/jobs?user=*&search={job.array.job_id}_")
            if sweep_id := job.id if job.request.HasField("sweep") else job.request.trial.sweep_id:
                widgets.link_button("Sweep", f"/experiments/sweeps/{sweep_id}")
            for action in actions:
                act = partial(perform, view, action, subject.selector)
                widgets.button(action, act, kind="danger" if action == "Cancel" else "plain")
