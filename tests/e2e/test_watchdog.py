"""Jobs that really hang, beside jobs that only look as if they did, and py-spy on their real processes."""

import json
import re
import sys

from tests.support.cluster import wait_until
from tests.support.nvml import StandInDriver, StandInGpu

CONFIG = """placeholders = true
[health]
idle_after = "3s"
waiting_after = "1s"
[jobs]
retain_failed = "0s"
[[nodes]]
name = "n[1-2]"
cpus = 16
gpus = 4
[[partitions]]
name = "main"
default = true
[[partitions]]
name = "strict"
on_hang = "cancel"
"""
# Its ranks wait, each in a function of its own, but for the third, which fails.
STUCK = """
import os, signal, sys
def rank_0(): print("ready", flush=True); signal.pause()
def rank_1(): print("ready", flush=True); signal.pause()
def rank_2(): sys.exit(3)
globals()["rank_" + os.environ["SLURM_PROCID"]]()
"""


def timeline(cluster, job):
    """The texts of the job's events, by kind."""
    events = {}
    for event in json.loads(cluster.out("stoker", "why", job, "--json"))["timeline"]:
        events.setdefault(event["kind"], []).append(event["text"])
    return events


def test_hung_jobs_are_flagged_with_their_stacks_and_ended_only_where_asked(make_cluster, tmp_path):
    driver = StandInDriver(tmp_path, [StandInGpu() for _ in range(8)])
    cluster = make_cluster(config=CONFIG, env=driver.env)
    (cluster.work / "stuck.py").write_text(STUCK)
    stuck = f"{sys.executable} -S stuck.py"
    # Such a script is not silent until the test is ready for that, however slow the machine.
    talk_until = "until {}; do echo; sleep 0.1; done"
    ranks_ready = talk_until.format('[ "$(grep -sc ready ranks)" = 2 ]')

    busy = cluster.submit(
        "--gpus=1", "-w", "n1", "--on-hang=cancel", "--wrap", talk_until.format("[ -e go ]") + "; sleep 600"
    )
    for gpu in json.loads(cluster.out("stoker", "gpus", "--json")):
        if gpu["owners"]:
            next(each for each in driver.gpus if each.uuid == gpu["uuid"]).utilization = 100
    driver.save()
    (cluster.work / "go").touch()
    innocent = [
        busy,
        cluster.submit("--on-hang=cancel", "--wrap", "sleep 600"),
        cluster.submit("--gpus=1", "-w", "n1", "-pstrict", "--wrap", "while sleep 0.1; do echo; done > elsewhere"),
        re.search(r"\d+", cluster.run("salloc", "--no-shell", "--gpus=1", "-w", "n2", "-pstrict").stderr)[0],
    ]
    flagged = cluster.submit("-N2", "--gpus-per-node=1", "--wrap", f"srun {stuck} > ranks & {ranks_ready}; wait")
    cancelled = cluster.submit("--gpus=1", "-pstrict", "--wrap", "sleep 600")
    requeued = cluster.submit("--gpus=1", "--on-hang=requeue", "--wrap", '[ "$SLURM_RESTART_COUNT" ] || sleep 600')
    one_failed = cluster.submit("-N2", "-n3", "--on-hang=cancel", "--wrap", f"srun {stuck}")

    assert [cluster.finish(job) for job in (cancelled, requeued, one_failed)] == ["FAILED", "COMPLETED", "FAILED"]
    assert "DUE TO A HANG" in cluster.log(cancelled)
    assert cluster.out("sacct", "-nPXD", "-j", requeued, "-o", "State").split() == ["REQUEUED", "COMPLETED"]
    told = timeline(cluster, one_failed)
    assert told["hung"] == ["Rank 2 of step 0 exited with status 3, and the others have waited for 00:00:01."]
    assert len(told["stacks"]) == 2

    stacks = "\n".join(wait_until(lambda: (found := timeline(cluster, flagged).get("stacks", []))[1:] and found))
    for rank in (0, 1):
        assert re.search(rf"step 0, rank {rank} \(pid \d+\): .*\n  thread.*\n    rank_{rank} \(stuck.py:\d\)", stacks)
    assert f"{flagged}(hung)" in cluster.out("stoker", "gpus")
    assert [cluster.state(job) for job in (flagged, *innocent)] == ["RUNNING"] * 5


def test_stacks_on_demand_are_inert_and_for_the_owner_and_admins_alone(cluster, other_user, third_user):
    program = "import signal\ndef waiting(): print(flush=True); signal.pause()\nwaiting()"
    (cluster.work / "st\x1b[2Juck.py").write_text(program)
    job = cluster.submit("--wrap", f"{sys.executable} -S st*uck.py; true", user=other_user)
    neighbour = cluster.submit("--wrap", f"{sys.executable} -S st*uck.py", user=third_user)
    wait_until(lambda: cluster.log(job) and cluster.log(neighbour))

    shown = cluster.out("stoker", "stacks", user=other_user)
    assert "    waiting (st?[2Juck.py:2)\n    <module> (st?[2Juck.py:3)" in shown
    [dump] = json.loads(cluster.out("stoker", "stacks", job, "--json")).values()
    assert [bool(process["threads"]) for process in dump["processes"]].count(True) == 1
    refused = cluster.run("stoker", "stacks", job, user=third_user, check=False)
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "denied" in refused.stderr
