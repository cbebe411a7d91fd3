"""Cgroups in each kind of hierarchy that this machine lets the tests write to."""

import asyncio
import os
import subprocess

import pytest

from stoker_agent.cgroups import Cgroups, Limits, probe
from stoker_agent.cgroups.trees import KINDS, own_cgroups
from stoker_agent.core.state import JobKey, StepKey

STEP = StepKey(JobKey(7, 0), 0)


@pytest.fixture
def cgroups(kind):
    own = own_cgroups().get(kind)
    if not own or not os.access(own, os.W_OK):
        pytest.skip(f"needs a {kind} cgroup to write to")
    base = own / f"stoker-test-{os.getpid()}"
    cgroups = Cgroups({kind: base})
    yield cgroups
    asyncio.run(cgroups.remove_all())
    assert not base.exists()


def start(cgroups, limits, script):
    cgroups.make_job(STEP.job, limits)
    [entrance] = cgroups.make_step(STEP, Limits())
    return subprocess.Popen(["sh", "-c", f"echo 0 >'{entrance}' && {script}"], stdout=subprocess.PIPE, text=True)


@pytest.mark.parametrize("kind", KINDS)
def test_removing_a_job_kills_what_is_left_in_it(cgroups):
    with start(cgroups, Limits(), "echo joined && exec sleep 600") as process:
        assert process.stdout.readline() == "joined\n"
        for _ in range(2):
            asyncio.run(cgroups.remove_job(STEP.job))
        assert process.wait() == -9


@pytest.mark.parametrize("kind", ["devices"])
def test_only_the_denied_gpus_are_out_of_reach(cgroups, tmp_path):
    # The cgroup decides by number, and governs making a device's file as it does opening it.
    attempts = "for n in 0 1 255; do mknod {}/nvidia$n c 195 $n 2>/dev/null && echo $n; done"
    with start(cgroups, Limits(denied_gpus=[1]), attempts.format(tmp_path)) as process:
        assert process.stdout.read().split() == ["0", "255"]


def test_without_a_cgroup_to_write_to_nothing_is_joined_or_enforced(tmp_path):
    cgroups = Cgroups({"memory": tmp_path / "absent" / "base"})
    cgroups.make_job(STEP.job, Limits(memory_bytes=1))
    assert (cgroups.make_step(STEP, Limits()), cgroups.features(), cgroups.resident_bytes(STEP)) == ([], set(), None)


def test_a_probe_leaves_nothing_behind():
    version, features = probe()
    assert version in ("v1", "v2", "hybrid", "none")
    assert features <= {"tracking", "cpus", "memory", "gpus"}
    assert not any((own / f"stoker-probe-{os.getpid()}").exists() for own in own_cgroups().values())
