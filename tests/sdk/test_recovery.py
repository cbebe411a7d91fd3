"""The options for checkpoints, hangs and retries, and stack dumps as text."""

from datetime import UTC
from signal import SIGTERM, SIGUSR1

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stoker import directives
from stoker.errors import StokerError
from stoker.stacks import render
from stoker_protos.job_pb2 import HANG_FLAG, CheckpointSignal, JobRequest
from stoker_protos.tasks_pb2 import ProcessStack, StackDump


def request_of(options):
    return directives.job_request(f"#!/bin/sh\n#STOKER {options}\n".encode(), JobRequest(), 0, UTC)


def process(rank, function):
    thread = ProcessStack.Thread(name="MainThread", frames=[ProcessStack.Frame(function=function, file="t.py", line=7)])
    return ProcessStack(rank=rank, pid=100 + rank, program="python", threads=[thread])


def test_the_options_fill_the_request():
    request = request_of("--checkpoint-signal=USR1@120 --retries=3 --on-hang=flag")
    assert (request.checkpoint, request.retries) == (CheckpointSignal(signal=SIGUSR1, seconds=120), 3)
    assert (request.HasField("on_hang"), request.on_hang) == (True, HANG_FLAG)
    assert request_of("--checkpoint-signal=sigterm").checkpoint == CheckpointSignal(signal=SIGTERM, seconds=60)


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ("--checkpoint-signal=KILL@5", "a program can handle"),
        ("--checkpoint-signal=B:USR1@5", "as in USR1@120"),
        ("--checkpoint-signal=USR1@0", "as in USR1@120"),
        ("--checkpoint-signal=USR1@2m", "as in USR1@120"),
        ("--checkpoint-signal=NOPE", "as in USR1"),
        ("--retries=1001", "at most 1000"),
        ("--retries=1 --no-requeue", "mutually exclusive"),
        ("--on-hang=explode", "requeue"),
    ],
)
def test_a_bad_value_is_refused_with_what_would_work(options, advice):
    with pytest.raises(StokerError, match=advice):
        request_of(options)


@given(st.text("USR1TEM@:09-٣", max_size=12))
def test_any_checkpoint_signal_is_sound_or_refused(text):
    try:
        checkpoint = request_of(f"--checkpoint-signal={text}").checkpoint
    except StokerError:
        return
    assert checkpoint.signal and checkpoint.seconds


def test_ranks_at_the_same_place_are_shown_together():
    dump = StackDump(processes=[process(0, "all_reduce"), process(1, "load"), process(2, "all_reduce")])
    assert render(dump).splitlines() == [
        "step 0, rank 0 (pid 100), rank 2 (pid 102): python, 1 thread",
        "  thread MainThread",
        "    all_reduce (t.py:7)",
        "step 0, rank 1 (pid 101): python, 1 thread",
        "  thread MainThread",
        "    load (t.py:7)",
    ]


@given(st.text())
def test_a_name_can_neither_add_a_line_nor_steer_a_terminal(name):
    text = render(StackDump(processes=[process(0, f"{name}\n\x1b[2J")]))
    assert (text.count("\n"), "\x1b" in text) == (2, False)
    assert len(render(StackDump(processes=[process(0, name)]), 50)) <= 50
