"""srun --multi-prog: a file whose lines give ranks their commands, as in "1-3,5 worker %t"."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from stoker.errors import StokerError
from stoker.spelling import quoted

MAX_FILE_BYTES = 1 << 20
MAX_TASKS = 100_000

_RANGE = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9}))?")
_PART = r"""'[^']*'|\\.|[^\s'\\]"""
_WORD = re.compile(rf"(?:{_PART})+")
_SPECIAL = re.compile(r"""'(?P<quoted>[^']*)'|\\(?P<escaped>.)|%(?P<field>[to])""")


@dataclass(frozen=True)
class Line:
    number: int
    # None for "*", which stands for every rank that no earlier line names.
    ranks: list[range] | None
    words: list[str]


def parse(text: str) -> list[Line]:
    lines = []
    for number, content in _joined_lines(text):
        if content.strip() and not content.lstrip().startswith("#"):
            if "\0" in content or _WORD.sub("", content).strip():
                raise _invalid(number, "it has an unclosed quote, or is not text")
            ranks, *words = _WORD.findall(content)
            if not words:
                raise _invalid(number, "it names no program; write it as in: 0-3 ./worker")
            lines.append(Line(number, None if ranks == "*" else _parse_ranks(ranks, number), words))
    return lines


def tasks_named(lines: Sequence[Line]) -> int:
    return max((span.stop for line in lines for span in line.ranks or ()), default=0)


def commands(lines: Sequence[Line], tasks: int, extra: Sequence[str]) -> list[list[str]]:
    """Each rank's command, with `extra` from srun's own command line at its end."""
    if tasks > MAX_TASKS:
        raise StokerError(f"--multi-prog is limited to {MAX_TASKS} tasks, not {tasks}")
    by_rank: dict[int, list[str]] = {}
    for line in lines:
        for rank, offset in _ranks_of(line, tasks, taken=set(by_rank) if line.ranks is None else set()):
            if rank >= tasks:
                raise _invalid(line.number, f"there is no task {rank} among {tasks}; raise --ntasks")
            if rank in by_rank:
                raise _invalid(line.number, f"task {rank} already has a program")
            by_rank[rank] = [*(_interpret(word, rank, offset) for word in line.words), *extra]
    if len(by_rank) < tasks:
        rank = next(rank for rank in range(tasks) if rank not in by_rank)
        raise StokerError(f"No executable program specified for task {rank}; add a line for it, or one for *")
    return [by_rank[rank] for rank in range(tasks)]


def _joined_lines(text: str) -> Iterator[tuple[int, str]]:
    """A backslash at the end of a line continues it."""
    parts: list[str] = []
    for number, line in enumerate([*text.replace("\r\n", "\n").split("\n"), ""], start=1):
        parts.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            yield number - len(parts) + 1, "".join(parts)
            parts = []


def _parse_ranks(text: str, number: int) -> list[range]:
    matches = [_RANGE.fullmatch(part) for part in text.split(",")]
    spans = [range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0) for match in matches]
    if not all(spans):
        raise _invalid(number, f"{quoted(text)} is not a list of ranks such as 0,2-5, or *")
    return spans


def _ranks_of(line: Line, tasks: int, taken: set[int]) -> Iterator[tuple[int, int]]:
    """Its ranks, each with its place in the line's list."""
    ranks = (rank for span in line.ranks or [range(tasks)] for rank in span)
    return ((rank, offset) for offset, rank in enumerate(ranks) if rank not in taken)


def _interpret(word: str, rank: int, offset: int) -> str:
    def replace(match: re.Match[str]) -> str:
        if match["field"]:
            return str(rank if match["field"] == "t" else offset)
        return match["quoted"] or match["escaped"] or ""

    return _SPECIAL.sub(replace, word)


def _invalid(number: int, reason: str) -> StokerError:
    return StokerError(f"Line {number} of the --multi-prog file is invalid: {reason}")
