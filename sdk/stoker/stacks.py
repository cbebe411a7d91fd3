"""A node's stack dump as text. Every name in it is the job's to choose, so each is kept to one short, inert line."""

from collections.abc import Iterator
from itertools import groupby

from stoker.jobs import step_name
from stoker.text import counted, legible
from stoker_protos.tasks_pb2 import ProcessStack, StackDump

MOST_NAME_CHARACTERS = 200
_CUT = "\n(cut short)"


def render(dump: StackDump, most_characters: int | None = None) -> str:
    """Processes that are at the same place are shown together, so that the odd one stands out."""
    alike: dict[str, list[ProcessStack]] = {}
    for process in dump.processes:
        alike.setdefault("\n".join(_place(process)), []).append(process)
    # Where room is short, Python's stacks matter more than the shells around them.
    groups = sorted(alike.items(), key=lambda group: not group[1][0].threads)
    parts = [f"{_heading(processes)}: {place}" for place, processes in groups]
    if dump.left_out:
        parts.append(f"({dump.left_out} more left out)")
    text = "\n".join(parts) or "no process"
    if most_characters is not None and len(text) > most_characters:
        return text[: most_characters - len(_CUT)] + _CUT
    return text


def inert(name: object) -> str:
    return legible(str(name).encode(errors="replace"))[:MOST_NAME_CHARACTERS]


def _heading(processes: list[ProcessStack]) -> str:
    return "; ".join(
        f"step {step_name(step)}, " + ", ".join(f"rank {process.rank} (pid {process.pid})" for process in members)
        for step, members in groupby(processes, key=lambda process: process.step_id)
    )


def _place(process: ProcessStack) -> Iterator[str]:
    state = counted(len(process.threads), "thread") if process.threads else inert(process.problem) or "not Python"
    yield f"{inert(process.program)}, {state}"
    for thread in process.threads:
        yield f"  thread {inert(thread.name)}".rstrip()
        yield from (f"    {inert(frame.function)} ({inert(frame.file)}:{frame.line})" for frame in thread.frames)
