"""A file system that does not answer, and a reader that does not read."""

import shlex
import sys

import pytest

from tests.faults.deployment import AGENT, COMMAND_SERVER, KEEPER, WAIT
from tests.support import hanging
from tests.support.cluster import wait_until

MIB = 1 << 20


@pytest.fixture
def backing(site, fuse):
    """The folder behind n1's /run/remote, which hangs while it has a file named `hang`."""
    folder = site.lab.home / "backing"
    folder.mkdir(exist_ok=True)
    command = shlex.join([sys.executable, "-P", hanging.__file__, "/run/remote", "/home/backing"])
    assert site.n1.start(f"mkdir -p /run/remote; exec {command}").stdout.readline() == "ready\n"
    yield folder
    (folder / "hang").unlink(missing_ok=True)
    site.n1.sh("umount --lazy /run/remote")


def test_output_that_hangs_holds_up_only_its_own_jobs(site, backing):
    writing = site.submit("-w n1 -o /run/remote/writing", f"{WAIT}; echo done")
    wait_until(lambda: (backing / "writing").exists() and (backing / "writing").read_text(), "its first line")
    (backing / "hang").touch()
    site.path("stop").touch()
    opening = site.submit("-w n1 -o /run/remote/opening", "echo done")
    for name in ("writing", "opening"):
        wait_until((backing / f"{name}.waits").exists, f"the job that is {name} to hang")
    site.head.start(f"stoker logs {writing}", user="ada")

    site.n1.kill(AGENT)
    assert site.head.out("srun -w n1 hostname", user="bob") == "n1"
    cancelled = site.submit("-w n1", "echo up; sleep 600")
    site.await_text(f"slurm-{cancelled}.out", "up")
    site.ask(f"sstat -j {writing}.batch && scancel {cancelled}")
    assert site.finish(cancelled) == "CANCELLED"

    (backing / "hang").unlink()
    assert [site.finish(job) for job in (writing, opening)] == ["COMPLETED"] * 2
    assert [(backing / name).read_text() for name in ("writing", "opening")] == ["attempt 0\ndone\n", "done\n"]


def test_a_node_is_drained_for_as_long_as_a_process_will_not_die(site, backing):
    site.configure(unkillable_timeout="2s")
    # A creation that hangs would hold the folder's lock, and keep the other job from getting as far.
    for name in ("script", "leftover"):
        (backing / name).touch()
    (backing / "hang").touch()
    cancelled = site.submit("-w n1", "echo >>/run/remote/script")
    finished = site.submit("-w n1", f"echo >>/run/remote/leftover & {WAIT}")
    for name in ("script", "leftover"):
        wait_until((backing / f"{name}.waits").exists, f"the {name} to hang")
    dependent = site.submit(f"-w n2 --dependency=afterok:{finished}", "true")
    site.ask(f"scancel {cancelled}")
    site.path("stop").touch()

    assert [site.finish(job) for job in (cancelled, finished, dependent)] == ["CANCELLED", "COMPLETED", "COMPLETED"]
    assert site.node("n1").startswith(f"drained Kill task failed: a process of job {cancelled} will not die; Kill")
    waiting = site.submit("-w n1", "true")
    site.n1.sh("systemctl restart stoker-agent")
    site.head.sh("systemctl restart stoker-controller")
    site.await_nodes("drained", "n1")
    assert site.state(waiting) == "PENDING"

    (backing / "hang").unlink()
    assert site.finish(waiting) == "COMPLETED"
    assert site.node("n1") == "idle"


def test_a_stalled_reader_makes_its_task_wait_and_costs_little(site):
    total = 200 * MIB
    writer = f"for n in $(seq {total // MIB}); do printf %-{MIB}s $n; echo $n >>written; done"
    site.n1.sh("srun -w n2 true", user="ada")
    carriers = [*site.n1.processes(COMMAND_SERVER), *site.n2.processes(AGENT), *site.n2.processes(KEEPER)]

    def memory():
        return sum(process.memory_info().rss for process in carriers)

    before = memory()
    srun = site.n1.start(f"srun -w n2 bash -c {shlex.quote(writer)}", user="ada", text=False)
    wait_until(lambda: len(site.read("written").split()) >= 7, "the spool to fill")
    assert site.n1.out("srun -w n2 hostname", user="ada") == "n2"
    assert len(site.read("written").split()) < 20
    assert memory() - before < 100 * MIB
    assert int(site.n2.out("du -sm /var/lib/stoker/nodes").split()[0]) < 4

    site.n2.kill(AGENT)
    for number in range(1, total // MIB + 1):
        assert srun.stdout.read(MIB) == (b"%d" % number).ljust(MIB)
    assert (srun.communicate(), srun.returncode) == ((b"", b""), 0)
