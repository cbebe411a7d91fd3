"""The keeper's processes: started once, told apart without cgroups, and never left behind."""

import errno
import os
import signal
import sys

import psutil
import pytest

from stoker_agent.keeper import starter
from stoker_agent.keeper.protocol import Abort, Account, EventKind, Forget, Note, Quit, Signal, Stop
from tests.support.cluster import is_running, kill, wait_until

# Leaves its session, its parent and its variables, and ignores what it can.
DAEMON = """(setsid env -i bash -c 'trap "" TERM HUP; echo $$ >{}; exec sleep 600' &) >/dev/null 2>&1 </dev/null"""


def pid_in(keeper, name):
    path = keeper.folder / name
    return int(wait_until(lambda: path.exists() and path.read_text()))


def with_daemon(name, then):
    return f"{DAEMON.format(name)}; until [ -s {name} ]; do sleep 0.01; done; {then}"


def test_a_second_launch_does_nothing_and_the_next_agent_learns_the_outcome(keeper):
    keeper.launch("echo ran >>runs; exit 3")
    keeper.control.send(Note("step", "peak"))
    keeper.outcome()
    keeper.launch("echo ran >>runs")
    keeper.take_over()
    assert (keeper.outcome().exits, keeper.status().note) == ([[3, 0]], "peak")
    assert (keeper.folder / "runs").read_text() == "ran\n"


def test_only_a_step_that_has_ended_can_be_forgotten(keeper):
    keeper.launch("sleep 600", key="running")
    keeper.launch("true", key="ended")
    keeper.outcome("ended")
    keeper.control.send(Forget("running"))
    keeper.control.send(Forget("ended"))
    keeper.launch("true", key="marker")
    keeper.take_over()
    assert set(keeper.statuses) == {"running", "marker"}


def test_an_aborted_step_never_runs_and_tells_its_reader_why(keeper):
    keeper.control.send(Abort("step", [0, 1], streamed=True, cause="no room"))
    keeper.launch("touch ran")
    reader = keeper.attach().to_the_end()
    assert reader.stderr == b"slurmstepd: error: no room\n"
    assert reader.events == [(0, EventKind.EXITED, 1), (1, EventKind.EXITED, 1)]
    assert not (keeper.folder / "ran").exists()


def test_a_daemon_dies_with_its_own_step_and_no_other(keeper):
    keeper.launch(with_daemon("spared", "sleep 600"), key="other")
    keeper.launch(with_daemon("doomed", "exit 0"))
    assert keeper.outcome().exits == [[0, 0]]
    assert not is_running(pid_in(keeper, "doomed"))
    assert is_running(pid_in(keeper, "spared"))


@pytest.mark.parametrize("end", ["quit", "kill"])
def test_nothing_outlives_the_keeper(keeper, end):
    shepherd = keeper.launch(with_daemon("daemon", "sleep 600")).shepherd
    daemon = pid_in(keeper, "daemon")
    keeper.control.send(Quit()) if end == "quit" else keeper.process.kill()
    keeper.process.wait()
    wait_until(lambda: not is_running(daemon) and not is_running(shepherd))


def test_a_killed_shepherd_takes_only_its_own_step(keeper):
    keeper.launch(with_daemon("spared", "sleep 600"), key="other")
    shepherd = keeper.launch(with_daemon("doomed", "sleep 600")).shepherd
    doomed = pid_in(keeper, "doomed")
    kill(shepherd)
    assert keeper.outcome().exits == [[0, signal.SIGKILL]]
    wait_until(lambda: not is_running(doomed))
    assert is_running(pid_in(keeper, "spared"))


def test_a_task_dies_though_its_keeper_and_its_shepherd_are_killed_together(keeper):
    shepherd = keeper.launch("echo $$ >task; exec sleep 600").shepherd
    task, its_keeper = pid_in(keeper, "task"), psutil.Process(shepherd).parent()
    its_keeper.suspend()
    os.kill(shepherd, signal.SIGKILL)
    its_keeper.kill()
    wait_until(lambda: not is_running(task))


def test_a_stopped_shepherd_is_woken(keeper):
    keeper.launch("kill -STOP $PPID; exit 4")
    assert keeper.outcome().exits == [[4, 0]]


def test_term_comes_once_and_a_child_may_outlast_its_script(keeper):
    child = "trap 'echo TERM' TERM; echo ready; until [ -e saved ]; do sleep 0.01; done 2>/dev/null; echo saved"
    keeper.launch(f'bash -c "{child}" & wait')
    reader = keeper.attach().until(lambda reader: reader.stdout)
    keeper.control.send(Stop("step", at_once=False))
    reader.until(lambda reader: b"TERM" in reader.stdout and reader.events)
    reader.send(Stop("step", at_once=False))
    (keeper.folder / "saved").touch()
    assert reader.to_the_end().stdout == b"ready\nTERM\nsaved\n"


