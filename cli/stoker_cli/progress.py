"""What a long-running command has done so far, kept in the launcher's resume token."""

import asyncio
import json
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from stoker.text import encode
from stoker_cli.invocation import STDERR, Invocation

Piece = tuple[int, bytes]

_ERASE_LINE = b"\r\x1b[K"


@dataclass
class NodeProgress:
    # How much of the node's spool has reached the caller.
    offset: int = 0
    ended_ranks: list[int] = field(default_factory=list)
    # The ranks whose failure has yet to be reported, by how they ended.
    failures: dict[str, list[int]] = field(default_factory=dict)
    finished: bool = False


@dataclass
class StepProgress:
    nodes: defaultdict[str, NodeProgress] = field(default_factory=lambda: defaultdict(NodeProgress))
    # Every node has taken the input before this.
    stdin_offset: int = 0
    # The highest shell status among the tasks that have ended.
    status: int = 0
    # How firmly the step has been told to stop, and the reason that its log is to give.
    stopping: bool = False
    killing: bool = False
    notice: str = ""
    # The answer to the last PMI fence, in hexadecimal, while a node may still lack it.
    fence: str = ""


class Progress:
    """Change `step`, then call `write` with no `await` in between: a resumed command sees both or neither."""

    def __init__(self, call: Invocation) -> None:
        self._call = call
        self._unwritten: list[Piece] = []
        self._unsaved = False
        self._writing = asyncio.Lock()
        self._milestones: list[str] = []
        # What is on the terminal's last line for the time being. None once no more may be put there.
        self._status: str | None = ""
        self.step = StepProgress()
        if call.caller.resume_token:
            self._milestones, step = json.loads(call.caller.resume_token)
            nodes = {name: NodeProgress(**node) for name, node in step.pop("nodes").items()}
            self.step = StepProgress(defaultdict(NodeProgress, nodes), **step)

    def has_reached(self, milestone: str) -> bool:
        return milestone in self._milestones

    async def reach(self, milestone: str, pieces: Iterable[Piece] = ()) -> None:
        """Record the milestone and write the pieces, unless an earlier run of the command did."""
        if not self.has_reached(milestone):
            self._milestones.append(milestone)
            await self.write(pieces)

    async def announce(self, milestone: str, message: str) -> None:
        await self.reach(milestone, [self.note(message)])

    def note(self, message: str, line_end: str = "\n") -> Piece:
        return STDERR, encode(f"{self._call.caller.command}: {message}{line_end}")

    async def write(self, pieces: Iterable[Piece] = ()) -> None:
        """Write the pieces and save the progress. What gathers during one write goes out together in the next."""
        if (pieces := list(pieces)) and self._status:
            self._status = ""
            self._unwritten.append((STDERR, _ERASE_LINE))
        self._unwritten += pieces
        self._unsaved = True
        await self.flush()

    @property
    def shows_status(self) -> bool:
        return bool(self._status)

    async def show_status(self, line: str) -> None:
        """A line for a terminal, which whatever is written next replaces."""
        if self._status not in (None, line):
            self._status = line
            self._unwritten.append((STDERR, _ERASE_LINE + encode(line)))
            await self.write()

    async def end_status(self) -> None:
        shown, self._status = self._status, None
        if shown:
            await self.write([(STDERR, _ERASE_LINE)])

    async def flush(self) -> None:
        """Return once all that anyone has asked to be written is."""
        async with self._writing:
            if self._unsaved:
                batch, self._unwritten, self._unsaved = self._unwritten, [], False
                await self._write_or_drop(batch, self._token())

    async def _write_or_drop(self, batch: list[Piece], token: bytes) -> None:
        """A full disk must not end a week of training, just as it would not if the tasks wrote for themselves."""
        try:
            await self._call.write(batch, token)
        except BrokenPipeError:
            raise
        except OSError as failure:
            await self._call.write([], token)
            if not self.has_reached("dropping"):
                self._milestones.append("dropping")
                with suppress(OSError):
                    await self._call.error(f"output is being dropped, since it cannot be written: {failure.strerror}")

    def _token(self) -> bytes:
        return json.dumps([self._milestones, self.step], default=vars).encode()
