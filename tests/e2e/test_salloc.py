import signal

from tests.support.cluster import is_running, need_launcher, wait_until
from tests.support.terminal import Terminal

HOLD = "echo $SLURM_JOB_ID $$ >ids; until [ -e stop ]; do sleep 0.05; done"


def started(cluster):
    job, pid = wait_until(lambda: cluster.read("ids"), "the command to start").split()
    return job, int(pid)


def test_a_missing_command_frees_the_allocation(cluster):
    result = cluster.run("salloc", "no-such-command", check=False)
    assert result.returncode == 1
    assert 'Unable to find command "no-such-command"' in result.stderr
    wait_until(lambda: not cluster.out("squeue", "-h"), "the queue to empty")


def test_the_default_is_the_users_shell_on_the_terminal(cluster):
    with Terminal(cluster, "salloc", "-N2", env={"SHELL": "/bin/sh"}) as terminal:
        terminal.expect("Nodes node[1-2] are ready for job")
        terminal.type("srun -l hostname </dev/null | wc -l | sed 's/^/tasks: /'\n")
        terminal.expect("tasks: 2")
        terminal.type("exit 3\n")
        assert terminal.exit_status() == 3
        assert "Relinquishing job allocation" in terminal.screen


def test_the_command_outlives_a_revoked_allocation(cluster):
    salloc = cluster.start("salloc", "-Q", "sh", "-c", HOLD)
    job, pid = started(cluster)
    cluster.run("scancel", job)
    assert salloc.stderr.readline() == f"salloc: Job allocation {job} has been revoked.\n"
    assert is_running(pid)
    (cluster.work / "stop").touch()
    assert salloc.wait() == 0


def test_kill_command_signals_it_instead(cluster):
    salloc = cluster.start("salloc", "--kill-command=USR1", "bash", "-c", f"trap 'exit 5' USR1; {HOLD}")
    cluster.run("scancel", started(cluster)[0])
    assert salloc.wait() == 5


def test_term_goes_to_the_command(cluster):
    salloc = cluster.start("salloc", "bash", "-c", f"trap 'exit 6' TERM; {HOLD}")
    started(cluster)
    salloc.send_signal(signal.SIGTERM)
    assert salloc.wait() == 6


def test_a_hangup_frees_the_allocation(cluster):
    salloc = cluster.start("salloc", "sh", "-c", HOLD)
    job, _ = started(cluster)
    salloc.send_signal(signal.SIGHUP)
    salloc.wait()
    cluster.finish(job)
    (cluster.work / "stop").touch()


def test_an_allocation_does_not_outlive_a_killed_salloc(cluster):
    need_launcher()
    salloc = cluster.start("salloc", "sh", "-c", HOLD)
    job, _ = started(cluster)
    salloc.kill()
    assert cluster.finish(job) == "CANCELLED"
    (cluster.work / "stop").touch()
