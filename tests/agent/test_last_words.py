"""What a node makes of a failed task's output."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stoker.evidence import MOST_LINE_CHARACTERS, MOST_LINES
from stoker_agent.core import evidence
from stoker_agent.keeper.protocol import Ending, Outcome, Status

TRACEBACK = 'Traceback (most recent call last):\n  File "train.py", line 9, in <module>\n    step()\n'
TORCH = TRACEBACK + "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB.\n"
TENSORFLOW = (
    TRACEBACK
    + "tensorflow.python.framework.errors_impl.ResourceExhaustedError: Graph execution error:\n"
    + '  File "train.py", line 3, in fit\n' * 40
    + "OOM when allocating tensor with shape[64,4096] and type float on /device:GPU:0 by allocator GPU_0_bfc\n"
)
JAX = (
    TRACEBACK
    + "jax.errors.JaxRuntimeError: RESOURCE_EXHAUSTED: Out of memory while trying to allocate 4770354232 bytes.\n"
    + "\tBuffer 1:\n\t\tSize: 6.00MiB\n" * 60
)
LOST_PEER = TRACEBACK + "RuntimeError: [pair.cc:553] Connection closed by peer [127.0.0.1]:4518\n"


def of(*endings, **outcome):
    return evidence.of_step(Outcome([], 0, endings=list(endings), **outcome), "n1")


def failed(output, rank=0, at=1, code=1, signal=0, stopped=False, **fields):
    return Ending(rank, code, signal, at, stopped, output, **fields)


def marked(rank, text):
    return "".join(f"[rank{rank}]: {line}\n" for line in text.splitlines())


def torchrun(output, *exits):
    """`exits` are ranks with their statuses; the last is the one that it blames."""
    entries = [f"[0]:\n  rank      : {r} (local_rank: {r})\n  exitcode  : {status} (pid: 9)\n" for r, status in exits]
    return (
        f"{output}W1225 9 torch/distributed/elastic/multiprocessing/api.py:1] Sending process 9 closing signal\n"
        "E1225 9 torch/distributed/elastic/multiprocessing/api.py:2] failed (exitcode: 1) local_rank: 1 (pid: 9)\n"
        f"{TRACEBACK}torch.distributed.elastic.multiprocessing.errors.ChildFailedError:\n"
        f"Failures:\n{''.join(entries[:-1])}Root Cause (first observed failure):\n{entries[-1]}"
    )


def test_a_step_that_succeeds_has_no_evidence():
    assert of() is None


@pytest.mark.parametrize(
    "output", [TORCH, TENSORFLOW, JAX, TORCH + "During handling of the above exception\n" + LOST_PEER]
)
def test_each_frameworks_way_to_run_out_of_gpu_memory_is_known_and_quoted(output):
    culprit = of(failed("epoch 1\n" * 100 + output)).culprit
    assert culprit.out_of_gpu_memory
    assert not culprit.lost_peer
    assert any("out of memory" in line.lower() or "OOM when" in line for line in culprit.lines)


@pytest.mark.parametrize(
    "output",
    [
        TORCH + "trying a smaller batch\n" + TRACEBACK + "KeyError: 'loss'\n",
        TORCH + "epoch 1\n" * 50,
        TRACEBACK + '    if "CUDA out of memory" in error:\nTypeError: not iterable\n',
        "Allocator (GPU_0_bfc) ran out of memory trying to allocate 3.37GiB with freed_by_count=0.\n",
        TRACEBACK + "ResourceExhaustedError: OOM when allocating tensor on /device:CPU:0 by allocator cpu\n",
    ],
)
def test_a_shortage_that_it_did_not_die_of_is_not_held_against_it(output):
    assert not of(failed(output)).culprit.out_of_gpu_memory


def test_a_rank_that_lost_its_peer_is_not_blamed_even_if_it_exits_first():
    found = of(failed(LOST_PEER, rank=0, at=1), failed("ValueError: bad batch", rank=1, at=2))
    assert (found.culprit.task.rank, found.culprit.lines) == (1, ["ValueError: bad batch"])
    assert [exit.rank for exit in found.exits] == [0, 1]


@pytest.mark.parametrize(("error", "blamed"), [("ValueError: bad batch", 1), ("KeyboardInterrupt", 0), ("epoch 2", 0)])
def test_a_rank_that_was_stopped_is_blamed_only_for_an_error_of_its_own(error, blamed):
    found = of(failed(LOST_PEER), failed(TRACEBACK + error, rank=1, at=2, code=0, signal=15, stopped=True))
    assert found.culprit.task.rank == blamed


def test_the_kernels_victim_is_blamed_for_want_of_memory():
    endings = failed("x", rank=0, at=1), failed("", rank=1, at=2, code=0, signal=9)
    found = of(*endings, out_of_memory=True, memory_limit_bytes=8, cgroup_peak_bytes=7)
    assert (found.culprit.task.rank, found.memory_limit_bytes, found.peak_memory_bytes) == (1, 8, 7)


@pytest.mark.parametrize("exits", [[(0, -15), (1, 1)], [(1, 1), (0, 1)], [(1, 1), (0, -15)], [(1, -15), (0, 1)]])
def test_under_torchrun_the_worker_that_failed_speaks_and_not_torchrun(exits):
    culprit = of(failed(torchrun(marked(1, TORCH) + marked(0, LOST_PEER), *exits))).culprit
    assert [worker.rank for worker in culprit.workers] == [1, 0]
    assert (culprit.lines, culprit.lines_are_shared, culprit.out_of_gpu_memory) == (TORCH.splitlines(), False, True)


def test_a_worker_that_dies_without_a_word_is_not_given_the_words_of_its_peers():
    culprit = of(failed(torchrun("epoch 1\n" + marked(0, LOST_PEER), (0, 1), (1, -11)))).culprit
    assert (culprit.workers[0].exit.signal, culprit.lines, culprit.lines_are_shared) == (11, ["epoch 1"], True)


def test_in_a_file_that_ranks_share_each_is_known_by_its_marks():
    log = marked(1, TORCH) + marked(0, LOST_PEER)
    culprit = of(failed(log, rank=0, shares_log=True), failed(log, rank=1, at=2, shares_log=True)).culprit
    assert (culprit.task.rank, culprit.lines, culprit.lines_are_shared) == (1, TORCH.splitlines(), False)


def test_colours_and_progress_bars_are_left_as_a_terminal_would_leave_them():
    output = "10%\r50%\r\x1b[32m90%\x1b[0m\r\n\x1b]0;title\x07a\tb\x08\udcff\u2028.\n"
    assert of(failed(output)).culprit.lines == ["90%", "a   b?\ufffd?."]


PIECES = st.sampled_from(
    [TORCH, JAX, LOST_PEER, "Failures:\n", "[rank1]: ", "\x1b[", "\r", "x" * 5000, torchrun("", (1, 1))]
)


@given(st.lists(PIECES | st.text(), max_size=8).map("".join), st.booleans())
def test_any_output_gives_a_few_printable_lines(output, shares_log):
    lines = of(failed(output, shares_log=shares_log)).culprit.lines
    assert len(lines) <= MOST_LINES
    assert all(line.isprintable() and len(line) <= MOST_LINE_CHARACTERS for line in lines)


@pytest.mark.parametrize(("behind", "told"), [(0.01, 5), (-3, 2)])
def test_a_node_whose_clock_is_off_tells_the_controllers_time(behind, told):
    status = Status("1.0.0", 0, False, Outcome([], 5, endings=[failed("", at=5)]))
    evidence.correct_times(status, behind)
    assert (status.outcome.ended_at, status.outcome.endings[0].at) == (told, told)
