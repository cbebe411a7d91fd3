"""What the caller sees of a step's events."""

import signal
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from stoker.indices import IndexSet
from stoker_cli.invocation import STDERR, STDOUT
from stoker_cli.progress import Piece
from stoker_protos.job_pb2 import Exit
from stoker_protos.tasks_pb2 import TaskEvent


@dataclass(frozen=True)
class Outlet:
    """Where one of the tasks' streams goes: nowhere without a descriptor, and from one task alone with a rank."""

    descriptor: int | None
    rank: int | None = None


@dataclass(frozen=True)
class Display:
    stdout: Outlet = Outlet(STDOUT)
    stderr: Outlet = Outlet(STDERR)
    # The digits in a line's label; 0 for no labels.
    label_width: int = 0

    def pieces(self, events: Iterable[TaskEvent]) -> Iterator[Piece]:
        for event in events:
            stream = event.WhichOneof("event")
            if stream not in ("stdout", "stderr"):
                continue
            outlet, data = (self.stdout, event.stdout) if stream == "stdout" else (self.stderr, event.stderr)
            if data and outlet.descriptor is not None and outlet.rank in (None, event.rank):
                yield outlet.descriptor, labelled(data, event.rank, self.label_width) if self.label_width else data


def label_width(tasks: int) -> int:
    return len(str(tasks - 1))


def labelled(data: bytes, rank: int, width: int) -> bytes:
    """An unfinished line is finished, so that the next label starts a line too."""
    label = b"%*d: " % (width, rank)
    return label + data.removesuffix(b"\n").replace(b"\n", b"\n" + label) + b"\n"


def name_tasks(ranks: Collection[int]) -> str:
    return f"task{'' if len(ranks) == 1 else 's'} {IndexSet.of(ranks)}"


def describe_exit(exit: Exit) -> str:
    if not exit.signal:
        return f"Exited with exit code {exit.code}"
    known = exit.signal < signal.NSIG and signal.strsignal(exit.signal)
    return known or f"Signal {exit.signal}"
