"""Users, tokens and a laptop: a home of its own, with no agent and no way to the cluster's folder."""

import json
import os
import pwd
import ssl
import tempfile
from pathlib import Path

import pytest

from stoker.trust import login
from stoker.trust.authority import Authority
from tests.support.cluster import PATIENCE_SECONDS, STOKER, Cluster, wait_until

ME = pwd.getpwuid(os.getuid()).pw_name


@pytest.fixture(scope="module")
def closed_cluster():
    cluster = Cluster(config="[access]\nopen = false\n")
    try:
        cluster.up()
        yield cluster
    finally:
        cluster.destroy()


@pytest.fixture
def cluster(closed_cluster):
    closed_cluster.new_work_folder()
    yield closed_cluster
    print(closed_cluster.daemon_logs())
    closed_cluster.empty()


class Laptop:
    def __init__(self, cluster):
        self.cluster = cluster
        self.home = Path(tempfile.mkdtemp(dir=cluster.home))
        self.folder = self.home / ".local/state/stoker-login"
        path = f"{self.folder / 'bin'}:{STOKER.parent}:/usr/bin:/bin"
        self.env = {"HOME": str(self.home), "PATH": path, "STOKER_DIR": None, "XDG_STATE_HOME": None}

    def run(self, *command, **options):
        return self.cluster.run(*command, env=self.env, cwd=self.home, **options)

    def out(self, *command, **options):
        return self.run(*command, **options).stdout.strip()

    def refusal(self, *command, **options):
        result = self.run(*command, check=False, **options)
        assert result.returncode and "Traceback" not in result.stderr
        return result.stderr

    def start(self, *command):
        return self.cluster.start(*command, env=self.env, cwd=self.home)

    def log_in(self, *options):
        """With the cluster's `work` for the user's home there, so that no job writes to a real one."""
        token = login.from_text(self.cluster.out("stoker", "token", "create", *options))
        token.home = bytes(self.cluster.work)
        self.run("stoker", "login", input=login.as_text(token))
        return token


@pytest.fixture
def laptop(cluster):
    return Laptop(cluster)


def audit(cluster, *options):
    return json.loads(cluster.out("stoker", "audit", "--json", *options))


def test_a_laptop_submits_follows_and_cancels_until_it_logs_out(cluster, laptop):
    token = laptop.log_in("laptop")
    laptop.env["GREETING"] = "hello"
    (laptop.home / "job.sh").write_text('#!/bin/sh\necho "$GREETING $PWD $HOME"\n')
    laptop.run("sbatch", "job.sh")
    assert laptop.out("stoker", "logs", "-f") == f"hello {cluster.work} {pwd.getpwnam(ME).pw_dir}"
    assert laptop.out("srun", "sh", "-c", "cat; pwd", input="typed\n") == f"typed\n{cluster.work}"
    held = laptop.out("sbatch", "--parsable", "--hold", "job.sh")
    laptop.run("scancel", held)
    assert cluster.state(held) == "CANCELLED"

    assert (laptop.folder / "login").stat().st_mode & 0o077 == 0
    kept = b"".join(
        path.read_bytes() for path in [*cluster.layout.controller.glob("store.db*"), *cluster.root.glob("*.log")]
    )
    assert token.token_id.encode() in kept and token.secret not in kept
    assert token.token_id in cluster.out("stoker", "token", "list")
    laptop.run("stoker", "logout")
    assert token.token_id not in cluster.out("stoker", "token", "list")
    assert "stoker login" in laptop.refusal("squeue")


def test_revoking_a_token_ends_its_shell_and_its_wait_but_not_its_batch_job(cluster, laptop):
    token = laptop.log_in()
    waiting = laptop.start("sbatch", "--parsable", "--wait", "--wrap", "sleep infinity")
    job = waiting.stdout.readline().strip()
    cluster.await_state(job, "RUNNING")
    shell = laptop.start("stoker", "shell", job, "--", "sh", "-c", "echo in; exec sleep infinity")
    assert shell.stdout.readline() == "in\n"
    cluster.run("stoker", "token", "revoke", token.token_id)
    for process in (waiting, shell):
        assert process.wait(PATIENCE_SECONDS) and "token has been revoked" in process.stderr.read()
    assert cluster.state(job) == "RUNNING"


