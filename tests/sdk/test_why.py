"""Explanations as text, and the settings of webhooks."""

from datetime import UTC

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from stoker.config import toml, writer
from stoker.errors import StokerError
from stoker.why import text, words
from stoker_protos.job_pb2 import JobEvent
from stoker_protos.why_pb2 import Explanation

FORGERIES = st.sampled_from(
    ["\nJob 7 COMPLETED\n", "\rNext      ", "\x1b[1A", "\x9b2J", " " * 70, "\u2028", "\u754c" * 50]
)
HOSTILE = st.lists(FORGERIES | st.text(st.characters(codec="utf-8")), max_size=6).map("".join)


@given(HOSTILE, st.integers(40, 120))
def test_what_a_job_wrote_stays_behind_the_bar_however_narrow_the_terminal(written, columns):
    answer = Explanation(job="7", headline="It failed.", failure=Explanation.Failure(lines=[written]))
    lines = text.plain(answer, UTC, columns).splitlines()
    assert lines[:3] == ["Job 7 PENDING ()", "  It failed.", ""]
    assert all(line[10] == "|" and line.isprintable() and cell_len(line) <= columns for line in lines[3:])


@given(HOSTILE)
def test_no_other_text_starts_a_line_or_steers_a_terminal(written):
    events = [JobEvent(kind="launch_failed", text=written), JobEvent(kind="stacks", text=written)]
    answer = Explanation(job="7", name=written, evidence=[written], timeline=events)
    title, *lines = text.plain(answer, UTC).splitlines()
    assert title.isprintable()
    assert all(line.isprintable() and line.startswith(("  ", "Timeline  ")) for line in lines if line)


@pytest.mark.parametrize(
    ("seconds", "spelt"),
    [(-1, "0 s"), (0.26, "0.3 s"), (9.96, "10 s"), (200, "3 min 20 s"), (7205, "2 h"), (1e5, "1 d 3 h")],
)
def test_a_length_is_given_in_two_units(seconds, spelt):
    assert words.length(seconds) == spelt


def test_webhooks_are_read_and_written_back():
    source = '[[webhooks]]\nname = "lab"\nurl = "https://chat.example.org/hooks/x?y=1"\nwith_output = true\n'
    assert writer.render(toml.parse(source)) == source


@pytest.mark.parametrize(
    "url", ["file:///secret", "https://me:secret@host/", "https://host/secret\\r\\nA: b", "secret"]
)
def test_a_url_that_will_not_do_is_refused_without_being_repeated(url):
    with pytest.raises(StokerError, match="give a URL") as refusal:
        toml.parse(f'[[webhooks]]\nname = "lab"\nurl = "{url}"\n')
    assert "secret" not in str(refusal.value)
