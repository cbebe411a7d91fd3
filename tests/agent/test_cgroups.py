"""Cgroups in each kind of hierarchy that this machine lets the tests write to."""

import asyncio
import os
import subprocess

import pytest

from stoker_agent.cgroups import ENFORCEABLE, Cgroups, Device, Limits, probe
from stoker_agent.cgroups.homes import UNIFIED, find_homes
from stoker_agent.cgroups.trees import KINDS
from stoker_agent.core.state import JobKey, StepKey

STEP = StepKey(JobKey(7, 0), 0)


@pytest.fixture
def cgroups(kind):
    own = find_homes().get(kind)
    if not own or not os.access(own, os.W_OK):
        pytest.skip(f"needs a {kind} cgroup to write to")
    base = own / f"stoker-test-{os.getpid()}"
    cgroups = Cgroups({kind: base})
    yield cgroups
    asyncio.run(cgroups.remove_all())
    assert not base.exists()


def need_ability(cgroups, resource):
    if resource not in cgroups.enforces():
        pytest.skip(f"needs a cgroup that can limit {resource}")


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


@pytest.mark.parametrize("kind", ["devices", UNIFIED])
def test_only_the_denied_devices_are_out_of_reach(cgroups, tmp_path):
    need_ability(cgroups, "gpus")
    # The cgroup decides by number, and governs making a device's file as it does opening it.
    attempts = f"""cd {tmp_path}; for n in 'c 195 0' 'c 195 1' 'c 195 255' 'b 195 1' 'c 240 1' 'c 240 399'; do
        mknod "$n" $n 2>/dev/null && echo $n; done; head -c0 /dev/zero && head -c0 /dev/full 2>&1"""
    denied = [Device(195, 1), *(Device(240, minor) for minor in range(2, 400)), Device(1, 7)]
    with start(cgroups, Limits(denied_devices=denied), attempts) as process:
        *made, refusal = process.stdout.read().splitlines()
    assert made == ["c 195 0", "c 195 255", "b 195 1", "c 240 1"]
    assert "/dev/full" in refusal and "not permitted" in refusal


@pytest.mark.parametrize("kind", ["devices", UNIFIED])
def test_a_job_can_be_limited_again_for_each_of_its_shells(cgroups):
    need_ability(cgroups, "gpus")
    # A cgroup takes only 64 programs side by side.
    for _ in range(70):
        cgroups.make_job(STEP.job, Limits(denied_devices=[Device(1, 7)]))
    with start(cgroups, Limits(), "head -c0 /dev/full 2>&1") as process:
        assert "not permitted" in process.stdout.read()


@pytest.mark.parametrize("kind", ["pids", UNIFIED])
def test_a_job_cannot_have_more_processes_than_its_limit(cgroups):
    need_ability(cgroups, "processes")
    script = "for n in 2 3 4 5; do sleep 600 >/dev/null & echo $n; done 2>/dev/null"
    with start(cgroups, Limits(processes=3), script) as process:
        assert process.stdout.read().split() == ["2", "3"]


def test_without_a_cgroup_to_write_to_nothing_is_joined_or_enforced(tmp_path):
    cgroups = Cgroups({"memory": tmp_path / "absent" / "base"})
    cgroups.make_job(STEP.job, Limits(memory_bytes=1))
    assert (cgroups.make_step(STEP, Limits()), cgroups.features(), cgroups.resident_bytes(STEP)) == ([], set(), None)


def test_a_probe_leaves_nothing_behind():
    version, features = probe()
    assert version in ("v1", "v2", "hybrid", "none")
    assert features <= {"tracking", *ENFORCEABLE}
    assert not any((own / f"stoker-probe-{os.getpid()}").exists() for own in find_homes().values())
