"""The form for a new job."""

import json
import secrets
from functools import partial

from nicegui import ui
from nicegui.events import ValueChangeEventArguments

from stoker.text import counted, legible
from stoker.units import format_memory
from stoker_protos.runs_pb2 import MachineType, Prices
from stoker_web import widgets
from stoker_web.frame import page
from stoker_web.jobs.cloning import clone
from stoker_web.jobs.drafts import Draft, FormErrors, usual_folder
from stoker_web.jobs.precheck import precheck
from stoker_web.jobs.subject import Subject
from stoker_web.view import View

_MOST_DRAFTS = 20
_BROWSER_PATIENCE_SECONDS = 30
# The page drops any message of over a megabyte, and the form would go on with what the field held before.
_MOST_CHARACTERS = 100_000


@page("/jobs/new", "Jobs")
async def form(view: View) -> None:
    drafts = view.session.drafts
    key = view.query.get("draft") or secrets.token_hex(4)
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
            view.remember(draft=key)

    def change(name: str, event: ValueChangeEventArguments[str | None]) -> None:
        draft.values[name], fields[name].error = event.value or "", None
        keep()
        if len(text := draft.values[name]) <= _MOST_CHARACTERS:
            ui.run_javascript(f"keepField(...{json.dumps([key, name, text])})")

    async def recall() -> None:
        """The tab has a copy, for when the console has been restarted."""
        kept = await ui.run_javascript(f"keptFields({json.dumps(key)})", timeout=_BROWSER_PATIENCE_SECONDS)
        for name in fields.keys() & kept.keys():
            fields[name].value = str(kept[name])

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
            ui.navigate.to(view.url().replace("/new", "/new/precheck", 1))

    for name, field in fields.items():
        field.on_value_change(partial(change, name))
        if type(field) is ui.input:
            field.on("keydown.enter", lambda: view.act(go_on()))
    if key not in drafts and view.query.get("draft"):
        ui.timer(0, recall, once=True)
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
    volumes = ", ".join(one.name for one in view.session.brief.volumes if not one.users or view.user in one.users)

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
        f"{widgets.money(machine.hourly_price, prices)} an hour" * bool(machine.hourly_price),
    ]
    return legible(f"{machine.name}: {', '.join(filter(None, parts)) or machine.description}".removesuffix(": "))
