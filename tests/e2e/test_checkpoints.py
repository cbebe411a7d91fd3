"""--checkpoint-signal and --retries, with real signals to real process trees."""

import sys

from tests.support.cluster import wait_until
from tests.support.containers import image_option

CONFIG = """placeholders = true
[jobs]
retry_delay = "1s"
[[nodes]]
name = "n[1-2]"
cpus = 8
"""
# It has a forked helper, as a data loader is, which inherits the handler. It leaves once it has saved and may go.
TRAIN = """
import os, signal, time
saved = f"{os.environ['STOKER_CHECKPOINT_DIR']}/{os.environ['SLURM_PROCID']}"
if os.path.exists(saved):
    os.write(1, f"resumed from {open(saved).read()}\\n".encode())
    raise SystemExit
signal.signal(signal.SIGUSR1, lambda *_: print("one signal", end="", file=open(saved, "a"), flush=True))
if not (helper := os.fork()):
    while True: signal.pause()
os.write(1, b"training\\n")
while not (os.path.exists(saved) and os.path.exists("go")): time.sleep(0.05)
os.kill(helper, signal.SIGKILL)
"""


def states(cluster, job):
    return cluster.out("sacct", "-nPXD", "-j", job, "-o", "State").split()


def test_tasks_save_before_a_time_limit_or_a_drain_and_resume(make_cluster):
    cluster = make_cluster(config=CONFIG)
    (cluster.work / "train.py").write_text(TRAIN)
    train = f"{sys.executable} -S train.py"

    def submit(body, *options):
        script = cluster.script(f"{body}\necho the script went on", name=f"{len(list(cluster.work.iterdir()))}.sh")
        return cluster.submit("--checkpoint-signal=USR1@600", *options, script)

    # Its signal comes ten seconds after its start, and so it has a shell's handler, which is set at once.
    saving = "trap 'touch \"$STOKER_CHECKPOINT_DIR/saved\"' USR1"
    timed = submit(f'{saving}; until [ -e "$STOKER_CHECKPOINT_DIR/saved" ]; do sleep 0.1; done', "-wn2", "--time=10")
    retried = cluster.submit(
        *(
            "-wn2",
            "--retries=2",
            "--wrap",
            'echo >> "$STOKER_CHECKPOINT_DIR/n"; wc -l < "$STOKER_CHECKPOINT_DIR/n"; false',
        )
    )
    drained = {
        submit(f"srun bash -c '{train}; true'", "-N2", "-n2"): 2,
        submit(f"trap true EXIT; {train} | cat", "-wn1"): 1,
    }
    deaf = cluster.submit("-wn1", "--checkpoint-signal=USR1@1", "--wrap", '[ "$SLURM_RESTART_COUNT" ] || sleep 600')
    wait_until(lambda: all(cluster.log(job).count("training") == tasks for job, tasks in drained.items()))

    cluster.run("scontrol", "update", "NodeName=n1", "State=DRAIN", "Reason=repairs", "Force=yes")
    # The grace goes on, and the signal that is ordered again does not reach the tasks again.
    wait_until(lambda: len(list(cluster.work.glob("checkpoints/*/[01]"))) == 3, "every task's checkpoint")
    cluster.kill_controller()
    cluster.kill_agent("n1")
    cluster.up()
    cluster.run("scontrol", "update", "NodeName=n1", "State=RESUME")
    assert (cluster.finish(deaf), states(cluster, deaf)) == ("COMPLETED", ["REQUEUED", "COMPLETED"])
    assert {cluster.state(job) for job in drained} == {"RUNNING"}
    (cluster.work / "go").touch()

    for job, tasks in drained.items():
        assert (cluster.finish(job), states(cluster, job)) == ("COMPLETED", ["REQUEUED", "COMPLETED"])
        went_on = "the script went on\n"
        assert cluster.log(job) == "training\n" * tasks + went_on + "resumed from one signal\n" * tasks + went_on
    assert (cluster.finish(timed), states(cluster, timed)) == ("COMPLETED", ["TIMEOUT", "COMPLETED"])
    wait_until(lambda: states(cluster, retried) == ["FAILED"] * 3)
    assert (cluster.finish(retried), cluster.log(retried).split()) == ("FAILED", ["1", "2", "3"])


def test_a_container_keeps_its_checkpoints_on_the_host(cluster, images):
    resume = 'cd "$STOKER_CHECKPOINT_DIR" && echo saved > state'
    job = cluster.submit(image_option(images.oci_archive), "--checkpoint-signal=TERM", "--wrap", resume)
    assert cluster.finish(job) == "COMPLETED"
    assert [path.read_text() for path in cluster.work.glob(f"checkpoints/{job}-*/state")] == ["saved\n"]
