"""Stoker under its systemd units, on pure cgroup v2."""

import json
import os
import sys
from pathlib import Path

import psutil
import pytest

from stoker_agent.cgroups import ENFORCEABLE, probe
from tests.support.cluster import STOKER, is_running, kill, wait_until
from tests.support.containers import image_option

JOBS_UNIT = "/stoker.slice/stoker-jobs.service/"
GLUTTON = f"{sys.executable} -S -c 'b\"x\" * 2**28'"
UNTIL_GO = "until [ -e go ]; do sleep 0.2; done"
COUNT_UNTIL_GO = "n=0; until [ -e go ]; do seq $((n + 1)) $((n += 50)); sleep 0.2; done; echo $n >count; exit 7"


@pytest.fixture
def cluster(installed):
    installed.new_work_folder()
    yield installed
    print(installed.daemon_logs(), file=sys.stderr)
    installed.empty()


def cgroup_of(pid):
    return Path(f"/proc/{pid}/cgroup").read_text().strip().removeprefix("0::")


def main_pid(cluster, unit):
    return int(cluster.out("systemctl", "show", "--property=MainPID", "--value", unit))


def test_the_machine_has_pure_cgroup_v2_and_every_limit(cluster):
    assert probe() == ("v2", {"tracking", *ENFORCEABLE})
    assert "can enforce CPUs, memory, processes, GPUs" in " ".join(cluster.out(STOKER, "doctor").split())


def test_a_job_and_its_keeper_are_in_the_jobs_unit_with_limits(cluster, other_user):
    job = cluster.submit("--mem=100", "--wrap", f"echo $$; {UNTIL_GO}", user=other_user)
    task = psutil.Process(int(wait_until(lambda: cluster.log(job))))
    [keeper] = [process for process in task.parents() if process.name() == "stoker-keeper"]
    assert cgroup_of(task.pid).startswith(JOBS_UNIT) and cgroup_of(keeper.pid).startswith(JOBS_UNIT)
    limits = Path(f"/sys/fs/cgroup{cgroup_of(task.pid)}").parent
    assert int((limits / "memory.max").read_text()) == 100 << 20
    assert 4096 <= int((limits / "pids.max").read_text()) < int(Path("/proc/sys/kernel/threads-max").read_text())
    assert len(task.cpu_affinity()) == 1 < os.cpu_count()


def test_jobs_share_no_keyring_of_the_agents(cluster, other_user):
    assert "invocation_id" not in cluster.out("srun", "cat", "/proc/keys", user=other_user)


@pytest.mark.parametrize("in_container", [False, True], ids=["on the host", "in a container"])
def test_a_job_loses_nothing_whatever_is_done_to_the_daemons_units(cluster, other_user, images, in_container):
    container = [
        image_option(images.folder),
        f"--container-mounts={cluster.work}",
        f"--container-workdir={cluster.work}",
    ]
    script = cluster.script(f"#!/bin/sh\nsrun sh -c '{COUNT_UNTIL_GO}'\n")
    job = cluster.submit(*container * in_container, "-o", "log", "-e", "errors", script, user=other_user)
    wait_until(lambda: cluster.read("log"))
    agent = main_pid(cluster, "stoker-agent")
    for action in (
        "restart stoker-agent",
        "restart stoker-controller stoker-agent",
        "kill --signal=KILL stoker-agent stoker-controller",
        "daemon-reexec",
    ):
        cluster.run("systemctl", *action.split())
        assert cluster.out("srun", "echo", "served") == "served", action
        seen = len(cluster.read("log"))
        wait_until(lambda seen=seen: len(cluster.read("log")) > seen, f"output after {action}")
    assert not is_running(agent)

    cluster.run("systemctl", "stop", "stoker-agent")
    (cluster.work / "go").touch()
    count = int(wait_until(lambda: cluster.read("count")))
    cluster.run("systemctl", "start", "stoker-agent")
    assert cluster.finish(job) == "FAILED"
    assert cluster.out("sacct", "-nXP", "-j", job, "-o", "ExitCode") == "7:0"
    assert cluster.read("log").split() == [str(number + 1) for number in range(count)]


