"""Working in a running or retained job: stoker cp, forward, retain, retained, and shell with --step or --gpus."""

import json
import os
import re
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.cluster import STOKER, need, wait_until

# Answers each connection with all that it was sent, once that has ended.
ECHO = """
import socket, sys
with socket.create_server((sys.argv[1], 0)) as server:
    print(server.getsockname()[1], flush=True)
    while True:
        with server.accept()[0] as client, client.makefile("rb") as reader:
            client.sendall(reader.read())
"""
PING = """
import contextlib, socket, sys
with socket.create_connection(("127.0.0.1", sys.argv[1])) as server, contextlib.suppress(OSError):
    server.sendall(b"ping")
    server.shutdown(socket.SHUT_WR)
    print(server.recv(4).decode())
"""


@pytest.fixture
def ended(cluster):
    """Runs a job to its end, and releases it after the test."""
    jobs = []

    def run(commands, *options, **how):
        jobs.append(cluster.submit("--retain=1h", *options, "--wrap", commands, **how))
        cluster.finish(jobs[-1])
        return jobs[-1]

    yield run
    for job in jobs:
        cluster.run(STOKER, "release", job, check=False)


def refusal(cluster, *words, **options):
    result = cluster.run(STOKER, *words, check=False, **options)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1), result.stderr
    return result.stderr


def retained(cluster):
    return {job["id"]: job for job in json.loads(cluster.out(STOKER, "retained", "--json"))}


def test_cp_copies_a_tree_and_names_what_it_leaves_out(cluster, ended):
    (cluster.work / "big").write_bytes(big := os.urandom(3 << 20))
    odd_ones = "ln -s /etc link; mkfifo pipe; touch caf\udce9"
    job = ended(f"mkdir -p $TMPDIR/run/empty; cp big $TMPDIR/run; cd $TMPDIR/run; {odd_ones}")
    result = cluster.run(STOKER, "cp", f"{job}:$TMPDIR/run", ".", check=False)
    copy = cluster.work / "run"
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "run/pipe was not copied" in result.stderr
    assert sorted(os.listdir(copy)) == ["big", "caf\udce9", "empty", "link"]
    assert ((copy / "big").read_bytes(), os.readlink(copy / "link")) == (big, "/etc")

    cluster.run(STOKER, "cp", ":big", "renamed")
    assert (cluster.work / "renamed").read_bytes() == big


def test_cp_refuses_in_one_line(cluster, ended):
    job = ended("mkdir -p folder/copy")
    assert "No such file" in refusal(cluster, "cp", f"{job}:missing")
    assert "stoker cp 7:" in refusal(cluster, "cp", "file", f"{job}:/tmp")
    assert "No such file" in refusal(cluster, "cp", f"{job}:slurm-{job}.out", "no/folder")
    assert "itself" in refusal(cluster, "cp", f"{job}:slurm-{job}.out", ".")
    assert "itself" in refusal(cluster, "cp", f"{job}:.", "folder/copy")


def test_cp_reads_only_as_the_jobs_owner(cluster, ended, other_user):
    (cluster.work / "secret").touch(0o600)
    theirs, ours = ended("true", user=other_user), ended("true")
    assert "Permission denied" in refusal(cluster, "cp", f"{theirs}:secret", "copy", user=other_user)
    assert "denied" in refusal(cluster, "cp", f"{ours}:secret", "copy", user=other_user)


def test_a_containers_files_are_reached_by_step(cluster, ended, images):
    need("runc")
    step = f"srun --container-image={images.folder} sh -c"
    job = ended(f"{step} 'echo zero >/srv/note'; {step} 'echo one >/srv/note; rm /bin/tar; exit 1'")
    assert cluster.out(STOKER, "shell", job, "--step=0", "--", "cat", "/srv/note") == "zero"
    cluster.run(STOKER, "cp", f"{job}:/srv", "failed")
    cluster.run(STOKER, "cp", f"{job}.0:/srv/note")
    assert (cluster.read("failed/note"), cluster.read("note")) == ("one\n", "zero\n")
    assert "no step '2'" in refusal(cluster, "shell", job, "--step=2")


def serving_job(cluster, host="127.0.0.1", **options):
    """The job's id, and its server's port."""
    cluster.script(f"#!{sys.executable}\n{ECHO}")
    job = cluster.submit("job.sh", host, **options)
    return job, wait_until(lambda: cluster.log(job).strip())


def forwarding(cluster, *words, **options):
    """The command, and the port on which it listens."""
    process = cluster.start(STOKER, "forward", *words, **options)
    return process, re.match(r"http://127\.0\.0\.1:(\d+) ", process.stdout.readline())[1]


def echoed(port, data):
    with socket.create_connection(("127.0.0.1", port)) as server, server.makefile("rb") as reader:
        server.sendall(data)
        server.shutdown(socket.SHUT_WR)
        return reader.read()


def test_forward_carries_connections_until_the_job_ends(cluster):
    job, port = serving_job(cluster, host="127.0.0.2")
    process, here = forwarding(cluster, port)
    messages = [os.urandom(size) for size in (0, 1, 5 << 20)]
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(lambda data: echoed(here, data), messages)) == messages
    cluster.run("scancel", job)
    assert process.wait() == 0
    assert re.fullmatch(f"stoker: job {job} is .*\n", process.stderr.read())


