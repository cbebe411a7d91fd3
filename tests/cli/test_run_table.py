"""Runs on terminals of several widths."""

import sys

import pytest

from stoker_cli.admin.run_table import print_runs
from tests.sdk.test_run_columns import run_with

RUNS = [run_with({"optimizer": "adam", "lr": lr}, accuracy=value) for lr, value in (("0.1", 0.98765), ("\x1b[2J", 1))]


@pytest.fixture
def shown(capsys, monkeypatch):
    def show(width):
        monkeypatch.setenv("COLUMNS", str(width))
        monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
        print_runs(RUNS)
        return capsys.readouterr().out.splitlines()

    return show


def test_a_wide_terminal_gets_every_column(shown):
    assert shown(80) == [
        "ID  NAME   STATE    GPU-HOURS  optimizer  lr    accuracy",
        "7   train  PENDING  0.50       adam       0.1   0.9877",
        "7   train  PENDING  0.50       adam       ?[2J  1",
    ]


def test_shared_flags_make_room_first(shown):
    assert shown(50)[::3] == ["ID  NAME   STATE    GPU-HOURS  lr    accuracy", "All have  optimizer=adam"]


def test_a_narrow_terminal_loses_nothing(shown):
    assert shown(35)[:2] == ["7  train  PENDING  gpu_hours=0.50", "    lr=0.1  accuracy=0.9877"]
