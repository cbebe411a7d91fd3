"""Clocks that are set while jobs run."""

import sys
import time

import pytest

from tests.faults.deployment import AGENT, CONTROLLER, WAIT
from tests.support.cluster import wait_until

HOUR = 3600


def elapsed(site, job):
    """Of the job and each of its steps."""
    return [int(seconds) for seconds in site.ask(f"sacct -nP -j {job} -o ElapsedRaw").split()]


@pytest.mark.parametrize("jump", [5 * HOUR, -5 * HOUR])
@pytest.mark.parametrize("name", ["head", "n1"])
def test_a_jump_ends_no_job_loses_no_node_and_locks_nobody_out(site, name, jump):
    began = time.monotonic()
    retained = site.submit("-w n1 --retain=30m", "echo kept >$TMPDIR/file")
    job = site.submit("-w n1 --time=30", f"sleep 2; {WAIT}", site.n1)
    site.await_text(f"slurm-{job}.out", "attempt 0")
    site.finish(retained)
    site.n2.sh("systemctl stop stoker-agent")
    wait_until(lambda: site.node("n2") == "idle*", "n2 to be missed")

    site.lab[name].set_clock(jump)
    assert abs(int(site.lab[name].out("date +%s")) - time.time() - jump) < HOUR
    if name == "head":
        wait_until(lambda: f"by {jump:+} s" in site.ask(f"stoker why {job} --json"), "the jump to be noticed")
    assert site.n1.out("srun -w head,n1 hostname | sort", user="ada") == "head\nn1"
    assert site.n1.out(f"stoker shell {retained} -- sh -c 'cat $TMPDIR/file'", user="ada") == "kept"
    assert (site.state(job), site.node("n2")) == ("RUNNING", "idle*")

    site.path("stop").touch()
    assert site.finish(job) == "COMPLETED"
    assert all(1 <= seconds <= time.monotonic() - began + 1 for seconds in elapsed(site, job))
    site.head.sh(f"stoker release {retained}", user="ada")


def test_a_jump_while_the_daemons_are_down_ends_no_job(site):
    job = site.submit("-w n1 --time=30", WAIT)
    site.await_text(f"slurm-{job}.out", "attempt 0")
    for host, unit, daemon in ((site.head, "stoker-controller", CONTROLLER), (site.n1, "stoker-agent", AGENT)):
        host.keep_down(unit)
        host.kill(daemon)
    site.head.set_clock(5 * HOUR)
    site.n1.set_clock(-5 * HOUR)
    site.lab.on_each(lambda host: host.sh("systemctl default"))

    site.await_nodes("mixed", "n1")
    assert site.n1.out(f"srun --jobid={job} --overlap hostname", user="ada") == "n1"
    site.path("stop").touch()
    assert site.finish(job) == "COMPLETED"


@pytest.mark.parametrize("years", [20, -20])
def test_all_is_well_again_once_a_wild_clock_is_right(site, years):
    """Meanwhile no certificate is valid, so no new connection can be made."""
    job = site.submit("-w n1 --time=30", WAIT)
    site.await_text(f"slurm-{job}.out", "attempt 0")

    def times_logged(text):
        return site.lab.logs(sys.maxsize).count(text)

    starts, jumps = times_logged("serving stoker"), times_logged("clock has been set")
    site.head.set_clock(years * 365 * 24 * HOUR)
    wait_until(lambda: times_logged("clock has been set") > jumps, "the jump to be noticed")
    site.head.kill(CONTROLLER)
    wait_until(lambda: times_logged("serving stoker") > starts, "the controller to start")

    site.head.set_clock(0)
    site.await_nodes("idle", "head", "n2")
    site.await_nodes("mixed", "n1")
    assert site.n1.out("srun -w n2 hostname", user="ada") == "n2"
    site.path("stop").touch()
    assert site.finish(job) == "COMPLETED"