def test_kill_follows_the_grace_and_the_log_says_why(keeper):
    log = str(keeper.folder / "log")
    script = "trap '' TERM; echo $$ >pid; sleep 600"
    keeper.launch(script, task={"output": log, "error": log}, title="JOB 7 ON n1", kill_wait_seconds=0.05)
    pid_in(keeper, "pid")
    for _ in range(2):
        keeper.control.send(Stop("step", at_once=False, notice="DUE TO TIME LIMIT"))
    assert keeper.outcome().exits == [[0, signal.SIGKILL]]
    [line] = (keeper.folder / "log").read_text().splitlines()
    assert line.startswith("slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2")
    assert line.endswith(" DUE TO TIME LIMIT ***")


def test_a_bad_exit_stops_the_other_tasks(keeper):
    keeper.launch("[ $RANK = 0 ] && exit 3; sleep 600", tasks=2, kill_on_bad_exit=True)
    assert keeper.outcome().exits == [[3, 0], [0, signal.SIGTERM]]


def test_a_suspended_step_stands_still_and_can_be_stopped(keeper):
    keeper.launch("sleep 600 & echo $! >child; wait")
    child = psutil.Process(pid_in(keeper, "child"))
    keeper.control.send(Signal("step", signal.SIGSTOP, everyone=True))
    wait_until(lambda: child.status() == psutil.STATUS_STOPPED)
    keeper.control.send(Stop("step", at_once=False))
    assert keeper.outcome().exits == [[0, signal.SIGTERM]]


def test_a_task_starts_clean(keeper):
    keeper.launch("sleep 600", key="other", tasks=2)
    script = "grep -E 'Sig(Ign|Blk)' /proc/self/status; ls /proc/$$/fd; umask; ulimit -n; echo $(($$ - SLURM_TASK_PID))"
    keeper.launch(script, umask=0o027, limits={"NOFILE": 77, "UNHEARD_OF": 1})
    _, blocked, _, ignored, *rest = keeper.attach().to_the_end().stdout.decode().split()
    # The C library keeps two signals to itself, and lets no program reset them.
    settable = sum(1 << (number - 1) for number in signal.valid_signals())
    assert (int(blocked, 16) | int(ignored, 16)) & settable == 0
    assert rest == ["0", "1", "2", "0027", "77", "0"]


def test_tasks_that_share_a_log_truncate_it_before_any_writes(keeper):
    log = keeper.folder / "made" / "anew" / "log"
    for key in ("first", "second"):
        keeper.launch(["printenv", "RANK"], key=key, tasks=8, task={"output": str(log)}, append=False)
        keeper.outcome(key)
    assert sorted(log.read_text().split()) == list("01234567")


@pytest.mark.parametrize(
    ("arguments", "task", "code", "cause"),
    [
        (["absent"], {}, errno.ENOENT, "cannot run absent: No such file or directory"),
        (["plain"], {}, errno.EACCES, "cannot run plain: Permission denied"),
        (["./script"], {}, errno.ENOENT, "cannot run the script's interpreter /no/sh: No such file or directory"),
        (["true", "a\0b"], {}, errno.EINVAL, "cannot run true: embedded null byte"),
        ([], {}, errno.ENOENT, "cannot run : No such file or directory"),
        (["true"], {"error": "/dev/null/log"}, errno.ENOTDIR, "cannot write the log /dev/null/log: Not a directory"),
        (["true"], {"input": "/no/in"}, errno.ENOENT, "cannot read the input file /no/in: No such file or directory"),
    ],
)
def test_a_task_that_cannot_start_says_why_in_one_line(keeper, arguments, task, code, cause):
    (keeper.folder / "plain").touch()
    (keeper.folder / "script").write_text("#!/no/sh -e\n")
    (keeper.folder / "script").chmod(0o700)
    keeper.launch(arguments, task=task)
    assert keeper.attach().to_the_end().stderr.decode() == f"slurmstepd: error: {cause}\n"
    assert (keeper.outcome().exits, keeper.outcome().launch_error) == ([[code, 0]], cause)


@pytest.mark.parametrize(("enforced", "code"), [(False, 0), (True, errno.ENOENT)])
def test_a_cgroup_that_cannot_be_joined_matters_only_if_it_is_enforced(keeper, enforced, code):
    keeper.launch("true", cgroup_entrances=["/no/cgroup/tasks"], enforced=enforced)
    assert keeper.outcome().exits == [[code, 0]]


