"""A wide job gets its turn, however many small ones keep coming."""

import pytest

from stoker.config.model import SharingConfig
from stoker_protos.job_pb2 import PENDING
from stoker_protos.sharing_pb2 import AccountsChange, Association
from stoker_scheduler.core.sharing.changes import AccountsChanged
from tests.scheduler.simulation import ADA, BOB, Simulation

HOUR = 3600


@pytest.mark.parametrize(
    ("adas_shares", "most_hours", "restarts"), [(1, 20, False), (0, 6 * 24, False), (0, 6 * 24, True)]
)
def test_a_wide_job_starts_among_endless_small_ones(adas_shares, most_hours, restarts):
    sim = Simulation(sharing=SharingConfig(max_age_seconds=24 * HOUR))
    accounts = [Association(account="a", parent="root", shares=adas_shares), Association(account="b", parent="root")]
    users = [Association(account="a", user="ada"), Association(account="b", user="bob")]
    sim.apply(AccountsChanged(AccountsChange(save=[*accounts, *users])))
    for hours in (2, 3, 4):
        sim.submit(f"--gres=gpu:1 -t{60 * hours}", BOB)
    sim.submit("--gres=gpu:1 -t300", ADA)
    wide = sim.submit("-N2 --gres=gpu:2 -t60", ADA)
    for caller in (ADA, BOB):
        sim.submit("--gres=gpu:1 -t290 --array=1-1000", caller)
    for hour in range(most_hours):
        sim.wait(HOUR)
        if restarts and hour % 20 == 0:
            sim.restart()
    assert sim.job(wide).state != PENDING