def test_a_token_trusts_only_its_own_cluster_and_needs_its_secret(cluster, laptop, tmp_path):
    token = laptop.log_in()
    saved = (laptop.folder / "login").read_bytes()
    genuine, token.authority = (
        token.authority,
        ssl.PEM_cert_to_DER_cert(Authority.open(tmp_path).certificate_pem.decode()),
    )
    assert "Unable to contact" in laptop.refusal("stoker", "login", login.as_text(token))
    token.authority, token.secret = genuine, bytes(32)
    assert "does not know your token" in laptop.refusal("stoker", "login", login.as_text(token))
    assert (laptop.folder / "login").read_bytes() == saved


def test_an_operator_changes_nodes_and_jobs_but_reads_nothing_and_it_is_all_on_record(cluster, laptop):
    cluster.run("stoker", "user", "add", "olga", "--role", "operator")
    token = laptop.log_in("--user", "olga")
    job, (node,) = cluster.submit("--hold", "--wrap", "echo secret"), cluster.nodes
    for command in (
        ("scontrol", "write", "batch_script", job, "-"),
        ("stoker", "audit"),
        ("stoker", "user", "add", "x"),
    ):
        assert "permission denied" in laptop.refusal(*command)
    laptop.run("scancel", job)
    laptop.run("scontrol", "update", f"NodeName={node}", "Comment=[bold]looked at")
    *denied, cancel, update = audit(cluster, "--user", "olga")
    assert [entry["action"] for entry in denied if entry["refusal"]] == ["GetScript", "ReadAudit", "AddUsers"]
    assert (cancel["action"], cancel["details"]) == ("ControlJobs", f"jobs {{ job_id: {job} }} cancel {{ }}")
    assert (update["role"], update["origin"]) == ("operator", f"token {token.token_id} at 127.0.0.1")
    assert "[bold]looked at" in cluster.out("stoker", "audit", "--last", "1")

    cluster.run("stoker", "user", "add", "olga", "--role", "user")
    assert "only an operator" in laptop.refusal("scontrol", "update", f"NodeName={node}", "Comment=again")
    held = cluster.submit("--hold", "--wrap", "true")
    assert "permission denied" in laptop.refusal("scancel", held)
    assert [
        (entry["action"], entry["role"], entry["refusal"]) for entry in audit(cluster, "-u", "olga", "-n", "2")
    ] == [
        ("UpdateNodes", "user", "Access/permission denied: only an operator or an admin may do this"),
        ("ControlJobs", "user", f"Access/permission denied: job {held} belongs to {ME}"),
    ]


def test_a_user_is_let_in_by_being_added_and_loses_everything_by_being_removed(cluster, other_user):
    as_them = {"user": other_user}
    assert "is not a user of this cluster" in cluster.run("squeue", check=False, **as_them).stderr
    cluster.run("stoker", "user", "add", other_user)
    kept = cluster.submit("--retain=1h", "--wrap", "echo private", **as_them)
    cluster.finish(kept)
    assert cluster.out("stoker", "logs", kept) == "private"
    assert ("AccessJob", f"job {{ job_id: {kept} }}") in [
        (entry["action"], entry["details"]) for entry in audit(cluster)
    ]
    cluster.run("stoker", "token", "create", **as_them)
    talk = ("sh", "-c", "echo in; exec sleep infinity")
    streams = [cluster.start("srun", *talk, **as_them), cluster.start("stoker", "shell", kept, "--", *talk, **as_them)]
    assert [process.stdout.readline() for process in streams] == ["in\n", "in\n"]

    said = cluster.out("stoker", "user", "remove", other_user)

    assert said == f"Removed {other_user}: 1 job cancelled, 1 released, 1 token revoked."
    assert all(process.wait(PATIENCE_SECONDS) for process in streams)
    wait_until(lambda: not cluster.out("squeue", "-h"), "their job to go")
    assert "was removed" in cluster.run("sbatch", "--wrap", "true", check=False, **as_them).stderr
    listed = {user["name"]: user for user in json.loads(cluster.out("stoker", "user", "list", "--json"))["users"]}
    assert listed[other_user]["removed"] and listed[ME]["role"] == "admin"


def test_nobody_can_remove_the_built_in_admins_or_a_misspelt_name(cluster):
    for name, cause in ((ME, "always an admin"), ("nosuchname", "is not listed")):
        assert cause in cluster.run("stoker", "user", "remove", name, check=False).stderr
