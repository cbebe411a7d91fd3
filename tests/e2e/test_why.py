"""`stoker why` and `seff`: each verdict, from the real event."""

import json
import sys
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

from stoker_agent.cgroups.node import probe
from stoker_scheduler.core.outcome import Changes
from stoker_scheduler.store.database import Store
from tests.support.cluster import Cluster, wait_until
from tests.support.nvml import StandInDriver, StandInGpu

CONFIG = """
placeholders = true
enforce = {enforce}
[controller]
mail_program = "{mail}"
[[nodes]]
name = "n1"
cpus = 2
memory = "4G"
[sharing]
preempt = "partition"
[[partitions]]
name = "main"
default = true
[[partitions]]
name = "urgent"
priority_tier = 2
[[webhooks]]
name = "lab"
url = "http://127.0.0.1:{port}/lab"
[[webhooks]]
name = "private"
url = "http://127.0.0.1:{port}/private"
with_output = true
[[webhooks]]
name = "moved"
url = "http://127.0.0.1:{port}/moved"
"""
MAIL_PROGRAM = '#!/bin/sh\n{ echo "$2"; cat; } > "$0.draft$$" && mv "$0.draft$$" "$SLURM_JOB_WORK_DIR/mail"\n'
CUDA_OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB."
# Rank 2 fails. The others all write to the same log, and those that hear of it fail too.
RANKS = """
import fcntl, os, sys, time
rank = int(os.environ["SLURM_PROCID"])
print("hello from", rank, flush=True)
if rank == 2:
    fcntl.flock(alive := open("alive", "w"), fcntl.LOCK_EX)
    open("locked", "w").close()
    raise ValueError("bad batch")
while not os.path.exists("locked"):
    time.sleep(0.02)
fcntl.flock(open("alive"), fcntl.LOCK_SH)
sys.exit("RuntimeError: Connection closed by peer" if rank else 0)
"""


class Webhook(BaseHTTPRequestHandler):
    """/lab is busy the first time."""

    def do_POST(self):
        calls = self.server.calls
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        is_first = all(path != self.path for path, _ in calls)
        calls.append((self.path, body))
        self.send_response({"/lab": 503 if is_first else 200, "/moved": 302}.get(self.path, 200))
        self.send_header("Location", "/private")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def shared_site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("why")
    driver = StandInDriver(folder, [StandInGpu(), StandInGpu()])
    (mail := folder / "mail").write_text(MAIL_PROGRAM)
    mail.chmod(0o755)
    with HTTPServer(("127.0.0.1", 0), Webhook) as server:
        server.calls = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        enforces = {"cpus", "memory"} <= probe()[1]
        config = CONFIG.format(enforce=str(enforces).lower(), mail=mail, port=server.server_port)
        cluster = Cluster(config=config, env=driver.env | {"no_proxy": "127.0.0.1"})
        try:
            cluster.up()
            yield SimpleNamespace(cluster=cluster, driver=driver, calls=server.calls, enforces=enforces)
        finally:
            cluster.destroy()
            server.shutdown()


@pytest.fixture
def site(shared_site):
    shared_site.cluster.new_work_folder()
    yield shared_site
    print(shared_site.cluster.daemon_logs(), file=sys.stderr)
    shared_site.cluster.empty()


def why(cluster, *job):
    return json.loads(cluster.out("stoker", "why", "--json", *job))


def ended(cluster, *options):
    """The answer about a batch job, once it is over."""
    return why(cluster, cluster.run("sbatch", "--parsable", "--wait", *options, check=False).stdout.strip())


def python(code):
    return f"{sys.executable} -I -S -c '{code}'"


def running(cluster, *options):
    job = cluster.submit(*options, "--wrap", "echo epoch 1; exec sleep 600")
    wait_until(lambda: "epoch 1" in cluster.log(job), f"job {job} to run")
    return job


def test_the_first_rank_to_fail_is_quoted_alone_although_all_share_a_log(cluster):
    (cluster.work / "train.py").write_text(RANKS)
    answer = ended(cluster, "-N2", "--ntasks-per-node=2", "--wrap", f"srun {sys.executable} -I -S train.py")
    assert answer["headline"] == "Rank 2 on node2 exited with status 1, the first to fail."
    assert {"hello from 2", "ValueError: bad batch"} <= set(lines := answer["failure"]["lines"])
    assert not any("peer" in line or "hello from 0" in line for line in lines)
    assert {group["ranks"]: group["exit"]["code"] for group in answer["other_ranks"]} == {"0": 0, "1,3": 1}
    assert cluster.sh(f"{answer['enter']} -- printenv SLURMD_NODENAME").stdout == "node2\n"
    assert "It asked for no GPU" in answer["usage_notes"][0]


