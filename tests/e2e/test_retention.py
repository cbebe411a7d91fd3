"""--retain, and the commands that look into a job: stoker shell, logs and release."""

from pathlib import Path

from tests.support.cluster import STOKER, wait_until
from tests.support.terminal import Terminal

LEAVE_A_TRACE = 'echo "$TMPDIR" >scratch; echo kept >"$TMPDIR/trace"'


def ended_job(cluster, *options, status=0):
    """The job's id, and its TMPDIR."""
    job = cluster.submit(*options, "--wrap", f"{LEAVE_A_TRACE}; exit {status}", env={"MARK": "from sbatch"})
    cluster.finish(job)
    return job, Path(cluster.read("scratch").strip())


def test_a_retained_job_can_be_entered_until_it_is_released(cluster):
    job, scratch = ended_job(cluster, "--retain=1h", "--gres=gpu:1")
    assert cluster.out("sinfo", "-h", "-p", "main", "-o", "%T") == "idle"
    look = 'cat "$TMPDIR/trace"; echo "$SLURM_JOB_ID $MARK [$CUDA_VISIBLE_DEVICES] $PWD"; exit 4'
    entered = cluster.run(STOKER, "shell", "--", "sh", "-c", look, check=False)
    assert (entered.returncode, entered.stdout, entered.stderr) == (
        4,
        f"kept\n{job} from sbatch [] {cluster.work}\n",
        "",
    )

    assert cluster.out(STOKER, "release", job) == f"Released job {job}"
    wait_until(lambda: not scratch.exists(), "the scratch folder to go")
    assert cluster.run(STOKER, "shell", job, "--", "true", check=False).returncode == 1


def test_retain_on_failure_keeps_only_what_failed(cluster):
    job, scratch = ended_job(cluster, "--retain=1h", "--retain-on=failure")
    assert not scratch.exists()
    assert "--retain" in cluster.run(STOKER, "shell", job, "--", "true", check=False).stderr
    job, scratch = ended_job(cluster, "--retain=1h", "--retain-on=failure", status=1)
    assert scratch.exists()
    cluster.run(STOKER, "release", job)


def test_retention_survives_an_agent_restart_and_still_expires(private_cluster):
    cluster = private_cluster
    lasting, _ = ended_job(cluster, "--retain=1h")
    _, scratch = ended_job(cluster, "--retain=2s")
    cluster.kill_agent()
    cluster.up()
    assert cluster.out(STOKER, "shell", lasting, "--", "sh", "-c", 'cat "$TMPDIR/trace"') == "kept"
    wait_until(lambda: not scratch.exists(), "the scratch folder to expire")


def test_a_running_job_is_entered_on_the_chosen_node_with_stdin(cluster):
    job = cluster.submit("-N2", "--gres=gpu:1", "--wrap", "sleep 600")
    cluster.await_state(job, "RUNNING")
    typed = "echo $SLURMD_NODENAME $CUDA_VISIBLE_DEVICES\n"
    assert cluster.out(STOKER, "shell", job, "--node", "node2", "--", "sh", input=typed) == "node2 0"
    assert "node[1-2]" in cluster.run(STOKER, "shell", job, "--node", "node9", check=False).stderr
    assert cluster.state(job) == "RUNNING"


def test_a_shell_has_a_real_terminal(cluster):
    job, _ = ended_job(cluster, "--retain=1h")
    with Terminal(cluster, STOKER, "shell", job, "--", "bash", "--norc", rows=30, columns=100) as terminal:
        terminal.type("stty size\n")
        terminal.expect("30 100")
        terminal.resize(40, 120)
        terminal.type("until stty size | grep '^40'; do sleep 0.05; done; sh -c 'echo asleep$((1+1)); sleep 600'\n")
        terminal.expect("asleep2")
        terminal.type("\x03")
        terminal.type("exit 5\n")
        assert terminal.exit_status() == 5
        assert terminal.modes() == terminal.initial_modes
    cluster.run(STOKER, "release", job)


def test_another_user_can_neither_enter_read_nor_release(cluster, other_user):
    job, scratch = ended_job(cluster, "--retain=1h")
    for words in (["shell", job, "--", "true"], ["logs", job], ["release", job]):
        result = cluster.run(STOKER, *words, user=other_user, check=False)
        assert (result.returncode, result.stdout) == (1, "")
    assert scratch.exists()
    cluster.run(STOKER, "release", job)


def test_logs_shows_both_streams_of_the_latest_batch_job(cluster):
    cluster.finish(cluster.submit("-e", "errors", "--wrap", "echo out; echo err >&2"))
    cluster.run("srun", "true")
    result = cluster.run(STOKER, "logs")
    assert (result.stdout, result.stderr) == ("out\n", "err\n")


def test_logs_follows_a_job_from_the_queue_to_its_end(cluster):
    job = cluster.submit("--hold", "--wrap", "echo first; until [ -e stop ]; do sleep 0.05; done; echo last")
    assert "PENDING" in cluster.run(STOKER, "logs", job, check=False).stderr
    follower = cluster.start(STOKER, "logs", "-f", job)
    cluster.run("scontrol", "release", job)
    assert follower.stdout.readline() == "first\n"
    (cluster.work / "stop").touch()
    assert (follower.stdout.read(), follower.wait()) == ("last\n", 0)


def test_logs_says_once_what_it_cannot_read(cluster):
    job = cluster.submit("--wait", "-o", "lost", "--wrap", "rm lost")
    assert cluster.run(STOKER, "logs", job, check=False).stderr.count("cannot read") == 1


def test_logs_says_why_a_job_could_not_start(cluster):
    job = cluster.submit("-o", "/proc/none/log", "--wrap", "true")
    assert cluster.finish(job) == "FAILED"
    result = cluster.run(STOKER, "logs", job, check=False)
    assert result.returncode == 1
    assert result.stderr.count("\n") == 1
    assert "/proc/none" in result.stderr
