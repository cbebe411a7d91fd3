"""What a node does for a job: its user, its limits, the site's scripts, and the loss of an agent or a keeper."""

import json
import os
import pwd
import sys
from pathlib import Path

import psutil
import pytest

from stoker_agent.cgroups import probe
from stoker_agent.keeper.protocol import VERSION
from tests.support.cluster import is_running, kill, wait_until
from tests.support.nvml import GIB, StandInDriver, StandInGpu

ONE_NODE = 'placeholders = true\n{}\n[[nodes]]\nname = "n1"\ncpus = 4\nmemory = "4G"\n'
KEEP_NOTHING = '[jobs]\nretain_failed = "0s"'
UNTIL_GO = "until [ -e go ]; do sleep 0.02; done"


def keeper_of(cluster):
    agent = psutil.Process(int(cluster.layout.agent_pid("n1").read_text()))
    [keeper] = [child for child in agent.children() if child.name() == "stoker-keeper"]
    return keeper.pid


def job_folders(cluster):
    bases = json.loads((cluster.layout.node("n1") / "cgroups.json").read_text()).values()
    return [path for base in (cluster.layout.node("n1") / "jobs", *bases) for path in Path(base).glob("*/")]


def accounted(cluster, job, fields):
    return cluster.out("sacct", "-nP", "-j", job, "-o", fields).splitlines()


@pytest.fixture
def one_node(make_cluster):
    return make_cluster(config=ONE_NODE.format(f"enforce = false\n{KEEP_NOTHING}"))


@pytest.fixture
def hooked(make_cluster):
    """A node whose prolog and epilog are the scripts of those names in `work`."""
    cluster = make_cluster(start=False)
    hooks = f'[jobs]\nprolog = "{cluster.script("", "prolog")}"\nepilog = "{cluster.script("", "epilog")}"'
    cluster.layout.config.write_text(ONE_NODE.format(f"enforce = false\n{hooks}"))
    cluster.up()
    return cluster


def test_a_job_has_its_users_ids_and_no_more_rights(cluster, other_user):
    secret = cluster.work / "secret"
    secret.write_text("root's")
    secret.chmod(0o600)
    (cluster.work / "link").symlink_to(secret)
    script = "id -u; id -G; stat -c %U:%a $TMPDIR $0 made; srun sh -c 'echo reopened >/dev/stdout'"
    job = cluster.submit("-o", "made/log", "--wrap", script, user=other_user, umask=0o022)
    through_link = cluster.submit("-o", "link", "--wrap", "true", user=other_user)
    from_link = cluster.submit("-i", "link", "--wrap", "cat", user=other_user)

    assert [cluster.finish(each) for each in (job, through_link, from_link)] == ["COMPLETED", "FAILED", "FAILED"]
    entry, owned = pwd.getpwnam(other_user), [f"{other_user}:{mode}" for mode in (700, 500, 755)]
    assert cluster.read("made/log").split() == [str(entry.pw_uid), str(entry.pw_gid), *owned, "reopened"]
    assert secret.read_text() == "root's"
    assert cluster.log(from_link).endswith("link: Permission denied\n")


def test_a_log_swapped_for_a_link_is_neither_written_nor_read_as_root(cluster, other_user):
    secret = cluster.work / "secret"
    secret.write_text("root's")
    secret.chmod(0o600)
    job = cluster.submit("-o", "log", "--wrap", "ln -sf secret log; sleep 600", user=other_user)
    wait_until((cluster.work / "log").is_symlink)
    cluster.run("scancel", job)
    cluster.finish(job)
    assert secret.read_text() == "root's"
    assert "root's" not in cluster.run("stoker", "logs", job, user=other_user, check=False).stdout


def test_a_job_that_ends_while_its_agent_is_dead_keeps_its_exit_and_leaves_nothing(one_node):
    job = one_node.submit("--wrap", f"echo $$ $TMPDIR; touch $TMPDIR/file; {UNTIL_GO}; exit 7")
    pid, scratch = wait_until(lambda: one_node.log(job)).split()
    one_node.kill_agent()
    (one_node.work / "go").touch()
    wait_until(lambda: not is_running(int(pid)))
    one_node.up()
    assert one_node.finish(job) == "FAILED"
    assert accounted(one_node, job, "ExitCode") == ["7:0", "7:0"]
    assert one_node.log(job) == f"{pid} {scratch}\n"
    assert not os.path.exists(scratch)
    wait_until(lambda: not job_folders(one_node))


@pytest.mark.parametrize("agent_too", [False, True])
def test_losing_the_keeper_is_a_node_failure_for_its_jobs_alone(one_node, agent_too):
    job = one_node.submit("--no-requeue", "--wrap", "setsid sleep 600 & echo $!; wait")
    daemon, keeper = int(wait_until(lambda: one_node.log(job))), keeper_of(one_node)
    if agent_too:
        one_node.kill_agent()
    kill(keeper)
    one_node.up()
    assert one_node.finish(job) == "NODE_FAIL"
    wait_until(lambda: not is_running(daemon))
    assert one_node.out("srun", "echo", "again") == "again"


