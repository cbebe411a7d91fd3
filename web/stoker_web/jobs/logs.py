"""Looking at a part of a log of any size, and searching all of it."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass
from typing import NamedTuple

from stoker.reports.excerpts import as_last_seen
from stoker.text import legible
from stoker_web.jobs.files import Reader

WINDOW_BYTES, WINDOW_LINES = 64 << 10, 500
# Of a line that was found, on either side of the match.
_CONTEXT_BYTES = 200


class Line(NamedTuple):
    offset: int
    text: str


@dataclass(frozen=True)
class Window:
    start: int = 0
    data: bytes = b""
    # The file's.
    size: int = 0

    @property
    def end(self) -> int:
        return self.start + len(self.data)

    def lines(self) -> list[Line]:
        lines, offset = [], self.start
        for raw in self.data.removesuffix(b"\n").split(b"\n") if self.data else ():
            lines.append(Line(offset, _shown(raw)))
            offset += len(raw) + 1
        return lines


async def window_from(read: Reader, start: int) -> Window:
    window = await _read(read, start, WINDOW_BYTES)
    *whole, _ = window.data.split(b"\n", WINDOW_LINES)
    if not whole or (window.end >= window.size and len(whole) < WINDOW_LINES):
        return window
    return Window(start, b"\n".join(whole) + b"\n", window.size)


async def window_up_to(read: Reader, end: int) -> Window:
    start = max(0, end - WINDOW_BYTES)
    return _last_lines(await _read(read, start, end - start), is_cut=start > 0)


async def latest(read: Reader, known: Window) -> Window:
    """The log's end. `known` is what this has returned before, and only what has come since is read."""
    news = await _read(read, known.end, WINDOW_BYTES)
    if news.end != news.size:
        # It has grown by more than a window, or been cut short.
        return await window_up_to(read, news.size)
    whole = known.data + news.data
    dropped = max(0, len(whole) - WINDOW_BYTES)
    return _last_lines(Window(known.start + dropped, whole[dropped:], news.size), is_cut=dropped > 0)


async def search(read: Reader, text: str, most: int) -> AsyncGenerator[tuple[list[Line], float], None]:
    """Lines that hold `text`, whatever the case of its ASCII letters, and how much of the file has been searched."""
    needle, start, rest = text.encode().lower(), 0, b""
    async with aclosing(read(0)) as chunks:
        async for chunk in chunks:
            data = rest + chunk.data
            cut = data.rfind(b"\n") + 1
            if len(data) - cut > WINDOW_BYTES + len(needle):
                # A line with no end in sight is taken in pieces, which overlap by less than a match.
                found, cut = _matches(data, start, needle, most), len(data) - len(needle) + 1
            else:
                found = _matches(data[:cut], start, needle, most)
            start, rest, most = start + cut, data[cut:], most - len(found)
            yield found, start / max(chunk.size, start, 1)
            if not most:
                return
    yield _matches(rest, start, needle, most), 1


def _matches(data: bytes, offset: int, needle: bytes, most: int) -> list[Line]:
    lowered, at = data.lower(), 0
    found: list[Line] = []
    while len(found) < most and (at := lowered.find(needle, at)) >= 0:
        earliest = max(0, at - _CONTEXT_BYTES)
        first = max(earliest, data.rfind(b"\n", earliest, at) + 1)
        last = data.find(b"\n", at) % (len(data) + 1)
        # The match may be in a state of a progress bar that was drawn over.
        excerpt = data[first : min(last, at + len(needle) + _CONTEXT_BYTES)].replace(b"\r", b" ")
        found.append(Line(offset + first, _shown(excerpt)))
        at = last + 1
    return found


async def _read(read: Reader, start: int, count: int) -> Window:
    data, size = b"", 0
    async with aclosing(read(start)) as chunks:
        async for chunk in chunks:
            data, size = data + chunk.data, chunk.size
            if len(data) >= count:
                break
    return Window(start, data[:count], max(size, start + len(data)) if data else size)


def _last_lines(window: Window, *, is_cut: bool) -> Window:
    """`is_cut` says that it may begin in the middle of a line."""
    head, *lines = window.data.removesuffix(b"\n").rsplit(b"\n", WINDOW_LINES)
    dropped = len(head) + 1 if lines and (is_cut or len(lines) == WINDOW_LINES) else 0
    return Window(window.start + dropped, window.data[dropped:], window.size)


def _shown(line: bytes) -> str:
    return legible(as_last_seen(line).expandtabs())
