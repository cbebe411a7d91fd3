"""The parser that every command uses, and what holds for all of their declarations."""

import runpy
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from stoker.errors import StokerError
from stoker.options import (
    Answer,
    Command,
    Option,
    Support,
    comma_list,
    count,
    extend,
    no_effect,
    refused,
    store,
    switch,
)
from stoker.options.catalog import COMMANDS
from stoker.units import parse_count
from stoker_cli.commands import NAMES

every_command = pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command.name)


@dataclass
class Settings:
    header: bool = True
    verbosity: int = 0
    size: int = 0
    style: str | None = None
    users: list[str] = field(default_factory=list)


SHOW = Command(
    "show",
    "Show things.",
    "[THING...]",
    Settings,
    [
        Option("-h --noheader", "Print no header", switch("header", False), "SHOW_BARE"),
        Option("-v --verbose", "Say more", count("verbosity")),
        Option("-s --size=N", "The size", store("size", parse_count), "SHOW_SIZE"),
        Option("-y --size-style[=STYLE]", "The style", store("style")),
        Option("--user --users=LIST", "Whose", extend("users", comma_list)),
        no_effect("--local", "All is local"),
        refused("--remote", "there is nothing remote"),
    ],
    exit_status=2,
)


@pytest.mark.parametrize(
    ("line", "settings", "operands"),
    [
        ("-hvvs3", Settings(header=False, verbosity=2, size=3), []),
        ("a -s 3 b --size 4 -", Settings(size=4), ["a", "b", "-"]),
        ("--size-s a", Settings(style=""), ["a"]),
        ("-ywide --local", Settings(style="wide"), []),
        ("--use=a,b --users -c", Settings(users=["a", "b", "-c"]), []),
        ("-v -- -v", Settings(verbosity=1), ["-v"]),
    ],
)
def test_reads_a_line_as_getopt_long_does(line, settings, operands):
    assert SHOW.parse(line.split(), {}) == (settings, operands)


def test_the_command_line_beats_variables():
    assert SHOW.parse(["-s1"], {"SHOW_SIZE": "2", "SHOW_BARE": ""})[0] == Settings(header=False, size=1)
    assert SHOW.parse([], {"SHOW_SIZE": "", "SHOW_BARE": "0"})[0] == Settings()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--szie=1", "unrecognized option '--szie'; did you mean --size?"),
        ("-q", "invalid option -- 'q'; see show --help"),
        ("--si=1", "option '--si' is ambiguous; it could be --size, --size-style"),
        ("-s", "option '--size' requires an argument"),
        ("--verbose=1", "option '--verbose' doesn't allow an argument"),
        ("-sx", "Invalid --size specification: 'x' is not a whole number"),
        ("--remote", "--remote is not supported: there is nothing remote"),
    ],
)
def test_refusals_say_what_would_work(line, message):
    with pytest.raises(StokerError) as refusal:
        SHOW.parse(line.split(), {})
    assert str(refusal.value).startswith(message)
    assert refusal.value.exit_status == 2


def test_a_bad_variable_is_named():
    with pytest.raises(StokerError, match=r"^SHOW_SIZE: Invalid --size"):
        SHOW.parse([], {"SHOW_SIZE": "x"})


def test_the_catalog_has_every_command():
    assert sorted(command.name for command in COMMANDS) == sorted(NAMES)


@every_command
def test_no_name_is_declared_twice(command):
    names = Counter(name for option in command.options for name in option.names)
    assert [name for name, times in names.items() if times > 1] == []


@every_command
def test_answers_for_help_and_version(command):
    with pytest.raises(Answer, match=r"^slurm 25\.11\.0\n$"):
        command.parse(["--version"], {})
    with pytest.raises(Answer, match=f"^Usage: {command.name} "):
        command.parse(["--usage"], {})
    with pytest.raises(Answer) as answer:
        command.parse(["--help"], {})
    assert [option.name for option in command.options if option.name not in answer.value.text] == []


@every_command
def test_actions_set_only_declared_fields_and_survive_any_value(command):
    fields = vars(command.new_settings()).keys()
    for option in command.declared:
        for value in ["1", "", "-1", "a:1", "9" * 30, "\udcff", "\u00b2"] if option.placeholder else [""]:
            settings = command.new_settings()
            with suppress(StokerError, Answer):
                option.action(settings, value)
                assert option.support is not Support.REFUSED
            assert vars(settings).keys() == fields, option.name


def test_the_page_of_options_is_current():
    generator = runpy.run_path(str(Path(__file__).parents[2] / "docs" / "update_slurm.py"))
    is_current = generator["PAGE"].read_text() == generator["current_page"]()
    assert is_current, "run python docs/update_slurm.py"
