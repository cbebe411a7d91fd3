"""An explanation as lines of text, for a terminal, a mail or a chat.

Every line starts with words of ours, and what a job wrote stands behind a bar. That holds for the rest of a long line
too, which is why lines are broken here and not by the terminal.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime, tzinfo
from typing import NamedTuple

from rich.cells import cell_len, chop_cells
from rich.text import Text

from stoker.evidence import plain_line
from stoker.text import counted
from stoker.units import format_bytes
from stoker.why import words
from stoker_protos.job_pb2 import JobEvent, State
from stoker_protos.why_pb2 import Explanation

_LABEL_COLUMNS = 10
_LEAST_COLUMNS = 40
BAR = "| "
_FIRST_EVENTS, _LAST_EVENTS = 2, 12
_MOST_STACK_LINES = 40
_TROUBLES = ("failed", "fault", "xid", "hung")
_COLOURS = {
    Explanation.WAITING: "yellow",
    Explanation.SUSPENDED: "yellow",
    Explanation.CANCELLED: "yellow",
    Explanation.REQUEUED: "yellow",
    Explanation.RUNNING: "green",
    Explanation.COMPLETED: "green",
}


class Row(NamedTuple):
    text: str
    style: str = ""
    # Stands before the text, and before each further line of it only if it is the bar.
    lead: str = ""
    # A command is never broken, so that it can be pasted.
    is_command: bool = False


def render(answer: Explanation, zone: tzinfo, columns: int = 100) -> list[Text]:
    return list(_Page(answer.at, zone, max(columns, _LEAST_COLUMNS)).lines(answer))


def plain(answer: Explanation, zone: tzinfo, columns: int = 100) -> str:
    return "".join(f"{line.plain}\n" for line in render(answer, zone, columns))


def sections(answer: Explanation, zone: tzinfo) -> list[tuple[str, list[Row]]]:
    """What follows the headline and the evidence, by label, for a reader who lays it out."""
    page = _Page(answer.at, zone, _LEAST_COLUMNS)
    return [(label, rows) for label, lazy in page.sections(answer) if (rows := list(lazy))]


@dataclass(frozen=True)
class _Page:
    now: float
    zone: tzinfo
    columns: int

    def lines(self, answer: Explanation) -> Iterator[Text]:
        state = (State.Name(answer.state), f"bold {_COLOURS.get(answer.verdict, 'red')}")
        name = f" ({words.shortened(plain_line(answer.name))})"
        if answer.tasks:
            yield Text.assemble((f"Array {answer.job}", "bold"), name)
        else:
            restarts = f", after {counted(answer.attempt, 'restart')}" if answer.attempt else ""
            yield Text.assemble((f"Job {words.shortened(answer.job)} ", "bold"), state, restarts, name)
        for row in (Row(answer.headline, "bold"), *map(Row, answer.evidence)):
            yield from (Text.assemble("  ", line) for line in self._broken(row, self.columns - 2))
        for label, rows in self.sections(answer):
            lines = [line for row in rows for line in self._broken(row, self.columns - _LABEL_COLUMNS)]
            yield from [Text()] if lines else []
            for index, line in enumerate(lines):
                yield Text.assemble((("" if index else label).ljust(_LABEL_COLUMNS), "bold"), line)
        if answer.HasField("example"):
            yield Text()
            yield from self.lines(answer.example)

    def sections(self, answer: Explanation) -> Iterator[tuple[str, Iterable[Row]]]:
        yield "Tasks", _table((str(each.count), each.summary, words.shortened(each.tasks)) for each in answer.tasks)
        yield "Output", _output(answer.failure)
        yield "Others", map(_other_ranks, answer.other_ranks)
        yield "Nodes", _table((words.shortened(group.names), group.cause) for group in answer.nodes)
        yield "Ahead", self._ahead(answer)
        if answer.expected_start:
            when = f"{self._moment(answer.expected_start)} (in {words.length(answer.expected_start - self.now)})"
            vague = f"No sooner than {when}; too much is ahead of it to say more."
            yield "Start", [Row(vague if answer.may_start_later else f"Expected at {when}.")]
        if answer.HasField("previous"):
            last = answer.previous
            yield "Last run", [Row(last.headline), *_output(last.failure), *map(Row, last.evidence)]
        yield "Next", _advice(answer.advice)
        if len(answer.timeline) > 1:
            yield "Timeline", self._timeline(answer.timeline)
        yield "Used", [*_table(map(_use, answer.usage)), *map(Row, answer.usage_notes)]
        if answer.enter:
            kept = f"   # for {words.length(answer.retained_until - self.now)} more" if answer.retained_until else ""
            yield "Enter", [Row(answer.enter + kept, "cyan", is_command=True)]

    def _ahead(self, answer: Explanation) -> Iterator[Row]:
        def cause(rival: Explanation.Rival) -> str:
            return rival.cause + (f"; starts at {self._moment(rival.expected_start)}" if rival.expected_start else "")

        yield from _table((words.shortened(r.job), r.user, words.size(r.wanted), cause(r)) for r in answer.ahead)
        if more := answer.ahead_count - len(answer.ahead):
            yield Row(f"and {'at least ' * (answer.ahead_count == words.MOST_COUNTED_AHEAD)}{more} more")

    def _timeline(self, events: Iterable[JobEvent]) -> Iterator[Row]:
        story = list(events)
        if (skipped := len(story) - _FIRST_EVENTS - _LAST_EVENTS) > 1:
            gap = JobEvent(at=story[_FIRST_EVENTS].at, text=f"and {skipped} more events, which --json has")
            story[_FIRST_EVENTS:-_LAST_EVENTS] = [gap]
        moments = [self._moment(event.at) for event in story]
        width, room = max(map(len, moments)), _MOST_STACK_LINES
        for moment, event in zip(moments, story, strict=True):
            lead = f"{moment:>{width}}  "
            if event.kind != "stacks":
                yield Row(event_text(event), lead=lead)
            elif room > 0:
                yield Row("stacks", lead=lead)
                yield from (Row(line, lead=BAR) for line in event.text.split("\n")[:room])
                if (room := room - event.text.count("\n") - 1) < 0:
                    yield Row("and more, which --json has")

    def _moment(self, at: float) -> str:
        moment, today = datetime.fromtimestamp(at, self.zone), datetime.fromtimestamp(self.now, self.zone)
        if moment.date() == today.date():
            return f"{moment:%H:%M:%S}"
        return f"{moment:%b %d %H:%M:%S}" if moment.year == today.year else f"{moment:%Y-%m-%d %H:%M:%S}"

    def _broken(self, row: Row, columns: int) -> Iterator[Text]:
        text, room = plain_line(row.text), max(_LEAST_COLUMNS // 4, columns - cell_len(row.lead))
        for index, part in enumerate([text] if row.is_command else _wrapped(text, room)):
            lead = row.lead if not index or row.lead == BAR else " " * cell_len(row.lead)
            yield Text.assemble((lead, "dim" if lead == BAR else ""), (part, row.style))


def _wrapped(text: str, columns: int) -> Iterator[str]:
    line = ""
    for word in (part for whole in text.split(" ") for part in chop_cells(whole, columns) or [""]):
        if line and cell_len(line) + cell_len(word) > columns:
            yield line.rstrip()
            line = ""
        line += f"{word} "
    yield line.rstrip()


def _table(rows: Iterable[tuple[str, ...]]) -> Iterator[Row]:
    """Only the last column wraps."""
    cells = [[plain_line(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for *leading, last in cells:
        yield Row(last, lead="".join(cell.ljust(width + 2) for cell, width in zip(leading, widths, strict=False)))


def _output(failure: Explanation.Failure) -> Iterator[Row]:
    if failure.lines and failure.lines_are_shared:
        yield Row("Other ranks wrote here too:")
    yield from (Row(line, lead=BAR) for line in failure.lines)


def _other_ranks(group: Explanation.Ranks) -> Row:
    plural = not group.ranks.isdigit()
    how = f"{'were' if plural else 'was'} stopped" if group.stopped else words.ending(group.exit, plural)
    when = ""
    if group.HasField("seconds_later"):
        gap = abs(group.seconds_later)
        when = f", {words.length(gap) if gap >= 0.1 else 'just'} {'before' if group.seconds_later < 0 else 'after'} it"
    return Row(f"Rank{'s' if plural else ''} {words.shortened(group.ranks)} {how}{when}.")


def event_text(event: JobEvent) -> str:
    """The text of most events goes on from their kind, as in "started on n1"."""
    kind = event.kind.replace("gpu_", "GPU ").replace("_", " ")
    return f"{kind}{':' if event.kind.endswith(_TROUBLES) else ''} {event.text}".strip()


def _advice(all_advice: Iterable[Explanation.Advice]) -> Iterator[Row]:
    for advice in all_advice:
        yield Row(advice.text.removesuffix(".") + ":" if advice.command else advice.text)
        if advice.command:
            yield Row(advice.command, "cyan", lead="  ", is_command=True)


def _use(use: Explanation.Use) -> tuple[str, str]:
    part = f" ({use.used / use.asked:.0%})" if use.asked else ""
    match use.resource:
        case "time":
            return "time", words.length(use.used) + (f" of {words.length(use.asked)}{part}" if use.asked else "")
        case "cpus" | "gpus":
            return f"{use.resource[:3].upper()}s", f"{use.used:.1f} of {use.asked:.0f} busy{part}"
    limit = f" of {format_bytes(int(use.asked))}" if use.asked else ""
    return use.resource.replace("gpu_", "GPU "), f"{format_bytes(int(use.used))}{limit} at its peak{part}"
