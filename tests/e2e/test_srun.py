import os
import signal
import subprocess

import pytest

from tests.support.cluster import is_running, need_launcher, wait_until
from tests.support.terminal import Terminal

HOLD = "echo $$ >pid.$SLURM_PROCID; until [ -e stop ]; do sleep 0.05; done"


def pid_of_task(cluster, rank=0):
    return int(wait_until(lambda: cluster.read(f"pid.{rank}"), "the task to start"))


def job_named(cluster, name):
    return wait_until(lambda: cluster.out("squeue", "-h", "-n", name, "-o", "%i"), f"job {name}")


def test_a_successful_srun_adds_nothing_to_its_tasks_output(cluster):
    result = cluster.run("srun", "-N2", "-l", "sh", "-c", "echo out; echo err >&2")
    assert sorted(result.stdout.splitlines()) == ["0: out", "1: out"]
    assert sorted(result.stderr.splitlines()) == ["0: err", "1: err"]


def test_the_job_has_ended_when_srun_returns(cluster):
    result = cluster.run("srun", "sh", "-c", "echo $SLURM_JOB_ID; exit 7", check=False)
    assert (result.returncode, result.stderr) == (7, "srun: error: node1: task 0: Exited with exit code 7\n")
    assert cluster.out("sacct", "-nPX", "-j", result.stdout.strip(), "-o", "State,ExitCode") == "FAILED|7:0"


def test_a_failure_is_reported_while_other_tasks_run_on(cluster):
    srun = cluster.start("srun", "-n2", "sh", "-c", f"[ $SLURM_PROCID = 0 ] && exit 3; {HOLD}")
    assert srun.stderr.readline() == "srun: error: node1: task 0: Exited with exit code 3\n"
    (cluster.work / "stop").touch()
    assert (srun.communicate(), srun.returncode) == (("", ""), 3)


def test_bytes_that_are_not_utf8_survive(cluster):
    script = 'printf "%s %s" "$1" "$ODD"'
    result = cluster.run("srun", "sh", "-c", script, "-", b"\xff\xfe", env={"ODD": "\udce9"}, text=False)
    assert result.stdout == b"\xff\xfe \xe9"


def test_input_larger_than_what_is_kept_reaches_every_node(cluster):
    data = os.urandom(9 << 20)
    cluster.run("srun", "-N2", "sh", "-c", "cat >copy.$SLURM_PROCID", input=data, text=False)
    assert [(cluster.work / f"copy.{rank}").read_bytes() == data for rank in (0, 1)] == [True, True]


def test_endless_input_that_nobody_reads_holds_nothing_up(cluster):
    assert cluster.sh("yes | srun -N2 echo done").stdout == "done\ndone\n"


def test_streams_can_be_narrowed_to_one_task(cluster):
    read = cluster.run("srun", "-N2", "-l", "-i", "1", "cat", input="typed\n")
    assert read.stdout == "1: typed\n"
    assert cluster.out("srun", "-n3", "-o", "2", "printenv", "SLURM_PROCID") == "2"
    silent = cluster.run("srun", "-o", "none", "sh", "-c", "echo out; echo err >&2")
    assert (silent.stdout, silent.stderr) == ("", "")


def test_output_files_are_made_with_their_folders_and_follow_the_open_mode(cluster):
    for mode in ("truncate", "truncate", "append"):
        cluster.run("srun", "-o", "new/log", f"--open-mode={mode}", "sh", "-c", f"echo {mode} >&2")
    assert cluster.read("new/log") == "truncate\nappend\n"


@pytest.mark.parametrize("option", [["-o", "/proc/none/log"], ["-i", "missing"]])
def test_a_file_that_cannot_be_opened_leaves_no_job(cluster, option):
    result = cluster.run("srun", *option, "touch", "ran", check=False)
    assert result.returncode == 1
    assert result.stderr.count("\n") == 1
    assert option[1] in result.stderr
    wait_until(lambda: not cluster.out("squeue", "-h"), "the queue to empty")
    assert not (cluster.work / "ran").exists()


def test_a_full_disk_does_not_end_the_tasks(cluster):
    result = cluster.run("srun", "-o", "/dev/full", "sh", "-c", "seq 300000; touch survived")
    assert result.stderr.count("No space left on device") == 1
    assert (cluster.work / "survived").exists()


def test_a_closed_pipe_ends_the_step(cluster):
    result = cluster.sh("srun sh -c 'echo $$ >pid.0; exec yes' | head -1; echo ${PIPESTATUS[0]}")
    assert result.stdout == "y\n141\n"
    pid = pid_of_task(cluster)
    wait_until(lambda: not is_running(pid), "the task to end")


def test_killing_srun_kills_its_tasks_and_frees_the_job(cluster):
    need_launcher()
    srun = cluster.start("srun", "-J", "doomed", "-N2", "sh", "-c", HOLD)
    pids = [pid_of_task(cluster, rank) for rank in (0, 1)]
    job = job_named(cluster, "doomed")
    srun.kill()
    assert cluster.finish(job) == "CANCELLED"
    assert not any(map(is_running, pids))


def test_killing_a_queued_srun_cancels_its_job(cluster):
    need_launcher()
    srun = cluster.start("srun", "-J", "queued", "--begin=now+1hour", "true")
    assert "queued and waiting for resources" in srun.stderr.readline()
    job = job_named(cluster, "queued")
    srun.kill()
    cluster.await_state(job, "CANCELLED")


