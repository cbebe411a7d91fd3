"""The first few hundred seeds. `make simulate` runs more, and `python -m tests.simulation --replay SEED` tells one."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.simulation.__main__ import failure_of

_SEEDS, _AT_A_TIME = 300, 25


@pytest.mark.parametrize("first", range(0, _SEEDS, _AT_A_TIME))
def test_no_promise_is_broken(first):
    assert list(filter(None, map(failure_of, range(first, first + _AT_A_TIME)))) == []


def test_seeds_replay_exactly_in_any_process_and_in_any_order():
    def histories(seeds, hash_seed):
        command = [sys.executable, "-m", "tests.simulation", "--replay", *map(str, seeds)]
        environment = os.environ | {"PYTHONHASHSEED": hash_seed}
        told = subprocess.check_output(command, env=environment, cwd=Path(__file__).parents[2], text=True)
        return sorted(told.split("seed ")[1:])

    first = histories(range(6), "1")
    assert len({history.partition("\n")[2] for history in first}) == 6
    assert first == histories(reversed(range(6)), "2")
