"""Snapshots on their way to a job, and results on their way back."""

import asyncio
import json
import os
import sys

import pytest

from stoker import client
from stoker.artifacts import downloads, uploads
from stoker.artifacts.following import stream_file
from stoker.artifacts.snapshots import take_snapshot
from stoker.errors import StokerError
from tests.support.cluster import wait_until


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


JOB = """#!/bin/sh
#STOKER --snapshot
cat version; echo trouble >&2
echo first > "$STOKER_OUTPUT_DIR/grows"
until [ -e "$1" ]; do sleep 0.05; done
echo second >> "$STOKER_OUTPUT_DIR/grows"
mkdir saved; head -c 3000000 /dev/zero > saved/model
"""
READ_TREE = """
import asyncio, os, sys
from stoker.artifacts.downloads import read_tree
from stoker.client import Cluster, find_layout

async def read():
    async with Cluster.at(find_layout(os.environ)) as cluster:
        await read_tree(cluster, sys.argv[1], int(sys.argv[2]))

asyncio.run(read())
"""


def with_client(cluster, work):
    async def run():
        async with client.Cluster.at(cluster.layout) as connected:
            return await work(connected)

    return asyncio.run(run())


def test_a_job_runs_from_its_snapshot_and_is_followed_and_collected(cluster, tmp_path):
    cluster.script(JOB)
    (cluster.work / "version").write_text("one\n")
    submitted = cluster.run("sbatch", "--parsable", "--hold", "job.sh", tmp_path / "go")
    job = submitted.stdout.strip()
    assert "sbatch: snapshot: 2 files" in submitted.stderr
    (cluster.work / "version").write_text("two\n")
    follower = cluster.start("stoker", "logs", "-f", "--file", "grows", job)
    cluster.run("scontrol", "release", job)

    assert follower.stdout.readline() == "first\n"
    assert "not over yet" in cluster.out("stoker", "collect", job)
    assert cluster.read(f"runs/{job}/grows") == "first\n"
    (cluster.work / f"runs/{job}/stdout.txt").write_text("my notes")
    (tmp_path / "go").touch()
    assert follower.communicate() == ("second\n", "") and follower.returncode == 0

    collected = cluster.run("stoker", "collect", check=False)
    assert collected.returncode == 1 and "stdout.txt was not collected: you have changed it" in collected.stderr
    assert (cluster.read(f"runs/{job}/grows"), cluster.read(f"runs/{job}/stdout.txt")) == (
        "first\nsecond\n",
        "my notes",
    )
    assert (cluster.work / f"runs/{job}/saved/model").read_bytes() == bytes(3_000_000)
    sizes = {file["name"]: file["size"] for file in json.loads(cluster.out("stoker", "files", "--json"))}
    assert sizes["saved/model"] == 3_000_000 and "version" not in sizes
    logs = cluster.run("stoker", "logs", job)
    assert (logs.stdout, logs.stderr) == ("one\n", "trouble\n")
    assert "sent 1 file (4 B)" in cluster.run("sbatch", "--hold", "job.sh").stderr


def test_what_a_job_needs_outlasts_expiry_freeing_and_a_crash(make_cluster):
    cluster = make_cluster(config='[artifacts]\nexpiry = "1s"\nquota = "1M"\n')
    (cluster.work / "data").write_bytes(b"a" * 600_000)
    job = cluster.submit("--snapshot", "--hold", "--wrap", "wc -c < data")
    cluster.kill_controller()
    cluster.up()

    (cluster.work / "data").write_bytes(b"b" * 600_000)
    assert "Disk quota exceeded" in cluster.run("sbatch", "--snapshot", "--wrap", "true", check=False).stderr
    (cluster.work / "data").write_bytes(b"unused")
    unused = with_client(cluster, lambda connected: take_snapshot(connected, cluster.work)).digest
    wait_until(lambda: not list(cluster.layout.controller.glob(f"artifacts/*/*/trees/{unused}")), "its expiry")
    assert "expired" in cluster.run("sbatch", f"--snapshot={unused}", "--wrap", "true", check=False).stderr
    assert f"still need: {job}" in cluster.run("stoker", "storage", "--free", job).stderr

    cluster.layout.config.write_text("[artifacts]\nquota = 0\n")
    cluster.run("scontrol", "reconfigure")
    cluster.run("scontrol", "release", job)
    assert cluster.finish(job) == "COMPLETED"

    async def log_without_the_node(connected):
        await connected.describe_cluster()
        cluster.kill_agent()
        return [data async for data in stream_file(connected, int(job), b"stdout.txt")]

    assert with_client(cluster, log_without_the_node) == [b"600000\n"]


def test_a_file_that_changes_on_its_way_is_sent_as_it_has_become(cluster, tmp_path):
    large, small = tmp_path / "large", tmp_path / "small"
    large.write_bytes(os.urandom(3 << 20))
    small.write_bytes(b"small")
    files, edits = {b"large": bytes(large), b"small": bytes(small)}, iter([b"once" * (1 << 20)])

    async def store(connected, progress):
        sent = await uploads.store_results(connected, files, progress)
        return await downloads.read_files(connected, (await downloads.read_tree(connected, sent.digest)).entries)

    def edit_once(done, total):
        for content in edits:
            large.write_bytes(content)

    stored = with_client(cluster, lambda connected: store(connected, edit_once))
    assert stored == {b"large": b"once" * (1 << 20), b"small": b"small"}
    large.write_bytes(os.urandom(3 << 20))
    with pytest.raises(StokerError, match="large keeps changing"):
        with_client(cluster, lambda connected: store(connected, lambda *_: large.write_bytes(os.urandom(3 << 20))))


def test_a_user_reads_only_their_own_files_and_an_admin_is_audited(cluster, other_user):
    (cluster.work / "secret").write_text("secret")
    (cluster.work / "secret").chmod(0o600)
    job = cluster.submit("--snapshot", "--hold", "--wrap", "true")
    kept = json.loads(cluster.out("stoker", "storage", "--json"))["kept"]
    (snapshot,) = (tree["id"] for tree in kept if int(job) in tree["jobs"])

    def refusal(*command):
        result = cluster.run(*command, user=other_user, check=False)
        assert result.returncode == 1
        return result.stderr

    assert "secret for the snapshot: Permission denied" in refusal("sbatch", "--snapshot", "--wrap", "true")
    assert "you have no snapshot" in refusal("sbatch", f"--snapshot={snapshot}", "--wrap", "cat secret")
    assert "denied" in refusal("stoker", "collect", job)
    assert "NotFound" in refusal(sys.executable, "-c", READ_TREE, snapshot, 0)
    assert "NotPermitted" in refusal(sys.executable, "-c", READ_TREE, snapshot, job)

    (cluster.work / "secret").unlink()
    theirs = cluster.submit("--snapshot", "--hold", "--wrap", "true", user=other_user)
    (tree,) = json.loads(cluster.out("stoker", "storage", "--json", user=other_user))["kept"]
    with_client(cluster, lambda admin: downloads.read_tree(admin, tree["id"], int(theirs)))
    assert "ReadArtifacts" in cluster.out("stoker", "audit")
