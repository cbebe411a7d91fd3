"""scancel and scontrol, in what the conformance cases leave out."""

import pytest

from tests.support.cluster import wait_until


def held(cluster, *options, **keywords):
    return cluster.submit("-H", *options, "--wrap", "true", **keywords)


def queue(cluster, letters="%i"):
    return cluster.out("squeue", "-h", "-t", "PD,R", "-S", "i", "-o", letters).split()


def shown(cluster, *arguments):
    return dict(word.split("=", 1) for word in cluster.out("scontrol", "show", *arguments).split() if "=" in word)


@pytest.mark.parametrize(
    "arguments", [["-n", ""], ["-u", ""], ["-p", ""], ["--me", ""], ["--me", "-w", ""], ["--me", "-t", ""]]
)
def test_an_unset_variable_cancels_nothing(cluster, arguments):
    job = held(cluster)
    cluster.run("scancel", *arguments, check=False)
    assert queue(cluster) == [job]


def test_a_filter_spares_the_running_tasks_of_an_array(cluster):
    job = cluster.submit("-a", "1-5%1", "--wrap", "sleep 300")
    wait_until(lambda: cluster.out("squeue", "-h", "-t", "R"))
    cluster.run("scancel", "-t", "PENDING", job)
    assert queue(cluster) == [f"{job}_1"]


def test_a_filter_and_ids_must_both_match(cluster):
    first, second = held(cluster, "-J", "a"), held(cluster, "-J", "b")
    cluster.run("scancel", "-n", "a", first, second)
    assert queue(cluster) == [second]
    result = cluster.run("scancel", "-n", "b", "9999999", second, check=False)
    assert (result.returncode, queue(cluster)) == (1, [])
    assert "Invalid job id specified" in result.stderr


def test_cancelling_by_a_file_of_nodes(cluster):
    jobs = [cluster.submit("-w", node, "--wrap", "sleep 300") for node in ("node1", "node2")]
    for job in jobs:
        cluster.await_state(job, "RUNNING")
    (cluster.work / "hosts").write_text("node2\n")
    cluster.run("scancel", "-w", "./hosts")
    assert queue(cluster) == jobs[:1]


def test_interactive_cancelling_takes_silence_for_no(cluster):
    jobs = [held(cluster) for _ in range(3)]
    asked = cluster.out("scancel", "-i", "--me", input="n\nwhat\ny\n")
    assert asked.count(f"Cancel job_id={jobs[1]} name=wrap partition=main [y/n]?") == 2
    assert queue(cluster) == [jobs[0], jobs[2]]


def test_a_signal_that_reaches_nobody_is_an_error(cluster):
    job = cluster.submit("--wrap", "true")
    cluster.finish(job)
    assert cluster.run("scancel", "-s", "USR1", job, check=False).returncode == 1
    assert cluster.run("scancel", "-Q", "-s", "USR1", job).stderr == ""


def test_a_user_steers_only_their_own_jobs(cluster, other_user):
    ours = held(cluster, "-J", "same")
    held(cluster, "-J", "same", user=other_user)
    for arguments in (["scancel", ours], ["scontrol", "release", ours], ["scontrol", "write", "batch_script", ours]):
        result = cluster.run(*arguments, user=other_user, check=False)
        assert result.returncode == 1
        assert "Access/permission denied" in result.stderr
    assert cluster.run("scancel", "-n", "same", user=other_user).stderr == ""
    assert queue(cluster) == [ours]


def test_updating_a_waiting_job_takes_what_sbatch_takes(cluster):
    job = held(cluster, "-x", "node2", "-t", "10")
    changes = (
        "NumNodes=2 ExcNodeList= MinMemoryNode=1G Gres=gpu:a100:1 StdOut=%j.log TimeLimit=+5 Requeue=0 MailType=END"
    )
    cluster.run("scontrol", "update", "job", job, *changes.split())
    expected = {
        "NumNodes": "2-2",
        "ExcNodeList": "(null)",
        "MinMemoryNode": "1G",
        "TresPerNode": "gres/gpu:a100:1",
        "StdOut": f"{cluster.work}/{job}.log",
        "TimeLimit": "00:15:00",
        "Requeue": "0",
        "MailType": "END",
    }
    assert expected.items() <= shown(cluster, "job", job).items()


