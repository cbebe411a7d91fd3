"""A terminal in a running or retained job."""

import time

from nicegui import background_tasks, ui
from nicegui.events import XtermDataEventArguments, XtermResizeEventArguments

from stoker.client.entrance import Entrance, entrance_to
from stoker.errors import StokerError
from stoker.jobs import has_ended, node_names, time_limit_at
from stoker.times import format_duration
from stoker.why import words
from stoker_protos.controller_pb2 import JobControl
from stoker_protos.job_pb2 import PENDING
from stoker_web import widgets
from stoker_web.jobs.actions import control
from stoker_web.jobs.shell import Shell
from stoker_web.jobs.subject import Subject
from stoker_web.pages.job.screen import Screen
from stoker_web.view import View

_EXTENSION_SECONDS = 3600
# An extension that falls this short has met the partition's limit.
_SLACK_SECONDS = 30
_MOST_CELLS = 1000


async def draw(view: View, subject: Subject) -> None:
    could_be_entered = subject.can_be_entered
    view.reload_when(lambda: subject.can_be_entered and not could_be_entered)
    if could_be_entered:
        await _Terminal(view, subject).start()
    elif subject.job.state == PENDING:
        widgets.empty("The job has not started", "A terminal opens here as soon as it does.", icon="terminal")
    else:
        advice = "It has ended and is not retained. Give a job a retention period, and it can be entered after its end."
        widgets.empty("This job cannot be entered", advice, icon="terminal", command="sbatch --retain=1h job.sh")


class _Terminal:
    def __init__(self, view: View, subject: Subject) -> None:
        self._view, self._subject = view, subject
        self._shell = Shell(view.cluster)
        self._is_left = False
        with widgets.row().classes("spread"):
            self._clock = ui.label().props("role=timer")
            with widgets.row():
                if len(nodes := node_names(subject.job)) > 1:
                    node = widgets.choice("Node", {name: name for name in nodes}, view.query.get("node", ""))
                    node.on_value_change(lambda event: ui.navigate.to(view.url(node=event.value)))
                self._extend_button = widgets.button("Extend by 1 h", self._extend, icon="more_time")
                self._release_button = widgets.button("Release", self._release, kind="danger")
        self._ending = widgets.Panel(self._draw_ending)
        self._screen = Screen()
        self._screen.xterm.on_data(self._on_typed).on_resize(self._on_resized)
        ui.label("Shift+Tab leaves the terminal. The shell ends when this page is closed.").classes("muted")
        ui.context.client.on_delete(self._leave)

    async def start(self) -> None:
        await self._view.every(1, self._tick)
        ui.timer(0, self._open, once=True)

    def _open(self) -> None:
        # A task of its own, since it must outlive the page to end the shell.
        background_tasks.create(self._run())

    async def _tick(self) -> None:
        job, now = self._subject.job, time.time()
        if not self._subject.can_be_entered:
            self._clock.text = "The job can no longer be entered."
        elif has_ended(job):
            self._clock.text = f"Retained, with {format_duration(max(0, job.retained_until - now))} left"
        else:
            limit, seconds = time_limit_at(job), job.request.retain_seconds
            left = f"{format_duration(max(0, limit - now))} left" if limit else "no time limit"
            self._clock.text = f"Running, with {left}" + f", then retained for {words.length(seconds)}" * bool(seconds)
        self._extend_button.text = "Extend by 1 h" if has_ended(job) else "Extend retention by 1 h"
        self._extend_button.visible = self._subject.can_be_entered
        self._release_button.visible = self._subject.can_be_entered and has_ended(job)

    async def _extend(self) -> None:
        subject = self._subject

        async def extend() -> None:
            await subject.refresh()
            job, now = subject.job, time.time()
            seconds = (
                int(job.retained_until - now if has_ended(job) else job.request.retain_seconds) + _EXTENSION_SECONDS
            )
            await control(subject.cluster, subject.selector, JobControl(retain=JobControl.Retain(seconds=seconds)))
            await subject.refresh()
            if has_ended(job) and subject.job.retained_until < now + seconds - _SLACK_SECONDS:
                raise StokerError(f"its partition keeps it only until {self._view.moment(subject.job.retained_until)}")

        await self._view.act(extend(), "Extended by an hour")

    async def _release(self) -> None:
        subject = self._subject
        consequence = "Its shells end, and its container and temporary files are deleted."
        if await widgets.confirm(f"Release job {subject.name}?", consequence, "Release job"):
            change = JobControl(end_retention=JobControl.EndRetention())
            await self._view.act(control(subject.cluster, subject.selector, change), f"Job {subject.name} is released")

    async def _run(self) -> None:
        self._screen.take_keyboard()
        try:
            entrance = await entrance_to(self._subject.cluster, self._subject.selector, self._view.query.get("node"))
            ending = "" if self._is_left else f"the shell has ended with status {await self._enter(entrance)}"
        except StokerError as error:
            ending = str(error)
        if not self._is_left:
            self._ending.show(ending)

    async def _enter(self, entrance: Entrance) -> int:
        self._view.session.shells.add(self._shell)
        try:
            return await self._shell.run(entrance, self._screen.show, no_mounts="bare" in self._view.query)
        finally:
            self._view.session.shells.discard(self._shell)

    def _draw_ending(self, ending: str) -> None:
        with widgets.row().classes("spread"):
            widgets.remark(ending, "idle")
            if "cannot mount " in ending:
                widgets.link_button("Enter without its volumes", self._view.url(bare=1))
            else:
                widgets.button("Open another", ui.navigate.reload, icon="refresh")

    def _on_typed(self, event: XtermDataEventArguments) -> None:
        self._shell.type(event.data.encode(errors="replace"))

    def _on_resized(self, event: XtermResizeEventArguments) -> None:
        self._shell.resize(min(event.rows, _MOST_CELLS), min(event.cols, _MOST_CELLS))

    def _leave(self) -> None:
        self._is_left = True
        self._shell.stop()