def test_the_keeper_of_an_earlier_release_drains_beside_a_new_one(one_node):
    job = one_node.submit("--wrap", f"echo began; {UNTIL_GO}; srun echo ended")
    wait_until(lambda: one_node.log(job))
    old = keeper_of(one_node)
    one_node.kill_agent()
    [socket] = (one_node.layout.node("n1") / "keepers").iterdir()
    renamed = socket.rename(socket.with_name(f"{VERSION}-0.0.0-old"))
    record = one_node.layout.node("n1") / "jobs" / f"{job}.0" / "record"
    record.write_text(record.read_text().replace(socket.name, renamed.name))
    one_node.up()
    assert one_node.out("srun", "echo", "new") == "new"
    assert keeper_of(one_node) != old
    (one_node.work / "go").touch()
    assert (one_node.finish(job), one_node.log(job)) == ("COMPLETED", "began\nended\n")
    wait_until(lambda: not is_running(old))


def test_the_prolog_and_the_epilog_run_once_though_the_agent_dies_in_each(hooked):
    for role in ("prolog", "epilog"):
        said = f"{role} $SLURM_JOB_ID $SLURM_JOB_EXIT_CODE2 $FROM_USER"
        hooked.script(f"cd {hooked.work}; echo {said} >>trace; until [ -e {role}.go ]; do sleep 0.02; done", role)
    job = hooked.submit("--wrap", "echo job >>trace; exit 3", env={"FROM_USER": "leak"})
    for role in ("prolog", "epilog"):
        wait_until(lambda: role in hooked.read("trace"))  # noqa: B023
        hooked.kill_agent()
        hooked.up()
        (hooked.work / f"{role}.go").touch()
    assert hooked.finish(job) == "FAILED"
    assert hooked.read("trace") == f"prolog {job}\njob\nepilog {job} 3:0\n"


@pytest.mark.parametrize(("role", "ran"), [("prolog", False), ("epilog", True)])
def test_a_failed_site_script_drains_the_node(hooked, role, ran):
    hooked.script("exit 4", role)
    job = hooked.submit("--no-requeue", "--wrap", "touch ran")
    hooked.finish(job)
    reason = f"{role.capitalize()} error for job {job}: it exited with status 4"
    assert hooked.out("sinfo", "-h", "-o", "%T %E") == f"drained {reason}"
    assert (hooked.work / "ran").exists() == ran


def test_a_job_is_held_to_its_processors_and_its_memory(make_cluster):
    if not {"cpus", "memory"} <= probe()[1]:
        pytest.skip("needs cpuset and memory cgroups to write to")
    cluster = make_cluster(config=ONE_NODE.format(f"enforce = true\n{KEEP_NOTHING}"))
    assert cluster.out("srun", "-c1", "nproc") == "1"
    job = cluster.submit("--mem=64", "--wrap", f"exec {sys.executable} -c 'b\"x\" * 2**28'")
    assert cluster.finish(job) == "OUT_OF_MEMORY"
    assert f"oom_kill event in StepId={job}.batch" in cluster.log(job)
    assert "oom_kill" in cluster.run("srun", "--mem=64", sys.executable, "-c", "b'x' * 2**28", check=False).stderr
    wait_until(lambda: not job_folders(cluster))


def test_a_confined_gpu_counts_from_zero_and_its_use_is_recorded(make_cluster, tmp_path):
    if "gpus" not in probe()[1]:
        pytest.skip("needs a devices cgroup to write to")
    busy = StandInGpu(minor=1, utilization=50, processes={1: 3 * GIB})
    driver = StandInDriver(tmp_path, [StandInGpu(minor=0), busy])
    cluster = make_cluster(config=ONE_NODE.format("enforce = true"), env=driver.env)
    cluster.await_state(cluster.submit("--gpus=1", "--wrap", UNTIL_GO), "RUNNING")
    attempts = "for n in 0 1; do mknod nvidia$n c 195 $n 2>/dev/null && echo $n; done"
    job = cluster.submit("--gpus=1", "--wrap", f"echo $CUDA_VISIBLE_DEVICES $SLURM_JOB_GPUS $({attempts}); {UNTIL_GO}")
    assert wait_until(lambda: cluster.log(job)) == "0 1 1\n"
    cluster.run("sstat", "-a", "-j", job)
    (cluster.work / "go").touch()
    cluster.finish(job)
    assert "gres/gpumem=3G" in accounted(cluster, f"{job}.batch", "TRESUsageInMax")[0]


def test_memory_and_time_are_measured_while_a_step_runs_and_after(cluster):
    program = "import sys, time\nheld = b'x' * 2**26\nwhile time.process_time() < 0.2: pass\nprint(flush=True); input()"
    step = cluster.start("srun", "-J", "measured", sys.executable, "-c", program)
    step.stdout.readline()
    job = cluster.out("squeue", "-h", "-n", "measured", "-o", "%i")
    assert int(cluster.out("sstat", "-nP", "--noconvert", "-j", f"{job}.0", "-o", "MaxRSS").rstrip("K")) >= 2**16
    step.communicate("\n")
    cluster.finish(job)
    memory, time = accounted(cluster, f"{job}.0", "MaxRSS,TotalCPU")[0].split("|")
    assert memory.strip("0K")
    assert time >= "00:00.200"