def test_jobs_can_be_named_in_place_of_numbered(cluster):
    for name in ("sweep", "other", "sweep"):
        cluster.submit("-J", name, "--begin", "now+1hour", "--wrap", "true")
    cluster.run("scontrol", "update", "JobName=sweep", "Comment=chosen")
    cluster.run("scontrol", "uhold", "JobName=other")
    assert queue(cluster, "%k,%r") == ["chosen,BeginTime", "(null),JobHeldUser", "chosen,BeginTime"]


def test_requeue_incomplete_leaves_ended_tasks_alone(cluster):
    job = cluster.submit("-a", "0-1", "--wrap", "sleep $((300 * SLURM_ARRAY_TASK_ID))")
    cluster.finish(f"{job}_0")
    cluster.run("scontrol", "wait_job", f"{job}_1")
    cluster.run("scontrol", "requeuehold", "Incomplete", job)
    cluster.await_state(f"{job}_1", "PENDING")
    assert cluster.state(f"{job}_0") == "COMPLETED"


def test_commands_are_read_from_stdin_and_one_failure_spoils_no_other(cluster):
    job = held(cluster)
    lines = f"update JobId={job} Comment='two words'\nfrobnicate\n\noneliner\nshow job {job}\n!!\nquit\nversion\n"
    result = cluster.run("scontrol", input=lines, check=False)
    assert result.returncode == 1
    assert ["Comment=two words" in line for line in result.stdout.splitlines()] == [True, True]
    assert "invalid keyword" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        ("re 7", "could be"),
        ("shwo job", "did you mean show?"),
        ("hold", "too few arguments"),
        ("reconfigure now", "too many arguments"),
        ("update JobId=7", "No changes specified"),
        ("update JobId= JobName=x Comment=y", "Invalid job id"),
        ("update JobId=7 Nice+=1", "not +="),
        ("update JobId=7 TimeLimit=soon", "Invalid TimeLimit value"),
        ("update NodeName=node1 State=POWER_UP", "is not one of DRAIN"),
        ("update Weight=1", "No valid entity"),
        ("create NodeName=node3", "No valid entity"),
        ("show hostnames n[0-9999999999]", "Invalid hostlist"),
    ],
)
def test_bad_input_gets_one_line(cluster, arguments, phrase):
    result = cluster.run("scontrol", *arguments.split(), check=False)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert phrase in result.stderr


def test_partitions_and_reservations_from_creation_to_deletion(private_cluster):
    cluster = private_cluster

    def scontrol(line):
        return cluster.out("scontrol", *line.split())

    scontrol("create PartitionName=extra Nodes=node2 MaxTime=1-0 DefaultTime=5")
    scontrol("update PartitionName=extra Nodes+=node1 MaxNodes=1")
    assert cluster.out("sinfo", "-h", "-p", "extra", "-o", "%N %l %L %s") == "node[1-2] 1-00:00:00 5:00 1"

    assert scontrol("create res start=now duration=60 partition=extra nodes=all users=ada flags=maint").endswith(
        "ada_1"
    )
    scontrol("update Reservation=ada_1 Users+=bob Users-=ada Duration+=30 Nodes-=node1")
    assert {"Users": "bob", "Duration": "01:30:00", "Nodes": "node2"}.items() <= shown(cluster, "res", "ada_1").items()
    assert cluster.out("sinfo", "-h", "-t", "maint", "-o", "%N %T %i") == "node2 maint ada_1"
    assert cluster.out("sinfo", "-hT").split()[:2] == ["ada_1", "ACTIVE"]

    scontrol("delete reservation ada_1")
    scontrol("delete PartitionName=extra")
    assert cluster.out("sinfo", "-h", "-o", "%R").split() == ["main", "debug"]

    cluster.kill_controller()
    assert scontrol("show hostnames n[1-2]") == "n1\nn2"
    ping = cluster.run("scontrol", "ping", check=False)
    assert (ping.returncode, ping.stdout.split()[-1]) == (1, "DOWN")
