"""A comparison and a sweep, drawn as `stoker compare` and `stoker view` draw them."""

import asyncio
from collections.abc import Iterable

from stoker.artifacts.results import is_over
from stoker.errors import NotFound
from stoker.reports.comparison import comparison_sections
from stoker.reports.differences import Comparison, compare
from stoker.reports.gathering import gather_sweep, runs_to_compare
from stoker.reports.run import place_of
from stoker.reports.sweep import goal_of, sweep_sections
from stoker.runs.queries import find_run
from stoker.selectors import MAX_JOB_ID
from stoker.spelling import quoted
from stoker.text import legible
from stoker_protos.runs_pb2 import Run
from stoker_web import widgets
from stoker_web.drawing import Drawing
from stoker_web.frame import page
from stoker_web.view import View

REFRESH_SECONDS = 5

_TRIAL_ROWS = 200


@page("/experiments/compare", "Experiments")
async def comparison(view: View) -> None:
    job_ids = job_ids_in(view.query.get("runs", ""))
    if len(job_ids) < 2:
        with widgets.empty("Nothing to compare yet", "Tick two or more runs in their list.", icon="compare_arrows"):
            widgets.link_button("Choose runs", view.url().replace("/compare", "", 1))
        return
    code = (await compare(view.cluster, await runs_to_compare(view.cluster, job_ids))).code
    with widgets.heading("Comparison", f"Runs {', '.join(map(str, job_ids))}"):
        widgets.link_button("Choose other runs", view.url().replace("/compare", "", 1))
    drawing = Drawing().classes("report")
    is_live = True

    async def refresh() -> None:
        nonlocal is_live
        if is_live:
            runs = await runs_to_compare(view.cluster, job_ids)
            drawing.show(await asyncio.to_thread(comparison_sections, Comparison(runs, code), job_url))
            is_live = _may_change(runs)

    await view.every(REFRESH_SECONDS, refresh)


@page("/experiments/sweeps/{job}", "Experiments")
async def sweep(view: View, job: str) -> None:
    job_ids = job_ids_in(job)
    own = await find_run(view.cluster, job_ids[0]) if len(job_ids) == 1 else Run()
    if not own.job.request.HasField("sweep"):
        raise NotFound(f"job {quoted(job)} is not a sweep")
    with widgets.heading(legible(own.job.request.name), f"{place_of(own, 'Sweep')} · {goal_of(own)}"):
        widgets.link_button("Compare trials", f"/experiments?trials=shown&where=sweep%3D{own.job.id}")
        widgets.link_button("Its job and log", job_url(own.job.id))
    drawing = Drawing().classes("report")
    is_live = True

    async def refresh() -> None:
        nonlocal is_live
        if is_live:
            runs = await gather_sweep(view.cluster, await find_run(view.cluster, own.job.id))
            drawing.show(await asyncio.to_thread(sweep_sections, runs, job_url, _TRIAL_ROWS))
            is_live = _may_change((runs.own, *runs.trials))

    await view.every(REFRESH_SECONDS, refresh)


def job_ids_in(text: str) -> list[int]:
    """From an address, which anyone may have edited. Whatever is no id is passed over."""
    numbers = (int(word) for word in text.split(",") if word.isdecimal() and len(word) <= len(str(MAX_JOB_ID)))
    return list(dict.fromkeys(number for number in numbers if 0 < number <= MAX_JOB_ID))


def job_url(job_id: int) -> str:
    return f"/jobs/{job_id}"


def _may_change(runs: Iterable[Run]) -> bool:
    return not all(is_over(run.job) for run in runs)