def test_forward_joins_only_the_caller_to_the_owners_server(cluster, ended, other_user):
    job, port = serving_job(cluster)
    _, here = forwarding(cluster, job, port)
    assert cluster.out(sys.executable, "-c", PING, here) == "ping"
    assert cluster.out(sys.executable, "-c", PING, here, user=other_user) == ""

    process, here = forwarding(cluster, ended("true", user=other_user), port, user=other_user)
    assert cluster.out(sys.executable, "-c", PING, here, user=other_user) == ""
    assert "another user's" in process.stderr.readline()


def test_forward_says_when_nothing_listens(cluster, ended):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        job, port = ended("true"), unused.getsockname()[1]
        process, here = forwarding(cluster, job, port)
        assert cluster.out(sys.executable, "-c", PING, here) == ""
        assert f"nothing listens on port {port}" in process.stderr.readline()
    assert "--local-port" in refusal(cluster, "forward", job, port, f"--local-port={here}")
    assert "stoker forward 7 8888" in refusal(cluster, "forward", job, "http")


def test_retain_gives_a_running_job_a_window_and_extends_it(cluster):
    job = cluster.submit("--wrap", "head -c 2M /dev/urandom >$TMPDIR/a; until [ -e stop ]; do sleep 0.05; done")
    assert cluster.out(STOKER, "retain", "10m") == f"Job {job} will be retained for 10:00 after it ends"
    (cluster.work / "stop").touch()
    cluster.finish(job)
    assert retained(cluster)[job]["seconds_left"] <= 600
    assert "is retained until" in cluster.out(STOKER, "retain", job, "2h")
    assert retained(cluster)[job]["seconds_left"] > 3600
    assert "at most" in refusal(cluster, "retain", job, "30d")
    assert "stoker retain 7 2h" in refusal(cluster, "retain", job)

    wait_until(lambda: retained(cluster)[job]["disk_bytes"], "the job to be measured")
    assert re.search(rf"^{job} .* COMPLETED +node\d +\d:\d\d:\d\d +2\.0 MB$", cluster.out(STOKER, "retained"), re.M)
    cluster.run(STOKER, "shell", job, "--", "sh", "-c", "cp $TMPDIR/a $TMPDIR/b")
    wait_until(lambda: retained(cluster)[job]["disk_bytes"] >> 20 == 4, "the job to be measured again")
    cluster.run(STOKER, "release", job)
    assert job not in retained(cluster)


def test_a_node_drops_its_oldest_default_windows(make_cluster):
    cluster = make_cluster(config='[jobs]\nretained_jobs = 3\nretained_disk = "1M"\n')

    def fail(commands, *options):
        cluster.finish(job := cluster.submit(*options, "--wrap", f"{commands}; exit 1"))
        return job

    asked, oldest, *newer = fail("true", "--retain=10m"), fail("true"), fail("true"), fail("true")
    wait_until(lambda: list(retained(cluster)) == [asked, *newer], "the oldest default to go")
    assert "short of room" in refusal(cluster, "shell", oldest)

    cluster.run(STOKER, "shell", newer[1], "--", "sh", "-c", "head -c 2M /dev/urandom >$TMPDIR/big")
    cluster.kill_agent()
    cluster.up()
    wait_until(lambda: list(retained(cluster)) == [asked, newer[0]], "the one that is too large to go")


def test_kept_gpus_are_shown_and_charged(cluster, ended):
    job = ended("true", "--gres=gpu:2", "--retain-allocation")
    assert "RetainedGRES=gpu:a100:2" in cluster.out("scontrol", "show", "job", job)
    assert "with 2 GPUs" in cluster.out(STOKER, "status")
    assert retained(cluster)[job]["kept_gpus"] == 2

    def charge():
        return int(cluster.out("sacct", "-nXP", "-j", job, "-o", "KeptGPUTimeRaw"))

    assert wait_until(charge, "the charge to grow") % 2 == 0
    cluster.run(STOKER, "release", job)
    assert "RetainedGRES" not in cluster.out("scontrol", "show", "job", job)
    assert charge()


def test_a_shell_queues_for_gpus_and_gives_them_back(cluster, ended):
    job = ended("echo kept >$TMPDIR/trace", "-w", "node2", "--gres=gpu:1")
    rival = cluster.submit("-w", "node2", "--gres=gpu:2", "--wrap", "sleep 600")
    look = "echo $(cat $TMPDIR/trace) $SLURM_JOB_ID $SLURMD_NODENAME $CUDA_VISIBLE_DEVICES; exit 3"
    shell = cluster.start(STOKER, "shell", job, "--gpus=2", "--", "sh", "-c", look)
    lender = re.match(r"stoker: Pending job allocation (\d+)", shell.stderr.readline())[1]
    cluster.run("scancel", rival)
    assert (shell.stdout.read(), shell.wait()) == (f"kept {job} node2 0,1\n", 3)
    assert cluster.finish(lender) == "COMPLETED"
    assert "cannot get GPUs on node2" in refusal(cluster, "shell", job, "--gpus=3")


def test_a_shell_and_its_gpus_end_together(cluster, ended):
    job = ended("true")

    def borrowing():
        shell = cluster.start(STOKER, "shell", job, "--gpus=1", "--", "sh", "-c", "echo in; exec sleep 600")
        assert shell.stdout.readline() == "in\n"
        return shell, cluster.out("squeue", "-h", "-n", f"shell-{job}", "-t", "R", "-o", "%i")

    shell, lender = borrowing()
    cluster.run("scancel", lender)
    assert shell.wait() != 0
    assert f"ended with job {lender}" in shell.stderr.read()

    shell, lender = borrowing()
    shell.terminate()
    assert cluster.finish(lender) == "COMPLETED"
