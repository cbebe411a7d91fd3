"""A job at a glance: the answer of `stoker why`, the end of its log, its charts and its story."""

import time
from functools import partial

from nicegui import ui

from stoker import hostlist
from stoker.artifacts.results import is_over
from stoker.client import usage
from stoker.jobs import node_names, run_seconds
from stoker.options.job import JobOptions
from stoker.options.job.summary import summarize
from stoker.text import legible
from stoker.why import text as why
from stoker.why import words
from stoker_protos.job_pb2 import Job, JobEvent
from stoker_protos.why_pb2 import Explanation
from stoker_web import widgets
from stoker_web.jobs.subject import Subject
from stoker_web.pages.job import charts
from stoker_web.pages.job.log import LogView
from stoker_web.view import View

# The controller rehearses a scheduling pass for a job that waits.
_EXPLANATION_SECONDS = 10
_MOST_EVENTS = 100
_DIGEST_CHARACTERS = 12
_TONES: dict[int, widgets.Tone] = {
    Explanation.WAITING: "waiting",
    Explanation.SUSPENDED: "waiting",
    Explanation.REQUEUED: "waiting",
    Explanation.RUNNING: "busy",
    Explanation.COMPLETED: "good",
    Explanation.CANCELLED: "idle",
}
# These have places of their own on the page.
_ELSEWHERE = ("Timeline", "Used", "Enter")

Sections = list[tuple[str, list[why.Row]]]


async def draw(view: View, subject: Subject) -> None:
    with ui.element("div").classes("columns"):
        with widgets.stack():
            verdict = widgets.Panel(partial(_verdict, subject))
            if not subject.is_array:
                await LogView(view, subject).start()
                await charts.draw(view, subject)
        with widgets.stack():
            with widgets.card("Details"):
                progress, request = widgets.Panel(widgets.facts), widgets.Panel(widgets.facts)
            used, timeline = widgets.Panel(_used), widgets.Panel(partial(_timeline, view))
    explained: tuple[object, float] = (None, 0)

    async def refresh() -> None:
        nonlocal explained
        job, stage = subject.job, subject.stage
        progress.show(_progress(view, job) if not subject.is_array else {})
        request.show(_request(view, job))
        is_settled = is_over(job) and not subject.is_array
        if stage == explained[0] and (is_settled or time.monotonic() < explained[1] + _EXPLANATION_SECONDS):
            return
        answer = await view.cluster.explain(subject.selector)
        await usage.complete(view.cluster, subject.selector, answer)
        explained = stage, time.monotonic()
        sections = _sections(view, answer)
        shown = [section for section in sections if section[0] not in _ELSEWHERE]
        verdict.show((answer.verdict, answer.headline, list(answer.evidence), shown, bool(answer.enter)))
        used.show(dict(sections).get("Used", []))
        timeline.show(list(answer.timeline))

    await view.every(1, refresh)


def _sections(view: View, answer: Explanation) -> Sections:
    if not answer.tasks:
        return why.sections(answer, view.zone)
    groups = [why.Row(f"{words.shortened(group.tasks)}: {group.summary}") for group in answer.tasks]
    if not answer.HasField("example"):
        return [("Tasks", groups)]
    example = answer.example
    story = [section for section in why.sections(example, view.zone) if section[0] not in _ELSEWHERE]
    return [("Tasks", groups), (words.shortened(example.job), [why.Row(example.headline)]), *story]


def _verdict(subject: Subject, state: tuple[int, str, list[str], Sections, bool]) -> None:
    verdict, headline, evidence, sections, can_be_entered = state
    with widgets.card().classes(f"verdict {_TONES.get(verdict, 'bad')}").props("aria-label=Verdict"):
        with widgets.row().classes("spread"):
            with ui.element("div"):
                widgets.text("h2", headline)
                for sentence in evidence:
                    widgets.text("p", sentence).classes("muted")
            if can_be_entered and not subject.is_array:
                widgets.link_button("Open a terminal", f"{subject.url}/terminal", icon="terminal")
        if sections:
            with ui.element("dl").classes("facts"):
                for label, rows in sections:
                    widgets.text("dt", label)
                    with ui.element("dd"):
                        _rows(rows)


def _rows(rows: list[why.Row]) -> None:
    for row in rows:
        if row.is_command:
            widgets.text("code", row.text)
        elif row.lead == why.BAR:
            widgets.text("div", row.text).classes("quoted")
        else:
            cells = filter(None, map(str.strip, row.lead.split("  ")))
            widgets.text("p", " · ".join([*cells, row.text]))


def _used(rows: list[why.Row]) -> None:
    if rows:
        with widgets.card("Used"):
            widgets.facts({_capital(row.lead.strip()): row.text for row in rows if row.lead})
            for row in rows:
                if not row.lead:
                    widgets.text("p", row.text).classes("muted")


def _timeline(view: View, events: list[JobEvent]) -> None:
    if not events:
        return
    with widgets.card("Timeline"):
        if earlier := len(events[:-_MOST_EVENTS]):
            ui.label(f"stoker why --json has {earlier} earlier events.").classes("muted")
        with ui.element("ol").classes("timeline"):
            for event in events[-_MOST_EVENTS:]:
                with ui.element("li"):
                    widgets.text("time", view.moment(event.at))
                    if event.kind == "stacks":
                        with ui.element("details"):
                            widgets.text("summary", "Stacks")
                            widgets.code(event.text)
                    else:
                        widgets.text("p", _capital(why.event_text(event)))


def _progress(view: View, job: Job) -> dict[str, str]:
    is_retained = job.ended_at and job.retained_until
    return {
        "Runs on" if not job.ended_at else "Ran on": hostlist.fold(node_names(job)),
        "Run time": words.length(int(run_seconds(job, time.time()))) if job.started_at else "",
        "Restarts": str(job.attempt or ""),
        "Retained until": view.moment(job.retained_until) if is_retained else "",
    }


def _request(view: View, job: Job) -> dict[str, str]:
    asked = {"Size": words.size(job.wanted)} | summarize(JobOptions(zone=view.zone, request=job.request))
    if job.request.snapshot:
        asked["snapshot"] = job.request.snapshot[:_DIGEST_CHARACTERS]
    return {_capital(label): legible(value) for label, value in asked.items() if label not in ("name", "requeue")}


def _capital(text: str) -> str:
    return text[:1].upper() + text[1:]
