"""The replay of a workload: a site's own history, and a small seeded one."""

import json
import subprocess
import sys

import pytest

from benchmarks.replay import history
from benchmarks.replay.workload import Work
from stoker.errors import StokerError

HISTORY = """JobID|User|Account|Partition|Submit|Start|End|Timelimit|AllocTRES
7|ada|Vision|gpu|2026-03-01T10:00:00|2026-03-01T11:00:00|2026-03-01T13:00:00|1-00:00:00|cpu=16,gres/gpu=4,mem=62.50G,node=2
7.batch||vision||2026-03-01T11:00:00|2026-03-01T11:00:00|2026-03-01T13:00:00||cpu=8,node=1
8_1|bob|speech|gpu|2026-03-01T10:01:00|2026-03-01T10:01:00|2026-03-01T10:31:00|UNLIMITED|cpu=1,gres/gpu:a100=1,node=1
9|bob|speech|gpu|2026-03-01T10:02:00|None|2026-03-01T10:03:00|01:00:00|
10|bob|speech|gpu|2026-03-01T10:04:00|2026-03-01T10:04:00|2026-03-01T10:05:00|01:00:00|cpu=1,gres/gpu=9,node=1
"""


def replay(*options):
    command = [sys.executable, "-m", "benchmarks.replay", *map(str, options)]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout).values()


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "|\r\n")])
def test_history_reads_the_same_however_it_was_saved(tmp_path, encoding, newline):
    (path := tmp_path / "history").write_bytes(HISTORY.replace("\n", newline).encode(encoding))
    jobs, left_out = history.read(path)
    assert jobs[:2] == [
        Work(0, 7200, 1440, "ada", "vision", 2, 16, 4, 64_000, "gpu"),
        Work(60, 1800, 0, "bob", "speech", 1, 1, 1, 0, "gpu"),
    ]
    assert left_out.total() == 2


def test_a_history_without_a_needed_column_says_how_to_write_one(tmp_path):
    (path := tmp_path / "history").write_text("JobID|JobName|State\n1|a|COMPLETED\n")
    with pytest.raises(StokerError, match="no column user; write it with `sacct"):
        history.read(path)


def test_a_history_is_replayed_on_the_configured_nodes(tmp_path):
    (tmp_path / "history").write_text(HISTORY)
    (tmp_path / "stoker.toml").write_text('[[nodes]]\nname = "n[1-2]"\ncpus = 16\nmemory = "64G"\ngpus = 2\n')
    for figures in replay("--sacct", tmp_path / "history", "--config", tmp_path / "stoker.toml", "--shares=vision=2"):
        assert (figures["jobs"], figures["never_started"], sum(figures["refused"].values())) == (2, 0, 1)
        assert figures["median_wait_hours"]["one_gpu"] == 2


def test_every_job_of_a_seeded_workload_runs():
    assert [(figures["jobs"], figures["never_started"]) for figures in replay("--jobs=300", "--gpus=32")] == [
        (300, 0)
    ] * 2


def test_history_may_be_copied_from_a_terminal(tmp_path):
    (path := tmp_path / "history").write_text(f"$ {history.COMMAND}\n{HISTORY}$ ")
    assert len(history.read(path)[0]) == 3


@pytest.mark.parametrize("option", ["--gpus=0", "--plot=picture.txt", "--shares=vision=2"])
def test_an_option_that_cannot_work_is_refused_before_the_replay(option):
    with pytest.raises(subprocess.CalledProcessError) as refused:
        replay("--jobs=1", option)
    assert option.partition("=")[0] in refused.value.stderr.decode().splitlines()[-1]
