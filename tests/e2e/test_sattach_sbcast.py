import os

import pytest

from tests.support.cluster import wait_until
from tests.support.terminal import Terminal


@pytest.fixture
def job(cluster):
    """A job whose step 0 has a task on each node, each printing until the file `stop` appears."""
    task = "touch up; until [ -e stop ]; do echo tick; sleep 0.05; done; echo last"
    job = cluster.submit("-N2", cluster.script(f"srun sh -c '{task}'"))
    wait_until((cluster.work / "up").exists, "the step to start")
    return job


def test_sattach_sees_output_without_taking_it_from_srun(cluster, job):
    sattach = cluster.start("sattach", "--label", "--output-filter=1", f"{job}.0")
    assert sattach.stdout.readline() == "1: tick\n"
    (cluster.work / "stop").touch()
    assert sattach.stdout.read().endswith("1: last\n")
    assert sattach.wait() == 0
    assert cluster.finish(job) == "COMPLETED"
    assert cluster.log(job).count("last") == 2


def test_leaving_sattach_leaves_the_step_running(cluster, job):
    sattach = cluster.start("sattach", f"{job}.0")
    sattach.stdout.readline()
    sattach.kill()
    sattach.wait()
    (cluster.work / "stop").touch()
    assert cluster.finish(job) == "COMPLETED"


def test_sattach_prints_the_layout(cluster, job):
    assert cluster.run("sattach", "--layout", f"{job}.0").stdout == (
        "Job step layout:\n\t2 tasks, 2 nodes (node[1-2])\n\n"
        "\tNode 0 (node1), 1 task(s): 0 \n\tNode 1 (node2), 1 task(s): 1 \n"
    )
    assert "not running" in cluster.run("sattach", f"{job}.5", check=False).stderr


def test_sbcast_copies_a_file_and_replaces_one_only_by_force(cluster):
    data = os.urandom(3 << 20)
    source, copy = cluster.work / "source", cluster.work / "copy"
    source.write_bytes(data)
    source.chmod(0o750)
    os.utime(source, (1e9, 1e9))
    job = cluster.submit("--wrap", "sleep 600")
    cluster.await_state(job, "RUNNING")

    cluster.run("sbcast", "-j", job, "--preserve", "source", "copy")
    assert (copy.read_bytes() == data, copy.stat().st_mode & 0o777, copy.stat().st_mtime) == (True, 0o750, 1e9)
    source.write_bytes(b"")
    assert "File exists" in cluster.run("sbcast", "-j", job, "source", "copy", check=False).stderr
    cluster.run("sbcast", "-j", job, "--force", "source", "copy")
    assert copy.read_bytes() == b""


def test_sbcast_needs_a_job(cluster):
    result = cluster.run("sbcast", "a", "b", check=False)
    assert result.returncode == 1
    assert "Need a job id" in result.stderr


def test_another_user_can_neither_watch_nor_write(cluster, job, other_user):
    assert cluster.run("sattach", f"{job}.0", user=other_user, check=False).returncode == 1
    assert cluster.run("sbcast", "-j", job, "job.sh", "copy", user=other_user, check=False).returncode == 1
    assert cluster.run("srun", "--jobid", job, "--overlap", "true", user=other_user, check=False).returncode == 1
    assert not (cluster.work / "copy").exists()


def test_sattach_joins_a_terminal(cluster):
    task = 'echo "$SLURM_JOB_ID" >id; until read -r -t 0.1 line; do echo waiting; done; echo "got $line"'
    with Terminal(cluster, "srun", "--pty", "bash", "-c", task) as owner:
        job = wait_until(lambda: cluster.read("id"), "the task to start").strip()
        with Terminal(cluster, "sattach", "--pty", f"{job}.0") as guest:
            guest.expect("waiting")
            guest.type("this\r")
            assert (guest.exit_status(), owner.exit_status()) == (0, 0)
            assert "got this" in guest.screen
            assert "got this" in owner.screen
