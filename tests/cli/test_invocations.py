"""Both Invocations keep one contract, and behave as an ordinary program does."""

import json
import os
import random
import select
import shlex
import signal

import psutil
import pytest

from tests.cli.stage import Stage, outcome
from tests.support.cluster import wait_until
from tests.support.terminal import Terminal


@pytest.fixture(scope="module", params=["launcher", "process"])
def stage(request, tmp_path_factory):
    stage = Stage(tmp_path_factory.mktemp("cluster"), native=request.param == "launcher")
    if request.param == "launcher":
        stage.start_server()
    yield stage
    stage.close()


def test_the_caller_is_described_to_the_byte(stage, tmp_path):
    folder = tmp_path / "caf\udce9"
    folder.mkdir()
    script = """umask 027; ulimit -Sn 123; ulimit -St unlimited; "$@" describe '' $'\\xff' 'a b'"""
    caller = json.loads(stage.sh(script, cwd=folder, env={"ODD": "\udcfe=\n"})[1])
    assert caller["command"] == "srun"
    assert caller["arguments"] == ["describe", "", "\udcff", "a b"]
    assert caller["environ"]["ODD"] == "\udcfe=\n"
    assert caller["directory"] == str(folder)
    assert (caller["umask"], caller["limits"]["NOFILE"], caller["limits"]["CPU"]) == (0o027, 123, -1)
    assert (caller["terminals"], len(caller["request_id"]), caller["resume_token"]) == ([], 16, [])


def test_a_deleted_directory_is_empty(stage, tmp_path):
    assert json.loads(stage.sh('mkdir gone; cd gone; rmdir ../gone; "$@" describe', cwd=tmp_path)[1])["directory"] == ""


def test_pieces_keep_their_order_and_the_status_is_the_commands(stage):
    assert stage.sh('"$@" interleave 2>&1') == (3, b"abc\xff", b"")


def test_a_refusal_is_one_defused_line(stage):
    assert stage.run("refuse") == (255, b"", b"srun: error: no ?[2Jway\n")


def test_much_input_passes_unchanged(stage):
    content = random.Random(1).randbytes(5_000_000)
    assert stage.run("copy", input=content) == (0, content, b"")


def test_input_can_be_read_again_until_it_is_forgotten(stage):
    process = stage.begin("read_twice", bufsize=0)
    process.stdin.write(b"abc")
    assert process.stdout.readline() == b"abc bc\n"
    assert outcome(process, b"def") == (1, b"def", b"srun: error: Illegal seek\n")


def test_losing_a_race_for_shared_input_holds_nothing_up(stage, tmp_path):
    reading, writing = os.pipe()
    rivals = [stage.begin("read_until", tmp_path / "end", stdin=reading) for _ in range(3)]
    assert [rival.stdout.readline() for rival in rivals] == [b"ready\n"] * 3
    for _ in range(20):
        os.write(writing, b"x")
        wait_until(lambda: not select.select([reading], [], [], 0)[0])
    (tmp_path / "end").touch()
    assert [rival.wait() for rival in rivals] == [0] * 3
    os.close(reading)
    os.close(writing)


@pytest.mark.parametrize("size", [0, 256 * 1024, 256 * 1024 + 1])
def test_files_are_copied_into_new_folders_under_the_callers_umask(stage, tmp_path, size):
    content = random.Random(size).randbytes(size)
    (tmp_path / "in").write_bytes(content)
    assert stage.run("copy", "in", "a/b/out", cwd=tmp_path, umask=0o027) == (0, b"", b"")
    assert (tmp_path / "a/b/out").read_bytes() == content
    assert [(tmp_path / name).stat().st_mode & 0o777 for name in ("a/b", "a/b/out")] == [0o750, 0o640]


def test_a_named_pipe_is_read_and_a_file_appended_to(stage, tmp_path):
    script = 'mkfifo pipe; echo old > log; "$@" copy pipe log APPEND & echo new > pipe; wait; cat log'
    assert stage.sh(script, cwd=tmp_path) == (0, b"old\nnew\n", b"")


@pytest.mark.parametrize(
    ("arguments", "line"),
    [
        (["absent"], b"absent: No such file or directory"),
        (["/"], b"Is a directory"),
        (["/dev/zero", "/dev/null/log"], b"/dev/null/log: Not a directory"),
        (["/dev/zero", "/dev/full"], b"No space left on device"),
    ],
)
def test_what_the_system_refuses_is_one_line(stage, arguments, line):
    assert stage.run("copy", *arguments) == (1, b"", b"srun: error: %s\n" % line)


def test_file_status(stage, tmp_path):
    (tmp_path / "file").touch(0o600)
    os.utime(tmp_path / "file", (0, 1234.5))
    assert stage.run("status", tmp_path / "file")[1] == b"100600 1234.5"


