"""A moment of seeded mutation for each target, so that they stay in working order. `make fuzz` does the real work."""

import random

import pytest

from tests.fuzzing.__main__ import load_targets

# The door's target runs a command server, and has tests of its own among the agent's.
TARGETS = {name: target for name, target in load_targets().items() if name != "door"}


@pytest.mark.parametrize("name", TARGETS)
def test_any_input_is_read_or_refused(name, tmp_path):
    target, chance = TARGETS[name], random.Random(0)
    read = target.reader(tmp_path)
    for data in [*target.examples, *(target.mutant(chance, target.examples) for _ in range(150))]:
        print(data)
        read(data)
