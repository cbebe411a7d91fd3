"""A token as people pass it on."""

import textwrap
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stoker.errors import StokerError
from stoker.trust.login import as_text, from_text
from stoker_protos.access_pb2 import Login

LOGIN = Login(token_id="0123456789ab", secret=bytes(range(32)), controller_address="head:7817", authority=b"\xff" * 300)
TEXT = as_text(LOGIN)


@pytest.mark.parametrize(
    "pasted",
    [
        f"\ufeff{TEXT}\r\n",
        f"stoker login \u201c{TEXT}\u201d",
        f"\u00a0 `{TEXT}`\u200b",
        "\r\n> ".join(textwrap.wrap(TEXT, 70)),
    ],
)
def test_a_token_survives_mail_chat_and_editors(pasted):
    assert from_text(pasted) == LOGIN


@given(st.integers(0, len(TEXT) - 1))
def test_a_token_that_was_cut_short_is_told_from_a_whole_one(length):
    with pytest.raises(StokerError, match="not a whole token"):
        from_text(TEXT[:length])


@given(st.text())
def test_any_text_is_read_or_refused(text):
    with suppress(StokerError):
        assert from_text(f"stoker_{text}").ByteSize()
