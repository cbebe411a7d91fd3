"""Sweeps, on real clusters."""

import json
import re

import psutil

from stoker.tuning.trials import REPORT
from tests.support.cluster import kill, wait_until

ONE_CPU = 'placeholders = true\nenforce = false\n[[nodes]]\nname = "n1"\ncpus = 1\ngpus = 1\n'
# A shell script, since a sweep starts many.
PRELUDE = """
for flag; do flag=${flag#--}; declare "$flag"; done
log() { echo "{\\"step\\": $1, \\"score\\": $2}" >> "$STOKER_OUTPUT_DIR/metrics.jsonl"; }
"""


def program(cluster, body):
    return cluster.script(PRELUDE + body, "train.sh").name


def start(cluster, *arguments, **options):
    return cluster.out("stoker", "sweep", "--parsable", "--maximize=score", *arguments, **options)


def trials_of(cluster, sweep):
    runs = json.loads(cluster.out("stoker", "runs", "--json", f"--sweep={sweep}"))
    return sorted(runs, key=lambda run: run["trial"])


def test_a_sweep_outlasts_bad_trials_stops_a_poor_one_and_names_the_best(cluster):
    body = """
    [ "$layers $SECRET" = "64,32 hush" ] || exit 9
    case $kind in
        crash) exit 3 ;;
        nan) log 1 NaN ;;
        torn) printf '\\x18\\0\\0' > "$STOKER_OUTPUT_DIR/events.out.tfevents.1.host" ;;
        poor) for step in 1 2 3; do log $step 0.1; done; sleep 100 ;;
        *) for step in 1 2 3 4; do log $step $kind; done ;;
    esac
    """
    kinds = "--flag=kind=crash,nan,torn,0.9,0.8,poor"
    words = [program(cluster, body), kinds, r"--flag=layers=64\,32", "--sampler=grid", "--parallel=4", "--gpus=1"]
    output = cluster.out("stoker", "sweep", "--maximize", "score", *words, env={"SECRET": "hush"})
    sweep = re.search(r"Submitted batch job (\d+)", output)[1]
    trials = trials_of(cluster, sweep)
    assert [trial["state"] for trial in trials] == ["FAILED", *["COMPLETED"] * 4, "CANCELLED"]
    assert trials[-1]["reason"] == "StoppedEarly"
    assert len({trial["snapshot"] for trial in trials}) == 1
    assert f"Best: trial 4, job {trials[3]['id']}, score=0.9, kind=0.9" in output
    assert "<svg" in cluster.read(f"runs/{sweep}/{REPORT}")
    assert "hush" not in cluster.out("scontrol", "write", "batch_script", sweep, "-")


def test_no_trial_is_lost_or_doubled_whatever_restarts(make_cluster):
    cluster = make_cluster(config=ONE_CPU)
    cluster.run("sacctmgr", "-i", "modify", "qos", "normal", "set", "MaxJobsPerUser=1", "MaxSubmitJobsPerUser=3")
    gates = cluster.home / "gates"
    gates.mkdir()
    body = f"echo $x >> {gates}/begun; until [ -e {gates}/$x ]; do sleep 0.05; done; log 1 $x"
    sweep = start(cluster, program(cluster, body), "--flag=x=int(1,4)", "--sampler=grid", "--parallel=3", "--exclusive")

    def kill_sweep():
        mine = (each for each in psutil.process_iter(["cmdline"]) if "stoker.tuning" in (each.info["cmdline"] or ()))
        (own,) = (each for each in mine if each.environ().get("STOKER_DIR") == str(cluster.root))
        kill(own.pid)

    def restart_daemons():
        cluster.kill_controller()
        cluster.kill_agent()
        cluster.up()

    blows = [kill_sweep, restart_daemons, lambda: cluster.run("scontrol", "requeue", sweep), lambda: None]
    for x, blow in enumerate(blows, start=1):
        wait_until(lambda x=x: (gates / "begun").exists() and str(x) in (gates / "begun").read_text(), f"trial {x}")
        blow()
        (gates / str(x)).touch()
    assert cluster.finish(sweep) == "COMPLETED"
    assert "Trial 3 waits for another to end" in cluster.out("stoker", "logs", sweep)
    assert (gates / "begun").read_text().split() == ["1", "2", "3", "4"]
    assert [(trial["trial"], trial["metrics"]) for trial in trials_of(cluster, sweep)] == [
        (x, {"score": x}) for x in range(1, 5)
    ]


def test_cancelling_a_sweep_cancels_its_trials(cluster):
    sweep = start(cluster, program(cluster, "sleep 100"), "--flag=lr=log(1e-4,1)", "--parallel=3", "--gpus=2")
    wait_until(lambda: len(cluster.out("squeue", "-h").splitlines()) == 4, "three trials")
    cluster.run("scancel", sweep)
    wait_until(lambda: not cluster.out("squeue", "-h"), "an empty queue")
    assert [trial["state"] for trial in trials_of(cluster, sweep)] == ["CANCELLED"] * 3


def test_a_metric_that_nobody_reports_ends_the_sweep_soon(cluster):
    words = [program(cluster, "log 1 0.5"), "--flag=x=uniform(0,1)", "--trials=99", "--parallel=5", "--minimize=scor"]
    result = cluster.run("stoker", "sweep", *words, check=False)
    assert result.returncode == 1
    assert "no trial has reported scor; they reported score; did you mean score?" in result.stdout + result.stderr


def test_a_trial_that_could_never_run_is_refused_at_once(cluster):
    words = [program(cluster, ""), "--flag=x=1,2", "--maximize=score", "--gpus-per-node=3"]
    assert "configuration is not available" in cluster.run("stoker", "sweep", *words, check=False).stderr
    assert not cluster.out("squeue", "-h")
