"""What only the launcher and its server do: finding each other, and resuming."""

import contextlib
import json
import random
import re
import shutil
import signal
import subprocess
import threading
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import stoker_cli
from stoker.errors import StokerError
from stoker.sockets import connect_to, listen_at
from stoker_cli.server import protocol
from stoker_cli.server.protocol import HEADER, Kind, Message, read_hello, take_message
from tests.cli.stage import Stage, outcome
from tests.support.cluster import kill, wait_until


@pytest.fixture
def bare_stage(tmp_path):
    # Too long for the address of a socket.
    stage = Stage(tmp_path / ("long " * 30), native=True)
    yield stage
    stage.close()


@pytest.fixture
def stage(bare_stage):
    bare_stage.start_server()
    return bare_stage


def test_it_knows_its_name_and_cluster_through_a_link_with_no_environment(stage, tmp_path):
    (tmp_path / "alias").symlink_to(stage.layout.bin / "squeue")
    caller = json.loads(outcome(stage.start("env", "-i", tmp_path / "alias", "describe"))[1])
    assert (caller["command"], caller["environ"]) == ("squeue", {})


def test_a_fault_in_a_command_is_one_line_and_spares_the_server(stage):
    status, _, line = stage.run("crash")
    assert (status, line.count(b"\n")) == (1, 1)
    assert b"KeyError" in line
    assert stage.run("copy", input=b"well") == (0, b"well", b"")


def test_output_is_written_exactly_once_across_deaths_of_the_server(stage, tmp_path):
    content = random.Random(2).randbytes(6_000_000)
    process = stage.begin("copy")
    feeder = threading.Thread(target=lambda: (process.stdin.write(content), process.stdin.close()))
    feeder.start()
    received = b""
    for _ in range(3):
        received += process.stdout.read(1_000_001)
        stage.restart_server()
    assert received + process.stdout.read() == content
    assert (process.wait(), process.stderr.read()) == (0, b"")
    feeder.join()


def test_a_resumed_command_does_not_truncate_its_file_again(stage, tmp_path):
    log = tmp_path / "log"
    process = stage.begin("copy", "", log, bufsize=0)
    process.stdin.write(b"before ")
    wait_until(lambda: log.exists() and log.read_text())
    stage.restart_server()
    assert outcome(process, b"after") == (0, b"", b"")
    assert log.read_text() == "before after"


@pytest.mark.parametrize("source", ["", "/dev/stdin"])
def test_a_command_that_has_only_read_is_run_again_with_the_same_input_and_id(stage, tmp_path, source):
    marker = tmp_path / "marker"
    process = stage.begin("count_input", source, marker, bufsize=0)
    process.stdin.write(b"one")
    seen = wait_until(lambda: marker.exists() and marker.read_bytes())
    stage.restart_server()
    assert outcome(process, b"two") == (0, b"6\n", b"")
    assert marker.read_bytes() == seen + b"two"


def test_a_command_that_has_written_without_a_token_is_not_run_again(stage, tmp_path):
    process = stage.begin("linger", tmp_path / "farewell")
    assert process.stdout.readline() == b"ready\n"
    kill(stage.server.pid)
    status, output, line = outcome(process)
    assert (status, output) == (1, b"")
    assert line.startswith(b"srun: error: the command server stopped in mid-command")


def test_a_resumed_command_finds_its_child(stage):
    process = stage.begin("parent", "sh", "-c", "echo started; read line; exit 5")
    assert process.stdout.readline() == b"started\n"
    stage.restart_server()
    assert outcome(process, b"\n") == (0, b"code 5 signal 0\n", b"")


def test_with_no_server_a_signal_waits_for_the_next_but_an_interrupt_ends_the_wait(stage):
    process = stage.begin("echo_signals", env={"STOKER_PATIENCE": "0"})
    assert process.stdout.readline() == b"ready\n"
    kill(stage.server.pid)
    process.send_signal(signal.SIGUSR1)
    stage.start_server()
    assert process.stdout.readline() == b"SIGUSR1\n"
    kill(stage.server.pid)
    process.send_signal(signal.SIGINT)
    assert process.wait() == -signal.SIGINT


def test_a_killed_launcher_takes_its_command_along(stage, tmp_path):
    process = stage.begin("linger", tmp_path / "farewell")
    assert process.stdout.readline() == b"ready\n"
    process.kill()
    wait_until((tmp_path / "farewell").exists)


def test_an_absent_cluster_is_one_line(bare_stage):
    status, _, line = bare_stage.run("describe", env={"STOKER_PATIENCE": "0.1"})
    assert status == 1
    assert re.fullmatch(rb"srun: error: Unable to contact slurm controller: no agent .* `stoker status`\n", line)
    shutil.rmtree(bare_stage.layout.run)
    assert b"start it with `stoker up`\n" in bare_stage.run("describe")[2]


def test_a_server_that_keeps_dying_is_given_up(bare_stage):
    bare_stage.socket.parent.mkdir(parents=True)
    with listen_at(bare_stage.socket, 0o600) as listener:
        listener.setblocking(True)
        process = bare_stage.begin("describe")
        for _ in range(20):
            listener.accept()[0].close()
        assert b"the command server keeps stopping" in outcome(process)[2]


def test_an_idle_server_leaves_but_a_busy_one_stays(bare_stage):
    process = bare_stage.begin("copy", bufsize=0)
    bare_stage.start_server("1")
    process.stdin.write(b"line\n")
    assert process.stdout.readline() == b"line\n"
    with pytest.raises(subprocess.TimeoutExpired):
        bare_stage.server.wait(1.2)
    assert outcome(process) == (0, b"", b"")
    assert bare_stage.server.wait() == 0
    assert not bare_stage.socket.exists()


@pytest.mark.parametrize(
    "greeting", [HEADER.pack(Kind.HELLO, 0, 99, 0, 0, 0), HEADER.pack(Kind.HELLO, 0, 1, 0, 0, 0), b"\xff" * 64]
)
def test_a_stranger_is_told_why_it_is_turned_away(stage, greeting):
    with connect_to(stage.socket) as connection:
        connection.setblocking(True)
        connection.sendall(greeting)
        answer = take_message(bytearray(connection.recv(4096)))
    assert (answer.kind, answer.first) == (Kind.EXIT, 1)
    assert answer.payload


@given(st.binary(min_size=170, max_size=400) | st.binary(max_size=200).map(lambda tail: bytes(176) + tail))
def test_any_greeting_is_read_or_refused(payload):
    with contextlib.suppress(StokerError):
        read_hello(Message(Kind.HELLO, 0, protocol.VERSION, 0, 0, payload))


@given(st.lists(st.binary(max_size=50), max_size=5), st.integers(1, 60))
def test_messages_survive_any_division_of_the_stream(payloads, step):
    stream = b"".join(HEADER.pack(Kind.REPLY, 1, 0, 0, 0, len(payload)) + payload for payload in payloads)
    received, taken = bytearray(), []
    for start in range(0, len(stream), step):
        received += stream[start : start + step]
        while message := take_message(received):
            taken.append(message.payload)
    assert (taken, received) == (payloads, b"")


def test_the_two_halves_of_the_protocol_agree():
    header = (Path(stoker_cli.__file__).parent / "launcher" / "protocol.h").read_text()
    assert {name: int(number) for name, number in re.findall(r"^ +([A-Z_]+) = (\d+),", header, re.M)} == {
        kind.name: kind.value for kind in Kind
    }
    assert f"#define PROTOCOL_VERSION {protocol.VERSION}\n" in header