def test_closed_descriptors_are_not_reused(stage):
    assert stage.sh('"$@" copy <&-') == (0, b"", b"")
    assert stage.sh('"$@" describe >&-') == (1, b"", b"srun: error: Bad file descriptor\n")
    assert stage.sh('"$@" refuse <&- >&- 2>&-') == (255, b"", b"")


def test_a_broken_pipe_ends_the_command_in_silence_unless_it_is_caught(stage):
    assert stage.sh('"$@" flood | head -1; echo $PIPESTATUS') == (0, b"y\n141\n", b"")
    assert stage.sh('"$@" flood SIGPIPE | head -1; echo $PIPESTATUS') == (0, b"y\n1\n", b"srun: error: Broken pipe\n")


def test_output_that_does_not_block_loses_nothing(stage, tmp_path):
    (tmp_path / "in").write_bytes(content := bytes(1_000_000))
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    stage.begin("copy", tmp_path / "in", stdout=writing)
    os.close(writing)
    with open(reading, "rb") as output:
        assert output.read() == content


def test_a_stalled_reader_holds_up_neither_a_signal_nor_the_end(stage):
    process = stage.begin("flood_until_signalled")
    process.stdout.read(1)
    process.terminate()
    assert process.wait() == 7


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_uncaught_signal_ends_the_command_after_it_has_tidied_up(stage, tmp_path, number):
    process = stage.begin("linger", tmp_path / "farewell", preexec_fn=lambda: signal.signal(number, signal.SIG_DFL))
    assert process.stdout.readline() == b"ready\n"
    process.send_signal(number)
    assert outcome(process) == (-number, b"", b"")
    wait_until((tmp_path / "farewell").exists)


def test_caught_signals_are_relayed_but_nohup_holds(stage):
    process = stage.start("bash", "-c", 'trap "" HUP INT; exec "$@" echo_signals', "bash", *stage.program)
    assert process.stdout.readline() == b"ready\n"
    process.send_signal(signal.SIGHUP)
    for number in (signal.SIGINT, signal.SIGUSR1):
        process.send_signal(number)
        assert process.stdout.readline().decode() == f"{number.name}\n"


def test_a_stopped_command_goes_on_when_continued(stage):
    process = stage.begin("echo_signals", process_group=0)
    assert process.stdout.readline() == b"ready\n"
    process.send_signal(signal.SIGTSTP)
    wait_until(lambda: psutil.Process(process.pid).status() == psutil.STATUS_STOPPED)
    process.send_signal(signal.SIGCONT)
    process.send_signal(signal.SIGUSR1)
    assert process.stdout.readline() == b"SIGUSR1\n"


def test_raw_mode_passes_control_keys_and_is_undone(stage):
    with Terminal(stage, *stage.program, "raw", rows=30, columns=100) as terminal:
        terminal.expect("size (30, 100)")
        terminal.type("\x03")
        terminal.expect(r"got b'\x03'")
        assert terminal.exit_status() == 0
        assert terminal.modes() == terminal.initial_modes


def test_raw_mode_is_undone_by_a_fatal_signal(stage):
    with Terminal(stage, *stage.program, "raw") as terminal:
        terminal.expect("size")
        terminal.process.terminate()
        assert terminal.exit_status() == -signal.SIGTERM
        assert terminal.modes() == terminal.initial_modes


def test_in_the_background_the_keyboard_is_left_to_the_shell(stage):
    script = f"""
        set -m
        {shlex.join(stage.program)} copy <(echo started) && {shlex.join(stage.program)} copy &
        read line; echo "shell read $line; $(jobs -r | wc -l) running"
        fg
    """
    with Terminal(stage, "bash", "-c", script) as terminal:
        terminal.expect("started")
        terminal.type("first\n")
        terminal.expect("shell read first; 1 running")
        terminal.type("second\n\x04")
        assert terminal.exit_status() == 0
        assert terminal.screen.count("second") == 2


def test_the_child_has_the_callers_streams_and_its_own_surroundings(stage):
    script = 'read line; echo "$line $WORD $PWD $STOKER_PATIENCE"; exit 4'
    assert stage.run("parent", "sh", "-c", script, input=b"hi\n") == (0, b"hi caf\xe9 /usr \ncode 4 signal 0\n", b"")


def test_the_child_can_be_signalled(stage):
    process = stage.begin("parent", "sh", "-c", "echo ready; exec sleep 600")
    assert process.stdout.readline() == b"ready\n"
    process.send_signal(signal.SIGUSR1)
    assert outcome(process) == (0, b"code 0 signal %d\n" % signal.SIGUSR1, b"")


def test_a_child_that_cannot_start_is_named(stage):
    assert stage.run("parent", "absent") == (1, b"", b"srun: error: absent: No such file or directory\n")