def test_a_queued_srun_says_so_and_runs_later(cluster):
    srun = cluster.start("srun", "-J", "queued", "--hold", "echo", "ran")
    job = job_named(cluster, "queued")
    assert srun.stderr.readline() == "srun: Job is in held state, pending scheduler release\n"
    assert srun.stderr.readline() == f"srun: job {job} queued and waiting for resources\n"
    cluster.run("scontrol", "release", job)
    assert srun.communicate() == ("ran\n", f"srun: job {job} has been allocated resources\n")


def test_immediate_gives_up_with_the_chosen_status(cluster):
    result = cluster.run("srun", "-I0", "--begin=now+1hour", "true", env={"SLURM_EXIT_IMMEDIATE": "75"}, check=False)
    assert result.returncode == 75
    assert cluster.out("squeue", "-h") == ""


def test_cancelling_a_job_leaves_the_tasks_of_its_srun_time_to_save(cluster):
    cluster.script(f"trap 'sleep 0.5; echo saved; exit' TERM; {HOLD}", "task.sh")
    job = cluster.submit(cluster.script("trap : TERM; srun ./task.sh"))
    pid_of_task(cluster)
    cluster.run("scancel", job)
    cluster.finish(job)
    assert "saved" in cluster.log(job)


def test_one_interrupt_reports_and_more_abort(cluster):
    srun = cluster.start("srun", "sh", "-c", HOLD)
    pid = pid_of_task(cluster)
    srun.send_signal(signal.SIGINT)
    assert "one more within 1 sec" in srun.stderr.readline()
    assert srun.stderr.readline().endswith("task 0: running\n")
    assert is_running(pid)
    line = ""
    while "sending Ctrl-C" not in line:
        if "one more" not in line:
            srun.send_signal(signal.SIGINT)
        line = srun.stderr.readline()
    assert srun.wait() in (128 + signal.SIGINT, 128 + signal.SIGKILL)


def test_disable_status_hands_an_interrupt_to_the_tasks(cluster):
    srun = cluster.start("srun", "-X", "bash", "-c", f"trap 'echo caught; exit 0' INT; {HOLD}")
    pid_of_task(cluster)
    srun.send_signal(signal.SIGINT)
    assert srun.communicate()[0] == "caught\n"


def test_wait_kills_the_tasks_that_outlast_the_first(cluster):
    result = cluster.run("srun", "-N2", "-W1", "sh", "-c", "[ $SLURM_PROCID = 0 ] || sleep 600", check=False)
    assert result.returncode == 128 + signal.SIGKILL
    assert "First task exited 1s ago" in result.stderr


def test_a_step_that_waits_says_which_step_holds_its_resources(cluster):
    job = cluster.submit(cluster.script(f"srun sh -c '{HOLD}'"))
    pid_of_task(cluster)
    second = cluster.start("srun", "--jobid", job, "true", stdin=subprocess.DEVNULL)
    line = second.stderr.readline()
    assert "step creation temporarily disabled" in line
    assert f"{job}.0" in line
    assert cluster.run("srun", "--jobid", job, "--immediate=0", "true", check=False).returncode == 1


def test_steps_in_a_row_leave_no_line_of_their_own(cluster):
    job = cluster.submit("-N2", cluster.script("for step in $(seq 10); do srun true; done"))
    assert (cluster.finish(job), cluster.log(job)) == ("COMPLETED", "")


def test_a_terminal_is_passed_through_and_put_back(cluster):
    task = "trap 'stty size' WINCH; trap 'exit 9' INT; stty size; while :; do sleep 0.05; done"
    with Terminal(cluster, "srun", "--pty", "bash", "-c", task, rows=30, columns=100) as terminal:
        terminal.expect("30 100")
        terminal.resize(40, 120)
        terminal.expect("40 120")
        terminal.type("\x03")
        assert terminal.exit_status() == 9
        assert terminal.modes() == terminal.initial_modes


def test_pty_without_a_terminal_is_disregarded_aloud(cluster):
    result = cluster.run("srun", "--pty", "echo", "ran")
    assert result.stdout == "ran\n"
    assert "disregarding --pty" in result.stderr


def test_multi_prog_takes_its_task_count_from_the_file(cluster):
    (cluster.work / "tasks.conf").write_text("0 echo first\n1-2 echo %o\n")
    lines = cluster.out("srun", "-l", "--multi-prog", "tasks.conf", "end").splitlines()
    assert sorted(lines) == ["0: first end", "1: 0 end", "2: 1 end"]


def test_an_srun_of_an_earlier_attempt_cannot_cancel_a_step_of_the_next(cluster):
    job = cluster.submit(cluster.script(f"[[ $SLURM_RESTART_COUNT ]] && srun sh -c '{HOLD}' || sleep 600"))
    cluster.await_state(job, "RUNNING")
    # While it is stopped, it hears nothing of the end of its step.
    stale = cluster.start("srun", "--jobid", job, "sh", "-c", "trap 'echo bye; exit' TERM; echo up; sleep 600 & wait")
    assert stale.stdout.readline() == "up\n"
    stale.send_signal(signal.SIGSTOP)
    cluster.run("scontrol", "requeue", job)
    pid_of_task(cluster)
    stale.send_signal(signal.SIGTERM)
    stale.send_signal(signal.SIGCONT)
    assert stale.communicate()[0] == "bye\n"
    (cluster.work / "stop").touch()
    assert cluster.finish(job) == "COMPLETED"
