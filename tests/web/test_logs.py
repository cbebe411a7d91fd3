import asyncio
from contextlib import contextmanager
from unittest import mock

from hypothesis import given, settings
from hypothesis import strategies as st

from stoker_protos.tasks_pb2 import FileChunk
from stoker_web.jobs import logs
from stoker_web.jobs.logs import Window

contents = st.lists(st.sampled_from([b"\n", b"\n", b"ab", b"AB", b"c", b"c" * 40]), max_size=60).map(b"".join)


def reader(content, chunk_bytes=7):
    async def read(offset):
        for start in range(offset, max(len(content), offset + 1), chunk_bytes):
            yield FileChunk(data=content[start : start + chunk_bytes], size=len(content))

    return read


@contextmanager
def small_windows():
    with mock.patch.multiple(logs, WINDOW_BYTES=32, WINDOW_LINES=4):
        yield


async def found(content, text, most=1000):
    return [line async for lines, _ in logs.search(reader(content), text, most) for line in lines]


@settings(max_examples=60)
@given(contents)
def test_paging_either_way_shows_every_byte_once(content):
    async def page():
        read, forwards, backwards = reader(content), b"", b""
        for _ in content:
            forwards += (await logs.window_from(read, len(forwards))).data
            backwards = (await logs.window_up_to(read, len(content) - len(backwards))).data + backwards
        return forwards, backwards

    with small_windows():
        assert asyncio.run(page()) == (content, content)


@settings(max_examples=60)
@given(contents, contents)
def test_following_ends_at_the_end_however_the_log_has_grown(content, more):
    async def follow():
        return await logs.latest(reader(content + more), await logs.latest(reader(content), Window()))

    with small_windows():
        window = asyncio.run(follow())
    assert (content + more)[window.start :] == window.data
    assert bool(window.data) == bool(content + more) and len(window.data) <= 32


def test_following_starts_over_when_the_log_is_truncated():
    known = asyncio.run(logs.latest(reader(b"first attempt\n"), Window()))
    assert asyncio.run(logs.latest(reader(b"second\n"), known)).lines() == [(0, "second")]


@settings(max_examples=60)
@given(contents)
def test_a_search_finds_each_line_that_holds_the_text_once(content):
    expected = sum(b"bc" in line.lower() for line in content.split(b"\n"))
    assert len(asyncio.run(found(content, "Bc"))) == expected
    with small_windows():
        assert bool(asyncio.run(found(content, "Bc"))) == bool(expected)


def test_a_search_stops_at_its_limit_and_says_where_lines_are():
    assert asyncio.run(found(b"a\nloss 1\nb\nloss 2\nloss 3\n", "loss", 2)) == [(2, "loss 1"), (11, "loss 2")]


def test_lines_are_as_a_terminal_would_leave_them():
    window = Window(10, b"\x1b[31mred\x1b[0m\n 10%\r100%\r\n\xff\x07<b>\n")
    assert window.lines() == [(10, "red"), (23, "100%"), (34, "\ufffd?<b>")]
