"""The last look at a new job, before it is submitted."""

import time
from collections.abc import Sequence
from functools import partial

from nicegui import ui

from stoker import hostlist
from stoker.jobs import node_names
from stoker.runs.prices import hourly_price
from stoker.text import counted
from stoker.units import format_memory
from stoker.why import words
from stoker_protos.job_pb2 import Job
from stoker_protos.runs_pb2 import Prices
from stoker_web import widgets
from stoker_web.frame import page
from stoker_web.jobs.drafts import FormErrors
from stoker_web.jobs.precheck import Precheck, precheck
from stoker_web.view import View

_AT_ONCE_SECONDS = 2
# The controller counts a job with no time limit as running for a year.
_FORESEEABLE_SECONDS = 180 * 86400


@page("/jobs/new/precheck", "Jobs")
async def review(view: View) -> None:
    key, form_url = view.query.get("draft", ""), view.url().replace("/precheck", "", 1)
    if (draft := view.session.drafts.get(key)) is None:
        with widgets.empty("Nothing to check", "This form has been submitted, or the console has been restarted."):
            widgets.link_button("Go back", form_url)
        return
    try:
        check = await precheck(view.cluster, draft, view.zone)
    except FormErrors as errors:
        with widgets.empty("The form has a mistake", widgets.sentence(next(iter(errors.by_field.values())))):
            widgets.link_button("Go back", form_url)
        return
    widgets.heading("Precheck", "Nothing has been submitted yet.")
    if check.job:
        _forecast(view, check.job, (await view.cluster.list_machines()).prices)
    else:
        widgets.remark(check.obstacle, "bad")
    with ui.element("div").classes("columns halves"):
        with widgets.card("The same from a shell"):
            widgets.code(check.command)
            usual = "It starts with your login's variables. From a shell it would get that shell's."
            ui.label(draft.notes[0] if draft.notes else usual).classes("muted")
        with widgets.stack():
            _findings("Warnings", [*check.warnings, *check.hints], "stoker check finds nothing to warn of")
            _findings("Directives that the form overrides", check.overridden, "none is overridden")
    with widgets.row():
        has_doubts = check.warnings or check.overridden or check.obstacle
        submit = partial(_submit, view, key, check)
        widgets.button("Submit anyway" if has_doubts else "Submit", lambda: view.act(submit()), kind="primary")
        widgets.link_button("Go back", form_url)


async def _submit(view: View, key: str, check: Precheck) -> None:
    # A second click sends the same request id, and so makes no second job.
    await view.cluster.submit(check.submission)
    view.session.drafts.pop(key, None)
    ui.navigate.to("/jobs")


def _findings(title: str, findings: Sequence[str], otherwise: str) -> None:
    with widgets.card(title):
        for finding in findings:
            widgets.remark(finding, "waiting")
        if not findings:
            widgets.remark(otherwise, "good")


def _forecast(view: View, job: Job, prices: Prices) -> None:
    wanted, tasks = job.wanted, max(1, job.array.count)
    hours, price = job.time_limit_minutes / 60, tasks * hourly_price(prices, job)
    with widgets.grid():
        widgets.figure("Expected start", *_start(view, job))
        besides = (
            counted(wanted.cpus, "CPU") * bool(wanted.gpus),
            f"{format_memory(wanted.memory_mb)} of memory" * bool(wanted.memory_mb),
            f"for each of {tasks} tasks" * (tasks > 1),
        )
        widgets.figure("Size", words.size(wanted), ", ".join(filter(None, besides)))
        unit, count = ("GPU", wanted.gpus) if wanted.gpus else ("CPU", wanted.cpus)
        cost = (
            widgets.money(price * (hours or 1), prices) if price else f"{tasks * count * (hours or 1):.4g} {unit}-hours"
        )
        basis = f"at most, in its limit of {words.length(3600 * hours)}" if hours else "an hour, with no time limit"
        widgets.figure("Cost", cost, basis)


def _start(view: View, job: Job) -> tuple[str, str]:
    wait, place = job.expected_start - time.time(), f"on {hostlist.fold(node_names(job))} in {job.partition}"
    if job.request.hold or job.request.dependency:
        return "Not known", "it is held until you release it" if job.request.hold else "it waits for another job"
    if wait > _FORESEEABLE_SECONDS:
        return "Not known", "a job in its way has no time limit"
    if wait < _AT_ONCE_SECONDS:
        return "At once", place
    return f"In {words.length(wait)}", f"{view.moment(job.expected_start)}, {place}"
