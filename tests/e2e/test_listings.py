"""squeue, sinfo, sacct and sstat, in what the conformance cases leave out."""

import json
import secrets
from datetime import datetime, timedelta

import pytest

from tests.support.cluster import wait_until


def held(cluster, *options, **keywords):
    return cluster.submit("-H", *options, "--wrap", "true", **keywords)


def words(cluster, *arguments, **options):
    return cluster.out(*arguments, **options).split()


def test_squeue_filters_by_what_the_job_asked_for(cluster):
    held(cluster, "-J", "plain")
    held(cluster, "-J", "billed", "-A", "lab", "--qos", "high")
    names = ("squeue", "-h", "-o", "%j", "-S", "j")
    assert words(cluster, *names, "-A", "lab") == ["billed"]
    assert words(cluster, *names, env={"SQUEUE_QOS": "normal"}) == ["plain"]
    assert words(cluster, *names, "--notme") == []
    assert words(cluster, *names, "-M", "all") == ["billed", "plain"]


@pytest.mark.parametrize("option", ["-j", "-u", "-n", "-p"])
def test_an_empty_filter_matches_no_job(cluster, option):
    held(cluster)
    assert cluster.out("squeue", "-h", option, "") == ""


def test_squeue_spells_out_tasks_and_partitions(cluster):
    job = held(cluster, "-a", "1-3", "-p", "main,debug")
    assert words(cluster, "squeue", "-hr", "-S", "-K", "-o", "%K") == ["3", "2", "1"]
    assert words(cluster, "squeue", "-hP", "-o", "%P") == ["debug", "main"]
    assert words(cluster, "sacct", "-nP", "--array", "-j", job, "-o", "JobID") == [f"{job}_{n}" for n in (1, 2, 3)]


def test_times_follow_the_callers_zone(cluster):
    held_until = cluster.submit("--begin", "2040-01-02T03:04", "--wrap", "true")
    line = cluster.out("squeue", "-h", "--start", "-j", held_until, env={"TZ": "JST-9"})
    assert "2040-01-02T12:04:00" in line


def test_iterating_prints_the_queue_again(cluster):
    squeue = cluster.start("squeue", "-i", "1", "-h", "-o", "%j")
    held(cluster, "-J", "newcomer")
    assert "newcomer\n" in iter(squeue.stdout.readline, "")


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        ("squeue 7", "job ids go after -j"),
        ("squeue -w node9", "Invalid node name"),
        ("squeue -u no-such-user", "Invalid user"),
        ("squeue -M elsewhere", "this one is called reference"),
        ("squeue --yaml", "--json"),
        ("sinfo -t sleepy", "Bad state string"),
        ("sacct -S 2999-01-01", "after end time"),
        ("sacct -o MaxRSSS", "did you mean MaxRSS?"),
        ("sacct -B", "-j"),
        ("sacct -n -o Account%256 | tail -1", "invalid option"),
        ("sstat", "name them with -j"),
    ],
)
def test_bad_input_gets_one_line(cluster, arguments, phrase):
    result = cluster.run(*arguments.split(), check=False)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert phrase in result.stderr


def test_json_has_slurms_names(cluster):
    job = cluster.submit("-w", "node2", "--gres", "gpu:1", "-t", "5", "--wrap", "srun sleep 300")
    wait_until(lambda: cluster.out("squeue", "-h", f"--steps={job}.0"))

    [queued] = json.loads(cluster.out("squeue", "--json"))["jobs"]
    assert (queued["job_id"], queued["job_state"], queued["nodes"]) == (int(job), ["RUNNING"], "node2")
    assert queued["time_limit"] == {"set": True, "infinite": False, "number": 5}
    assert queued["gres_detail"] == ["gpu:a100:1(IDX:0)"]
    assert json.loads(cluster.out("scontrol", "--json", "show", "job", job))["jobs"] == [queued]

    [accounted] = json.loads(cluster.out("sacct", "--json", "-j", job))["jobs"]
    assert [step["step"]["id"] for step in accounted["steps"]] == [f"{job}.batch", f"{job}.0"]
    assert {"type": "gres", "name": "gpu", "id": 1001, "count": 1} in accounted["tres"]["allocated"]

    [group] = json.loads(cluster.out("sinfo", "--json", "-t", "mix"))["sinfo"]
    assert (group["nodes"]["nodes"], group["gres"]["used"]) == (["node2"], "gpu:a100:1(IDX:0)")
    for entity, count in {"nodes": 2, "partitions": 2, "steps": 2, "reservations": 0}.items():
        assert len(json.loads(cluster.out("scontrol", "show", entity, "--json"))[entity]) == count


