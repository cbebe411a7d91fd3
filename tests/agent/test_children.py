"""Programs that the agent runs itself, on the loop that it really uses."""

import os
from subprocess import PIPE

import uvloop

from stoker_agent import children


def test_a_child_is_started_without_a_fork_and_killed_if_it_outlasts_its_block():
    forks = []
    os.register_at_fork(before=lambda: forks.append(True))

    async def run():
        async with children.running(["sh", "-c", "echo said; exit 3"], stdout=PIPE) as brief:
            assert (await brief.output.read(), await brief.wait()) == (b"said\n", 3)
        async with children.running(["sleep", "600"], stderr=PIPE) as endless:
            pass
        return await endless.wait()

    assert uvloop.run(run()) == -9
    assert not forks