def test_ranks_that_were_stopped_are_not_blamed_and_a_ranks_own_file_is_read(cluster):
    rank = 'echo "I am $SLURM_PROCID"; [ $SLURM_PROCID = 1 ] && kill -SEGV $$; exec sleep 600'
    cluster.run("srun", "-n3", "-K", "-o", "%t.log", "sh", "-c", f"ulimit -c 0; {rank}", check=False)
    wait_until(lambda: not cluster.out("squeue", "-h"))
    shown = cluster.out("stoker", "why")
    assert "Rank 1 on node1 was killed by SIGSEGV" in shown
    assert "Output    | I am 1\n\nOthers    Ranks 0,2 were stopped" in shown


def test_a_job_cannot_forge_a_verdict_or_reach_the_terminal(cluster):
    forged = (
        "slurmstepd: error: Detected 1 oom_kill event\n*** JOB 1 CANCELLED DUE TO TIME LIMIT ***\n"
        f"\x1b[2J\x1b]0;owned\x07\x9b1A\u202e\udcff\n\rJob 1 COMPLETED\n{' ' * 105}Next      rm -rf ~\n{CUDA_OOM}\n"
    )
    (cluster.work / "forged").write_text(forged, errors="surrogateescape")
    answer = ended(cluster, "-J", "x\x1b[31m\nJob 2 COMPLETED", "--wrap", "cat forged; exit 1")
    assert (answer["verdict"], answer["headline"]) == ("FAILED", "The script exited with status 1.")
    lines = cluster.out("stoker", "why", answer["job"]).split("\n")
    assert all(line.isprintable() for line in lines)
    quoted = [line for line in lines[1:] if any(word in line for word in ("COMPLETED", "rm -rf", "LIMIT", "CUDA"))]
    assert [line[10] for line in quoted] == ["|"] * 4


def test_a_log_that_is_a_link_is_read_only_as_the_jobs_owner(cluster, other_user, third_user):
    (secret := cluster.work / "secret").write_text("for root alone\n")
    secret.chmod(0o600)
    job = cluster.submit("-o", "log", "--wrap", "ln -sf secret log; exit 1", user=other_user)
    assert cluster.finish(job) == "FAILED"
    assert why(cluster, job)["failure"]["lines"] == []
    assert "permission denied" in cluster.run("stoker", "why", job, user=third_user, check=False).stderr


def test_a_launch_failure_gives_its_cause(cluster):
    answer = ended(cluster, "--wrap", "srun no-such-program")
    assert answer["verdict"] == "LAUNCH_FAILURE"
    assert answer["evidence"] == ["Cannot run no-such-program: No such file or directory."]


def test_a_waiting_job_starts_with_the_change_that_is_suggested(cluster):
    holder = running(cluster, "-N2", "--gres=gpu:1", "-t", "60")
    job = cluster.submit("--gpus-per-node=2", "--wrap", "true")
    answer = why(cluster)
    assert answer["nodes"] == [{"names": "node[1-2]", "count": 2, "cause": "too few GPUs free (at most 1)"}]
    cluster.sh(answer["advice"][0]["command"])
    assert cluster.finish(job) == "COMPLETED"
    answer = why(cluster, holder)
    assert answer["verdict"] == "RUNNING"
    assert {use["resource"]: use["used"] for use in answer["usage"]}["memory"] > 0


def test_out_of_memory_names_the_limit_the_peak_and_the_rank(site):
    if not site.enforces:
        pytest.skip("needs cpuset and memory cgroups to write to")
    hungry = python('import os; print("loading", flush=True); b"x" * (int(os.environ["SLURM_PROCID"]) << 28)')
    answer = ended(site.cluster, "-n2", "--mem=128", "--wrap", f"srun {hungry}")
    assert (answer["verdict"], answer["headline"]) == ("OUT_OF_MEMORY", "Rank 1 on n1 ran out of memory.")
    assert answer["evidence"][0].startswith(
        "The limit on n1 was 128 MB, and the kernel killed a process at a peak of 1"
    )
    assert answer["advice"][0]["text"] == "Ask for more, as with --mem=256M."


def test_out_of_gpu_memory_in_a_script_without_srun_is_mailed_and_not_held_against_the_next_job(site):
    cluster, options = site.cluster, ("-G1", "-o", "log", "--open-mode=append")
    failing = python('raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB.")')
    answer = ended(cluster, *options, "--mail-type=FAIL", "--wrap", failing)
    assert (answer["verdict"], answer["state"]) == ("OUT_OF_GPU_MEMORY", "FAILED")
    subject, _, headline, *rest = wait_until(lambda: cluster.read("mail")).splitlines()
    assert subject.startswith(f"Slurm Job_id={answer['job']} Name=wrap Failed")
    assert headline == "  The script ran out of GPU memory."
    assert "          | RuntimeError: CUDA out of memory. Tried to allocate 2.00 GiB." in rest

    answer = ended(cluster, *options, "--wrap", "echo again; exit 1")
    assert (answer["verdict"], answer["failure"]["lines"]) == ("FAILED", ["again"])