def test_sacct_filters_by_size_limit_and_state(cluster):
    name = secrets.token_hex(4)
    small = cluster.submit("-J", name, "-t", "5", "--wrap", "true")
    large = cluster.submit("-J", name, "-N2", "-t", "50", "--wckey", "big", "--wrap", "false")
    waiting = held(cluster, "-J", name)
    cluster.finish(small)
    cluster.finish(large)

    def found(*options):
        return words(cluster, "sacct", "-nPX", "-o", "JobID", "-S", "now-1hour", "--name", name, *options)

    assert found() == [small, large]
    assert found("-j", waiting) == [waiting]
    assert found("-i", "2") == found("-I", "2-8") == found("-W", "big") == found("-k", "10", "-K", "60") == [large]
    assert found("-k", "5") == found("-E", "now", "-s", "CD") == [small]
    assert found("-E", "now", "-s", "R") == [small, large]


def test_sacct_cuts_times_to_the_window_and_prints_scripts(cluster):
    job = cluster.submit("--wrap", "sleep 300")
    sacct = ("sacct", "-nPX", "-j", job)
    wait_until(lambda: int(cluster.out(*sacct, "-o", "ElapsedRaw")) >= 2, "the job to outlast the window")
    start = datetime.fromisoformat(cluster.out(*sacct, "-o", "Start"))
    moment = (start + timedelta(seconds=1)).isoformat()
    assert cluster.out(*sacct, "-T", "-S", moment, "-E", moment, "-o", "Start,End") == f"{moment}|{moment}"
    assert "sleep 300" in cluster.out("sacct", "-B", "-j", job)


def test_an_ordinary_user_accounts_only_for_their_own_jobs_by_default(cluster, other_user):
    name = secrets.token_hex(4)
    job = cluster.submit("-J", name, "--wrap", "true")
    cluster.finish(job)
    sacct = ("sacct", "-nPX", "-S", "now-1hour", "--name", name, "-o", "JobID,SubmitLine")
    assert cluster.out(*sacct, user=other_user) == ""
    assert cluster.out(*sacct, "-a", user=other_user) == f"{job}|"
    assert "denied" in cluster.run("sacct", "-B", "-j", job, user=other_user, check=False).stderr


def test_sstat_measures_running_steps(cluster):
    hog = "import time; held = b'x' * (40 << 20); open('up', 'w').close(); time.sleep(300)"
    job = cluster.submit("--wrap", f'srun python -c "{hog}"')
    wait_until((cluster.work / "up").exists)
    peak = ("sstat", "-nP", "--noconvert", "-j", job, "-o", "MaxRSS")
    wait_until(lambda: int(cluster.out(*peak) or 0) >= 40 << 20, "the step's memory to show")
    assert words(cluster, "sstat", "-anP", job, "-o", "JobID,NTasks") == [f"{job}.batch|1", f"{job}.0|1"]
    assert "no steps running" in cluster.run("sstat", "-j", f"{job}.5").stderr


def test_sinfo_joins_unlike_nodes_unless_told_to_be_exact(make_cluster, tmp_path):
    (conf := tmp_path / "slurm.conf").write_text(
        "TaskPlugin=task/none\n"
        "NodeName=small CPUs=2 RealMemory=1000\n"
        "NodeName=a-very-large-node CPUs=8 RealMemory=4000\n"
        "PartitionName=everything Nodes=ALL Default=YES\n"
    )
    cluster = make_cluster(slurm_conf=conf)
    assert cluster.out("sinfo", "-h", "-o", "%D %c %m") == "2 2+ 1000+"
    assert cluster.out("sinfo", "-h", "-e", "-S", "-m", "-o", "%N %m").splitlines() == [
        "a-very-large-node 4000",
        "small 1000",
    ]
    assert cluster.run("sinfo", "-N").stdout.splitlines() == [
        "NODELIST           NODES   PARTITION STATE ",
        "a-very-large-node      1 everything* idle  ",
        "small                  1 everything* idle  ",
    ]
