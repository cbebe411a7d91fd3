import json
import os

from stoker_cli.commands import NAMES


def test_status_shows_nodes_and_why_jobs_wait(cluster):
    running = cluster.submit("-J", "[red]a\x1b[2J", "-w", "node1", "-c2", "--gpus=1", "--wrap", "sleep 600")
    held = cluster.submit("--hold", "--array=1-5", "--wrap", "true")
    cluster.await_state(running, "RUNNING")

    rows = {line.split()[0]: line.split()[1:] for line in cluster.out("stoker", "status").splitlines() if line}
    assert rows["node1"][:6] == ["mixed", "2/4", "0.2/7.8", "GB", "1/2", "a100"]
    assert rows[running][:2] == ["[red]a?[2J", "RUNNING"]

    report = json.loads(cluster.out("stoker", "status", "--json"))
    assert [(node["name"], node["allocated_gpus"]) for node in report["nodes"]] == [("node1", 1), ("node2", 0)]
    jobs = {job["id"]: job for job in report["jobs"]}
    assert (jobs[running]["nodes"], jobs[f"{held}_[1-5]"]["reason"]) == (["node1"], "JobHeldUser")


def test_status_shows_a_job_until_it_is_released(cluster):
    job = cluster.submit("--retain=1h", "--wrap", "false")
    cluster.finish(job)
    (row,) = [line for line in cluster.out("stoker", "status").splitlines() if line.startswith(job)]
    assert "FAILED" in row and "retained for" in row
    cluster.run("stoker", "release", job)
    assert job not in [each["id"] for each in json.loads(cluster.out("stoker", "status", "--json"))["jobs"]]


def test_a_job_that_could_not_start_is_shown_with_the_cause(cluster):
    result = cluster.run("sbatch", "--wait", "--parsable", "-D", "/no/folder", "--wrap", "true", check=False)
    job, cause = result.stdout.strip(), "cannot enter the working directory /no/folder: No such file or directory"
    assert result.stderr == f"sbatch: error: job {job} could not start: {cause}\n"
    (row,) = [line for line in cluster.out("stoker", "status").splitlines() if line.startswith(job)]
    assert row.endswith(cause)


def test_status_and_doctor_name_the_daemon_that_is_not_running(make_cluster):
    cluster = make_cluster()
    cluster.kill_controller()
    for command in ("status", "doctor"):
        result = cluster.run("stoker", command, check=False)
        assert result.returncode == 1
        assert (
            f"the controller of {cluster.root} is not running: start it with `stoker up`"
            in result.stdout + result.stderr
        )


def test_link_installs_commands_that_need_no_environment(cluster):
    folder = cluster.work / "bin"
    assert "not on your PATH" in cluster.run("stoker", "link", folder).stderr
    cluster.run("stoker", "link", folder)
    assert sorted(os.listdir(folder)) == sorted(NAMES)
    assert cluster.out("env", "-i", folder / "sinfo", "-h", "-p", "debug", "-o", "%N") == "node1"
    cluster.run("stoker", "link", folder, "--remove")
    assert os.listdir(folder) == []


def test_link_neither_replaces_nor_hides_another_slurm(cluster):
    theirs, ours = cluster.script("echo theirs", "sbatch"), cluster.work / "bin"
    assert "no link of Stoker's" in cluster.run("stoker", "link", cluster.work, "--force", check=False).stderr
    cluster.run("stoker", "link", cluster.work, "--remove")
    assert os.listdir(cluster.work) == ["sbatch"]

    path = {"PATH": f"{ours}:{cluster.work}:{cluster.environ['PATH']}"}
    assert f"would hide {theirs}" in cluster.run("stoker", "link", ours, env=path, check=False).stderr
    cluster.run("stoker", "link", ours, "--force", env=path)
    assert (ours / "sbatch").is_symlink()