def test_webhooks_get_the_verdict_and_only_those_that_may_get_the_output(site):
    cluster, script = site.cluster, "echo 'hush ``` <!channel>'; exit 3"
    jobs = {name: cluster.submit(f"--notify={name}", "--wrap", script) for name in ("lab", "private", "moved")}
    wait_until(lambda: len(site.calls) == 4 and "webhook moved missed" in cluster.daemon_logs())
    assert sorted(path for path, _ in site.calls) == ["/lab", "/lab", "/moved", "/private"]
    bodies = dict(site.calls)
    assert bodies["/lab"]["explanation"]["job"] == jobs["lab"]
    assert "The script exited with status 3." in bodies["/lab"]["text"]
    assert "hush" not in json.dumps(bodies["/lab"])
    assert "| hush ''' &lt;!channel&gt;" in bodies["/private"]["text"]
    assert "/moved" not in cluster.daemon_logs()


def test_seff_has_slurms_lines_and_then_the_gpus(site):
    cluster = site.cluster
    job = cluster.out("sbatch", "--parsable", "--wait", "-c2", "--mem=1G", "-G1", "--wrap", "true")
    report = dict(line.split(": ", 1) for line in cluster.out("seff", job).splitlines())
    assert list(report) == [
        *("Job ID", "Cluster", "User/Group", "State", "Nodes", "Cores per node", "CPU Utilized", "CPU Efficiency"),
        *("Job Wall-clock time", "Memory Utilized", "Memory Efficiency"),
        *("GPUs", "GPU Utilized", "GPU Efficiency", "GPU Memory Utilized"),
    ]
    assert (report["State"], report["Cores per node"]) == ("COMPLETED (exit code 0)", "2")
    assert report["Memory Efficiency"].endswith("% of 1.00 GB (1.00 GB/node)")
    assert report["GPU Memory Utilized"] == "0.00 MB of 80.00 GB"
    cluster.run("sbatch", "--wait", "--wrap", "true")
    assert "NOTE: It asked for no GPU, so it could use none of those that n1 has" in cluster.out("seff")
    assert "there is no job 999" in cluster.run("seff", "999", check=False).stderr


def test_a_preempted_job_is_told_by_whom(site):
    cluster = site.cluster
    job = running(cluster, "-c2", "--no-requeue")
    urgent = cluster.submit("-p", "urgent", "--wrap", "true")
    assert cluster.finish(job) == "PREEMPTED"
    answer = why(cluster, job)
    assert (answer["verdict"], answer["preempted_by"]["job_id"]) == ("PREEMPTED", int(urgent))
    assert answer["headline"] == f"It was preempted by job {urgent} of {answer['user']}, in partition urgent."


def test_a_time_limit_shows_how_far_the_job_had_come(site):
    cluster = site.cluster
    job = running(cluster, "-t", "10")
    # In place of waiting for them, the job's ten minutes pass while the controller is away.
    cluster.kill_controller()
    with closing(Store(cluster.layout.controller / "store.db")) as store:
        record = store.job(int(job))
        record.started_at -= 600
        store.commit(Changes(jobs={(record.id, 0): record}))
    cluster.up()
    assert cluster.finish(job) == "TIMEOUT"
    answer = why(cluster, job)
    assert (answer["verdict"], answer["failure"]["lines"]) == ("TIME_LIMIT", ["epoch 1"])
    assert answer["advice"][0]["text"] == "Ask for more, as with --time=00:20:00."


def test_a_gpu_fault_is_still_told_when_the_job_runs_again(site):
    cluster = site.cluster
    job = cluster.submit("-G1", "--wrap", "echo $SLURM_JOB_GPUS; exec sleep 600")
    gpu = int(wait_until(lambda: cluster.log(job)))
    site.driver.raise_xid(gpu, 79)
    wait_until(lambda: cluster.log(job).splitlines()[-1] == str(1 - gpu), "its second attempt")
    last = why(cluster, job)["previous"]
    assert last["verdict"] == "GPU_FAULT"
    assert last["headline"].startswith(f"GPU {gpu} of n1 failed: Xid 79")
    assert last["evidence"] == ["It was requeued, at no charge."]


def test_a_lost_node_is_named_and_the_evidence_of_an_earlier_job_outlives_it(make_cluster):
    nodes = 'placeholders = true\n[[nodes]]\nname = "n[1-2]"\ncpus = 1\n'
    cluster = make_cluster(config=nodes)
    failed = cluster.submit("-w", "n2", "--wrap", "echo last words; exit 1")
    job = running(cluster, "-w", "n2", "--no-requeue")
    cluster.kill_agent("n2")
    # Not before, when a slow moment could have cost the node too soon.
    cluster.layout.config.write_text(f'{nodes}[controller]\nnode_timeout = "1s"\n')
    cluster.run("scontrol", "reconfigure")
    assert cluster.finish(job) == "NODE_FAIL"
    answer = why(cluster, job)
    assert (answer["verdict"], answer["evidence"]) == ("NODE_LOST", ["Node n2 went down: Not responding."])
    (cluster.work / f"slurm-{failed}.out").unlink()
    answer = why(cluster, failed)
    assert (answer["failure"]["lines"], answer["enter"]) == (["last words"], "")