def test_a_missing_directory_is_not_made_for_the_sake_of_its_log(keeper):
    missing = keeper.folder / "missing"
    keeper.launch("true", directory=str(missing), task={"error": str(missing / "log")})
    assert keeper.outcome().launch_error.startswith(f"cannot enter the working directory {missing}")
    assert not missing.exists()


def test_a_step_may_fall_back_to_another_directory(keeper):
    keeper.launch("pwd", directory="/no/where", fallback_directory="/")
    reader = keeper.attach().to_the_end()
    assert reader.stdout == b"/\n"
    assert reader.stderr.endswith(b"No such file or directory; running in /\n")


def run_in_turn(keeper, key, script, **options):
    shepherd = keeper.launch(script, key=key, **options).shepherd
    return shepherd, keeper.attach(key).to_the_end().stdout, keeper.outcome(key)


def test_steps_in_turn_share_one_shepherd_and_nothing_else(keeper):
    greedy = [sys.executable, "-c", "import time; b = b'x' * (64 << 20)\nwhile time.process_time() < 0.2: pass"]
    shepherd, _, first = run_in_turn(keeper, "greedy", greedy, umask=0o077, limits={"NOFILE": 77})
    descriptors = psutil.Process(shepherd).num_fds()
    for turn in range(3):
        keeper.control.send(Stop("greedy", at_once=True))
        same, said, later = run_in_turn(keeper, f"modest{turn}", "umask; ls /proc/$$/fd; :", tasks=2)
        assert (same, said.split(), later.exits) == (shepherd, [b"0022", b"0", b"1", b"2"], [[0, 0]] * 2)
        assert later.peak_memory_bytes < 64 << 20 < first.peak_memory_bytes
        assert later.user_seconds + later.system_seconds < first.user_seconds + first.system_seconds
    assert psutil.Process(shepherd).num_fds() == descriptors
    assert keeper.status("modest0").spent_before == [first.user_seconds, first.system_seconds]


def test_a_spare_shepherd_that_was_killed_is_replaced(keeper):
    shepherd, _, _ = run_in_turn(keeper, "first", "true")
    kill(shepherd)
    assert run_in_turn(keeper, "second", "echo ran")[1] == b"ran\n"


def test_a_step_too_wide_or_too_long_for_one_message_still_starts(keeper):
    run_in_turn(keeper, "first", "true")
    assert run_in_turn(keeper, "wide", ["true"], tasks=90)[2].exits == [[0, 0]] * 90
    assert run_in_turn(keeper, "long", ["sh", "-c", "echo $#", *["x" * 100_000] * 9])[1] == b"8\n"


def test_the_starter_gives_a_task_what_a_fork_does_with_fewer_page_faults(keeper):
    if not os.path.exists(starter.PROGRAM):
        pytest.skip("the starter was not compiled")
    script = "read -a stat </proc/$$/stat; echo ${stat[9]} $((stat[5] - $$)); id; pwd; ulimit -a; env -u SLURM_TASK_PID"
    script += "; grep -E '^(Umask|SigBlk|SigIgn|Cpus_allowed):' /proc/self/status; ls /proc/self/fd"
    options = {"limits": {"CORE": 512}, "directory": "/"}
    if os.geteuid() == 0:
        options["account"] = Account("nobody", 65534, 65534, [65534, 7], "/", "")
    # The starter leaves a task with a preamble to Python.
    (quick, *started), (slow, *forked) = (
        run_in_turn(keeper, f"with{preamble}", script, task={"preamble": preamble}, **options)[1].split()
        for preamble in ("", "x")
    )
    assert not any(word.startswith(b"uid=0") for word in started)
    # make leaves the C library's own signals, 32 and 33, ignored. Python cannot undo that, and no program minds.
    ignored = forked.index(b"SigIgn:") + 1
    forked[ignored] = b"%016x" % (int(forked[ignored], 16) & ~(0b11 << 31))
    assert started == forked
    assert int(quick) < int(slow)


def test_a_named_pipe_is_opened_once_though_the_task_cannot_start(keeper):
    os.mkfifo(log := keeper.folder / "log")
    keeper.launch(["absent"], task={"error": str(log)})
    assert log.read_text() == "slurmstepd: error: cannot run absent: No such file or directory\n"


def test_a_keeper_keeps_no_descriptor_of_a_step_that_has_ended(keeper):
    keeper.launch("true", key="first")
    keeper.outcome("first")
    before = psutil.Process(keeper.process.pid).num_fds()
    keeper.launch("echo", tasks=3, unbuffered=True)
    keeper.outcome()
    assert len(os.listdir(f"/proc/{keeper.process.pid}/fd")) == before
