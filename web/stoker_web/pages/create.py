"""Creating a job: a form, and then a precheck."""

import secrets
import time
from collections.abc import Sequence
from functools import partial

from nicegui import ui
from nicegui.events import ValueChangeEventArguments

from stoker import hostlist
from stoker.errors import NotFound
from stoker.jobs import node_names
from stoker.runs.prices import hourly_price
from stoker.text import counted, legible
from stoker.units import format_memory
from stoker.why import words
from stoker_protos.job_pb2 import Job
from stoker_protos.runs_pb2 import MachineType, Prices
from stoker_web import widgets
from stoker_web.frame import page
from stoker_web.jobs.cloning import clone
from stoker_web.jobs.drafts import Draft, FormErrors, usual_folder
from stoker_web.jobs.precheck import Precheck, precheck
from stoker_web.jobs.subject import Subject
from stoker_web.view import View

_MOST_DRAFTS = 20
_BROWSER_PATIENCE_SECONDS = 30
_AT_ONCE_SECONDS = 2
# The controller counts a job with no time limit as running for a year.
_FORESEEABLE_SECONDS = 180 * 86400
# The page drops any message of over a megabyte, and the form would go on with what the field held before.
_MOST_CHARACTERS = 100_000


@page("/jobs/new", "Jobs")
async def form(view: View) -> None:
    drafts = view.session.drafts
    key = view.query.get("draft", "")
    if key not in drafts:
        key = secrets.token_hex(4)
    draft = drafts.get(key) or await _first_draft(view)
    widgets.heading("Create a job", "A field that you leave empty is left to the script's #SBATCH lines.")
    for note in draft.notes:
        widgets.remark(note, "idle")
    fields = await _fields(view, draft)

    def keep() -> None:
        """On the server and in the address, so that going back or reloading loses nothing."""
        if key not in drafts:
            drafts[key] = draft
            for old in list(drafts)[:-_MOST_DRAFTS]:
                del drafts[old]
            view.remember(draft=key, clone="")

    def change(name: str, event: ValueChangeEventArguments[str | None]) -> None:
        draft.values[name], fields[name].error = event.value or "", None
        keep()

    async def go_on() -> None:
        keep()
        try:
            await _check_lengths()
            await precheck(view.cluster, draft, view.zone)
        except FormErrors as errors:
            for name, field in fields.items():
                field.error = widgets.sentence(errors.by_field[name]) if name in errors.by_field else None
            next(field for field in fields.values() if field.error).run_method("focus")
        else:
            ui.navigate.to(f"/jobs/new/precheck?draft={key}")

    for name, field in fields.items():
        field.on_value_change(partial(change, name))
        if type(field) is ui.input:
            field.on("keydown.enter", lambda: view.act(go_on()))
    with widgets.row():
        widgets.button("Precheck", lambda: view.act(go_on()), kind="primary")
        widgets.link_button("Cancel", "/jobs")


async def _check_lengths() -> None:
    """Only the browser knows them."""
    lengths = await ui.run_javascript(
        "[...document.querySelectorAll('.form [name]')].map((field) => [field.name, field.value.length])",
        timeout=_BROWSER_PATIENCE_SECONDS,
    )
    cause = f"a field takes {_MOST_CHARACTERS:,} characters at most: keep the rest in a file"
    if errors := {name: cause for name, length in lengths if length > _MOST_CHARACTERS}:
        raise FormErrors(errors)


async def _first_draft(view: View) -> Draft:
    if name := view.query.get("clone"):
        original = await Subject.named(view.session, name)
        return clone(original.job, await view.cluster.get_script(original.selector))
    draft = Draft()
    draft.values["folder"] = legible(usual_folder(view.user))
    return draft


async def _fields(view: View, draft: Draft) -> dict[str, ui.input | ui.select]:
    fields: dict[str, ui.input | ui.select] = {}
    machines = await view.cluster.list_machines()
    volumes = ", ".join(volume.name for volume in (await view.cluster.describe_cluster()).volumes)

    def add(name: str, label: str, example: str, hint: str, *, lines: int = 0) -> ui.input:
        field = fields[name] = widgets.field(label, draft.values[name], lines=lines)
        field.props.update({"name": name, "placeholder": example, "hint": legible(hint)})
        return field

    with ui.element("div").classes("columns form"):
        with widgets.card("What to run"):
            add("name", "Name", "resnet-baseline", "For the list of jobs").props("autofocus")
            add(
                "image", "Image", "pytorch/pytorch:latest", "A container image. Without one, it runs on the node itself"
            )
            hint = "One to a line, as NAME_OR_URI:FOLDER[:ro]" + f". This cluster has {volumes}" * bool(volumes)
            add("volumes", "Volumes", "s3://bucket/images:/data:ro", hint, lines=2).classes("mono")
            add("script", "Start-up script", "python train.py", "It runs on the first node", lines=12).classes("mono")
        with widgets.card("Where, and for how long"):
            add("nodes", "Nodes", "1", "How many machines")
            types = {"": "Default"} | {one.name: _machine(one, machines.prices) for one in machines.types if one.nodes}
            types.setdefault(draft.values["machine"], draft.values["machine"])
            fields["machine"] = widgets.choice("Machine type", types, draft.values["machine"])
            fields["machine"].props('hint="What it gets on each of them"')
            add("time", "Time limit", "4h", "As in 30m, 2d or 1:30:00")
            add("retention", "Retention period", "1h", "How long it can be entered after it ends")
            add("folder", "Working folder", "", "The log is written there").classes("mono")
            add("options", "More options", "--partition=debug", "Any others of sbatch", lines=2).classes("mono")
    return fields


def _machine(machine: MachineType, prices: Prices) -> str:
    parts = [
        counted(machine.gpus.count, f"{machine.gpus.type} GPU".strip()) * bool(machine.gpus.count),
        counted(machine.cpus, "CPU") * bool(machine.cpus),
        format_memory(machine.memory_mb) * bool(machine.memory_mb),
        f"{_money(machine.hourly_price, prices)} an hour" * bool(machine.hourly_price),
    ]
    return legible(f"{machine.name}: {', '.join(filter(None, parts)) or machine.description}".removesuffix(": "))


@page("/jobs/new/precheck", "Jobs")
async def review(view: View) -> None:
    key = view.query.get("draft", "")
    if (draft := view.session.drafts.get(key)) is None:
        raise NotFound("this form has been submitted, or is no longer kept")
    try:
        check = await precheck(view.cluster, draft, view.zone)
    except FormErrors as errors:
        with widgets.empty("The form has a mistake", widgets.sentence(next(iter(errors.by_field.values())))):
            widgets.link_button("Go back", f"/jobs/new?draft={key}")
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
        widgets.link_button("Go back", f"/jobs/new?draft={key}")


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
        cost = _money(price * (hours or 1), prices) if price else f"{tasks * count * (hours or 1):.4g} {unit}-hours"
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


def _money(amount: float, prices: Prices) -> str:
    return f"{amount:,.2f} {prices.currency}".strip()
