import asyncio

import pytest

from stoker.errors import StokerError
from stoker_agent.spot_notices import ask


@pytest.fixture
def answer(tmp_path):
    def of(body, patience_seconds=60):
        (script := tmp_path / "spot-notice").write_text(f"#!/bin/sh\n{body}\n")
        script.chmod(0o700)
        return asyncio.run(ask(script, "n1", patience_seconds))

    return of


def test_a_notice_is_a_number_of_seconds_and_silence_is_none(answer):
    assert [answer(body) for body in ("", "echo 0", "[ $STOKER_NODE = n1 ] && echo 118")] == [None, 0, 118]


@pytest.mark.parametrize(
    ("body", "trouble"),
    [("echo 120; exit 7", "status 7"), ("echo soon", "not a number"), ("echo nan", "not a number"), ("yes", "8 MB")],
)
def test_a_script_that_fails_or_prints_nonsense_gives_no_notice(answer, body, trouble):
    with pytest.raises(StokerError, match=trouble):
        answer(body)


def test_a_script_that_hangs_is_given_up(answer):
    with pytest.raises(StokerError, match="no answer"):
        answer("sleep 600", patience_seconds=0.1)
