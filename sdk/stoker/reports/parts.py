"""The pieces of which reports are made. They are styled inside an element of the class `report`."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from datetime import datetime

from stoker import __version__
from stoker.jobs import state_name
from stoker.reports.charts import chart_head
from stoker.reports.markup import Content, Html, asset, markup, tag
from stoker.runs import STOPPED_EARLY
from stoker_protos.job_pb2 import Job

# The address of a job's page, where there is a console to link to.
Linker = Callable[[int], str] | None

ABSENT = tag("span", "\N{EN DASH}", class_="faint")

_TONES = {
    "good": ("COMPLETED",),
    "busy": ("RUNNING", "COMPLETING"),
    "waiting": ("PENDING", "SUSPENDED", "REQUEUED"),
    "quiet": ("CANCELLED",),
}
_DIFF_LINES = {"+++": "file", "---": "file", "diff ": "file", "@@": "hunk", "+": "added", "-": "removed"}
# Were anything ever to slip past the escaping, it could still fetch nothing.
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; img-src data:"


def document(title: str, *body: Content) -> Html:
    head = (
        Html('<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'),
        Html(f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}"><link rel="icon" href="data:,">'),
        tag("title", title),
        tag("style", asset("page.css"), asset("parts.css")),
        chart_head(),
    )
    footer = tag("footer", f"Written by Stoker {__version__} on {moment(datetime.now().timestamp())}")
    page = tag("html", tag("head", head), tag("body", tag("main", body, footer, class_="report")), lang="en")
    return markup(Html("<!doctype html>\n"), page)


def heading(above: str, title: Content, *below: Content) -> Html:
    return tag("header", tag("p", above, class_="faint"), tag("h1", title), below)


def section(title: str, *content: Content) -> Html:
    return tag("section", tag("h2", title), content)


def remark(*content: Content) -> Html:
    return tag("p", content, class_="faint")


def facts(known: Mapping[str, Content]) -> Html:
    """Those that are empty are left out."""
    return tag("dl", (tag("div", tag("dt", name), tag("dd", fact)) for name, fact in known.items() if fact))


def figures(named: Iterable[tuple[str, Content, Content]]) -> Html:
    """Large numbers, each with a name above and a detail below."""
    tiles = (tag("li", tag("span", name), tag("b", value), tag("small", detail)) for name, value, detail in named)
    return tag("ul", tiles, class_="figures")


def table(headings: Sequence[Content], rows: Iterable[Sequence[Content]], numeric: Collection[int] = ()) -> Html:
    """`numeric` has the places of the columns that are set flush right."""

    def row(cell: str, contents: Sequence[Content]) -> Html:
        cells = enumerate(contents)
        return tag("tr", (tag(cell, each, class_="number" if at in numeric else None) for at, each in cells))

    whole = tag("table", tag("thead", row("th", headings)), tag("tbody", (row("td", cells) for cells in rows)))
    return tag("div", whole, class_="scrolls")


def fold(summary: Content, detail: str, *content: Content, is_open: bool = False) -> Html:
    label = tag("summary", tag("span", summary), tag("small", detail))
    return tag("details", label, content, open=is_open)


def code(text: str | None) -> Html:
    return ABSENT if text is None else tag("code", text or '""')


def source(text: str) -> Html:
    lines = (tag("span", line, "\n") for line in text.removesuffix("\n").split("\n"))
    return tag("pre", lines, class_="source")


def log(text: str) -> Html:
    # The wrapper makes it open at its end.
    return tag("div", tag("pre", text), class_="log")


def diff(text: str) -> Html:
    def kind(line: str) -> str | None:
        return next((kind for start, kind in _DIFF_LINES.items() if line.startswith(start)), None)

    lines = (tag("span", line, "\n", class_=kind(line)) for line in text.removesuffix("\n").split("\n"))
    return tag("pre", lines, class_="diff")


def badge(word: str, tone: str) -> Html:
    return tag("span", word, class_=f"badge {tone}")


def state_word(job: Job) -> str:
    return "stopped early" if job.reason == STOPPED_EARLY else state_name(job).lower().replace("_", " ")


def state_badge(job: Job) -> Html:
    return badge(
        state_word(job).capitalize(),
        next((tone for tone, states in _TONES.items() if state_name(job) in states), "bad"),
    )


def job_link(job_id: int, link: Linker) -> Content:
    return tag("a", str(job_id), href=link(job_id)) if link else str(job_id)


def moment(at: float) -> str:
    return f"{datetime.fromtimestamp(at).astimezone():%Y-%m-%d %H:%M %Z}" if at else ""
