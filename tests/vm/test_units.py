"""Stoker under its systemd units, on pure cgroup v2."""

import os
import pwd
import sys
from functools import partial
from pathlib import Path

import psutil

from stoker_agent.cgroups import ENFORCEABLE, probe
from tests.support.cluster import is_running, kill, wait_until
from tests.support.containers import image_option

JOBS_UNIT = "/stoker.slice/stoker-jobs.service/"
GLUTTON = f"{sys.executable} -S -c 'b\"x\" * 2**28'"
UNTIL_GO = "until [ -e go ]; do sleep 1; done"
COUNT_UNTIL_GO = (
    "n=0; until [ -e go ]; do seq $((n + 1)) $((n += 50)); sleep 1; done; echo $n >$SLURM_JOB_NAME.count; exit 7"
)


def cgroup_of(pid):
    return Path(f"/proc/{pid}/cgroup").read_text().strip().removeprefix("0::")


def main_pid(cluster, unit):
    return int(cluster.out("systemctl", "show", "--property=MainPID", "--value", unit))


def test_the_machine_has_pure_cgroup_v2_and_every_limit(cluster):
    assert probe() == ("v2", {"tracking", *ENFORCEABLE})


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


def test_running_jobs_lose_neither_output_nor_limits_whatever_is_done_to_the_daemons(
    cluster, export, other_user, images
):
    """The jobs share each restart, which is slow under emulation."""
    script = cluster.script(f"#!/bin/sh\nsrun sh -c '{COUNT_UNTIL_GO}'\n")
    places = {
        "host": [],
        "container": [
            image_option(images.folder),
            f"--container-mounts={cluster.work}",
            f"--container-workdir={cluster.work}",
        ],
        "nfs": ["--volume=v4:/data", "--output=/data/nfs"],
    }
    logs = {"host": cluster.work / "host", "container": cluster.work / "container", "nfs": export / "nfs"}
    jobs = {
        name: cluster.submit("-J", name, "-o", name, "-e", f"{name}.errors", *options, script, user=other_user)
        for name, options in places.items()
    }
    glutton = cluster.submit("--mem=64", "--wrap", f"{UNTIL_GO}; {GLUTTON}")

    def await_more_output():
        for log in logs.values():
            seen = wait_until(log.exists) and log.stat().st_size
            wait_until(lambda log=log, seen=seen: log.stat().st_size > seen, f"more in {log}")

    await_more_output()
    agent = main_pid(cluster, "stoker-agent")
    # As an epilog that kills every sleep would.
    kill(main_pid(cluster, "stoker-jobs"))
    cluster.run("systemctl", "restart", "stoker-controller", "stoker-agent")
    cluster.run("systemctl", "daemon-reload")
    assert cluster.out("srun", "echo", "served") == "served"
    assert not is_running(agent)
    await_more_output()

    # This reaches every process of the unit, and so users' command servers too.
    cluster.run("systemctl", "kill", "--signal=KILL", "stoker-agent")
    cluster.run("systemctl", "stop", "stoker-agent")
    (cluster.work / "go").touch()
    counts = {name: int(wait_until(partial(cluster.read, f"{name}.count"))) for name in jobs}
    cluster.run("systemctl", "start", "stoker-agent")
    for name, job in jobs.items():
        assert (cluster.finish(job), cluster.out("sacct", "-nXP", "-j", job, "-o", "ExitCode")) == ("FAILED", "7:0")
        assert logs[name].read_text().split() == [str(number + 1) for number in range(counts[name])]
    assert cluster.finish(glutton) == "OUT_OF_MEMORY"


def test_reloading_the_controller_applies_its_file(cluster):
    controller, before = main_pid(cluster, "stoker-controller"), cluster.layout.config.read_text()
    cluster.layout.config.write_text(before.replace("jobs = {", "jobs = {max_processes = 5000, "))
    cluster.run("systemctl", "reload", "stoker-controller")
    limit = "cat /sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)/../pids.max"
    wait_until(lambda: cluster.out("srun", "sh", "-c", limit) == "5000")
    assert main_pid(cluster, "stoker-controller") == controller


def test_stopping_the_jobs_unit_is_a_node_failure_and_the_node_returns_within_its_slice(cluster):
    job = cluster.submit("--mem=64", "--open-mode=append", "--wrap", f"echo $$; {UNTIL_GO}")
    task = int(wait_until(lambda: cluster.log(job)))
    cluster.run("systemctl", "stop", "stoker-jobs")
    assert not is_running(task) and not main_pid(cluster, "stoker-agent")
    (cluster.work / "go").touch()
    cluster.run("systemctl", "set-property", "--runtime", "stoker.slice", "MemoryMax=2G")
    cluster.run("systemctl", "start", "stoker-agent")
    cluster.await_state(job, "COMPLETED")
    assert cluster.out("sacct", "-nXPD", "-j", job, "-o", "State").split() == ["NODE_FAIL", "COMPLETED"]
    assert cluster.out("sinfo", "-h", "-o", "%m") == "2048"


def test_a_user_can_enforce_limits_in_a_scope_that_is_delegated(cluster, other_user):
    uid = pwd.getpwnam(other_user).pw_uid
    cluster.run("systemctl", "start", f"user@{uid}")
    try:
        scope = ["systemd-run", "--user", "--scope", "--quiet", "--property=Delegate=yes"]
        show = "from stoker_agent.cgroups import probe; print(*probe()[1])"
        found = cluster.out(
            *scope, sys.executable, "-c", show, user=other_user, env={"XDG_RUNTIME_DIR": f"/run/user/{uid}"}
        )
    finally:
        cluster.run("systemctl", "stop", f"user@{uid}")
    assert set(found.split()) == {"tracking", "memory", "processes"}