def test_limits_outlast_a_restart_and_a_reload_of_systemd(cluster):
    job = cluster.submit("--mem=64", "--wrap", f"echo began; {UNTIL_GO}; {GLUTTON}")
    wait_until(lambda: cluster.log(job))
    cluster.run("systemctl", "restart", "stoker-agent")
    cluster.run("systemctl", "daemon-reload")
    agent = main_pid(cluster, "stoker-agent")
    bystander = cluster.submit("--wrap", "until [ -e last ]; do sleep 0.2; done")
    (cluster.work / "go").touch()
    assert cluster.finish(job) == cluster.finish(cluster.submit("--mem=64", "--wrap", GLUTTON)) == "OUT_OF_MEMORY"
    (cluster.work / "last").touch()
    assert (cluster.finish(bystander), main_pid(cluster, "stoker-agent")) == ("COMPLETED", agent)


def test_reloading_the_controller_applies_its_file(cluster):
    controller, before = main_pid(cluster, "stoker-controller"), cluster.layout.config.read_text()
    cluster.layout.config.write_text(before.replace("jobs = {", "jobs = {max_processes = 5000, "))
    cluster.run("systemctl", "reload", "stoker-controller")
    limit = "cat /sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)/../pids.max"
    wait_until(lambda: cluster.out("srun", "sh", "-c", limit) == "5000")
    assert main_pid(cluster, "stoker-controller") == controller


def test_a_stray_kill_of_the_jobs_units_sleep_harms_no_job(cluster):
    job = cluster.submit("--wrap", f"echo began; {UNTIL_GO}; srun true")
    wait_until(lambda: cluster.log(job))
    kill(main_pid(cluster, "stoker-jobs"))
    cluster.run("systemctl", "restart", "stoker-agent")
    (cluster.work / "go").touch()
    assert (cluster.finish(job), cluster.log(job)) == ("COMPLETED", "began\n")


def test_stopping_the_jobs_unit_as_at_shutdown_is_a_node_failure(cluster):
    job = cluster.submit("--open-mode=append", "--wrap", f"echo $$; {UNTIL_GO}")
    task = int(wait_until(lambda: cluster.log(job)))
    cluster.run("systemctl", "stop", "stoker-jobs")
    assert not is_running(task) and not main_pid(cluster, "stoker-agent")
    (cluster.work / "go").touch()
    cluster.run("systemctl", "start", "stoker-agent")
    cluster.await_state(job, "COMPLETED")
    assert cluster.out("sacct", "-nXPD", "-j", job, "-o", "State").split() == ["NODE_FAIL", "COMPLETED"]


def test_a_limit_on_the_slice_bounds_what_the_node_offers(cluster):
    cluster.run("systemctl", "set-property", "--runtime", "stoker.slice", "MemoryMax=2G")
    try:
        cluster.run("systemctl", "restart", "stoker-agent")
        wait_until(lambda: cluster.out("sinfo", "-h", "-o", "%m") == "2048")
    finally:
        cluster.run("systemctl", "set-property", "--runtime", "stoker.slice", "MemoryMax=infinity")


@pytest.mark.parametrize(("delegate", "abilities"), [("yes", {"memory", "processes"}), ("no", set())])
def test_a_user_can_enforce_limits_in_a_scope_that_is_delegated(cluster, other_user, delegate, abilities):
    cluster.run("systemctl", "start", manager := f"user@{cluster.out('id', '-u', other_user)}")
    try:
        scope = ["systemd-run", "--user", "--scope", "--quiet", f"--property=Delegate={delegate}"]
        runtime = {"XDG_RUNTIME_DIR": f"/run/user/{manager.removeprefix('user@')}"}
        found = cluster.out(*scope, sys.executable, "-m", "stoker_agent", "probe", user=other_user, env=runtime)
    finally:
        cluster.run("systemctl", "stop", manager)
    assert set(json.loads(found)["cgroup_abilities"]) == {"tracking", *abilities}
