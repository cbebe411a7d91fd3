from dataclasses import replace
from pathlib import Path

import pytest

from stoker.config import toml
from stoker.config.editing import with_host
from stoker.errors import StokerError

EXAMPLE = (Path(__file__).parents[2] / "deploy" / "stoker.toml").read_text()


@pytest.mark.parametrize(
    "text",
    [
        "",
        EXAMPLE,
        'name = "lab"',
        '[ controller ] # here\n"host" = "a"\nport = 1\n[jobs]\nfirst_id = 9',
        "[controller]",
    ],
)
@pytest.mark.parametrize(
    ("host", "listen"), [("head2", "0.0.0.0"), ("[2001:db8::1]", "[::]"), ("127.0.0.2", "127.0.0.2")]
)
def test_only_the_address_changes(text, host, listen):
    before, edited = toml.parse(text), with_host(text, host)
    assert toml.parse(edited) == replace(before, controller=replace(before.controller, host=host, listen=listen))
    assert [line for line in edited.splitlines() if "#" in line] == [line for line in text.splitlines() if "#" in line]
    assert with_host(edited, host) == edited


@pytest.mark.parametrize("host", ['a"\nport = 1', "head:7817", "0.0.0.0", "::1"])
def test_what_is_no_host_is_refused(host):
    with pytest.raises(StokerError, match="--host"):
        with_host("", host)


def test_a_table_that_cannot_be_edited_is_refused():
    with pytest.raises(StokerError, match="a key on each line"):
        with_host('controller = {host = "a"}', "b")


@pytest.mark.parametrize(
    "line", ["metrics = 7819", 'metrics = ":7819"', 'metrics = "a:99999"', 'certificate_life = "1s"']
)
def test_a_bad_address_or_life_is_refused(line):
    with pytest.raises(StokerError, match="give a"):
        toml.parse(f"[controller]\n{line}")
