"""Folders and buckets in jobs, against a real rclone and a real S3 server."""

import json
import os
import re
import shlex
import shutil
import signal
from pathlib import Path

import psutil
import pytest

from tests.support.cluster import kill, wait_until
from tests.support.volumes import IMPATIENT, failure_of, helpers, left_behind

pytestmark = pytest.mark.usefixtures("fuse")

UNTIL_TOLD = "touch started; until [ -e go ]; do sleep 0.05; done"


def at(bucket, target="/mnt/test"):
    return f"--volume=s3://{bucket.name}:{target}"


def await_start(cluster):
    wait_until((cluster.work / "started").exists, "the job to start")


def test_a_folder_appears_where_the_host_has_nothing(cluster):
    (folder := cluster.work / "data").mkdir()
    (folder / "in").write_text("one\n")
    script = "cat /mnt/nowhere/in; touch /mnt/ro/x 2>&1; echo two > /mnt/nowhere/out"
    volumes = (f"--volume={folder}:/mnt/nowhere", f"--volume={folder}:/mnt/ro:ro")
    job = cluster.submit(*volumes, "--output=/mnt/nowhere/log", "--wrap", script)
    assert cluster.finish(job) == "COMPLETED"
    assert re.fullmatch("one\n.*Read-only file system", cluster.out("stoker", "logs", job))
    assert (folder / "out").read_text() == "two\n"
    assert not os.path.exists("/mnt/nowhere")


def test_all_that_a_job_wrote_is_in_the_bucket_when_it_ends(cluster, s3):
    bucket = s3.bucket()
    (bucket / "run").write_text("#!/bin/sh\necho ran\n")
    (bucket / "notes").write_text("old\n")
    script = """cd /mnt/test; ./run; echo new >> notes; : > empty; echo é > 'a b:é'; echo x > gone; rm gone
        mkdir draft; head -c 30M /dev/zero > draft/weights.tmp; mv draft/weights.tmp draft/weights; mv draft model"""
    job = cluster.submit(at(bucket), "--output=/mnt/test/logs/%j.out", "--wrap", script, env=s3.env)
    assert cluster.finish(job) == "COMPLETED", failure_of(cluster, job)
    sizes = {str(path.relative_to(bucket)): path.stat().st_size for path in bucket.rglob("*") if path.is_file()}
    assert sizes == {"run": 19, "notes": 8, "empty": 0, "a b:é": 3, "model/weights": 30 << 20, f"logs/{job}.out": 4}
    assert left_behind(cluster) == []
    assert cluster.out("stoker", "logs", job, env=s3.env) == "ran"


def test_a_log_in_a_bucket_is_followed_from_the_start_to_the_end(cluster, s3):
    script = f"echo one; {UNTIL_TOLD}; echo two"
    job = cluster.submit(at(s3.bucket()), "--output=/mnt/test/log", "--wrap", script, env=s3.env)
    follower = cluster.start("stoker", "logs", "-f", job, env=s3.env)
    assert follower.stdout.readline() == "one\n"
    (cluster.work / "go").touch()
    assert (follower.communicate(), follower.returncode) == (("two\n", ""), 0)


@pytest.mark.parametrize(
    ("volume", "variables", "cause"),
    [
        ("s3://missing:/v", {}, "there is no such bucket or folder"),
        ("s3://{bucket}/typo:/v:ro", {}, "the bucket has nothing under that prefix"),
        ("s3://{bucket}:/v", {"AWS_SECRET_ACCESS_KEY": "not-the-secret"}, "SignatureDoesNotMatch"),
        ("s3://{bucket}:/v", {"AWS_ACCESS_KEY_ID": None, "AWS_SECRET_ACCESS_KEY": None}, "no credentials"),
        ("unknown:x:/v", {}, "didn't find section in config file"),
        ("/no/such/folder:/v", {}, "No such file or directory"),
    ],
)
def test_a_mistake_fails_the_job_in_one_line(cluster, s3, volume, variables, cause):
    option, env = f"--volume={volume.format(bucket=s3.bucket().name)}", s3.env | variables | {"HOME": cluster.work}
    job = cluster.submit(option, "--retain=0", "--wrap", "echo ran", env=env)
    assert cluster.finish(job) == "FAILED"
    assert re.fullmatch(f"slurmstepd: error: cannot mount .*{cause}.*\n", cluster.log(job))
    assert cluster.out("sinfo", "-h", "-R") == ""
    assert left_behind(cluster) == []


def test_a_failed_upload_fails_the_job_and_keeps_the_data(cluster, s3):
    bucket = s3.bucket()
    script = f"ls /mnt/test; {UNTIL_TOLD}; echo precious > /mnt/test/result"
    job = cluster.submit(at(bucket), "--retain=0", "--wrap", script, env=s3.env | IMPATIENT)
    await_start(cluster)
    s3.stop()
    (cluster.work / "go").touch()
    assert cluster.finish(job) == "FAILED"
    retry = re.search(
        r"1 file not uploaded \(.*connection refused.*\).*: (stoker volume cp \S+ s3://[\w-]+)",
        failure_of(cluster, job),
    )
    assert retry, failure_of(cluster, job)
    s3.start()
    cluster.run(*shlex.split(retry[1]), env=s3.env)
    assert (bucket / "result").read_text() == "precious\n"
    shutil.rmtree(os.path.dirname(shlex.split(retry[1])[3]))
    assert left_behind(cluster) == []


@pytest.mark.parametrize("victim", ["rclone", "stoker-volumes"])
def test_what_was_written_before_a_helper_died_is_uploaded(cluster, s3, victim):
    bucket, env = s3.bucket(), s3.env | {"RCLONE_VFS_WRITE_BACK": "1h"}
    script = (
        f"echo early > /mnt/test/early; {UNTIL_TOLD}; while touch /mnt/test/early; do sleep 0.05; done; srun true; true"
    )
    job = cluster.submit(at(bucket), "--retain=0", "--wrap", script, env=env)
    await_start(cluster)
    kill(helpers(cluster, victim)[0].pid)
    (cluster.work / "go").touch()
    assert cluster.finish(job) == "FAILED"
    assert "its rclone died" in failure_of(cluster, job)
    assert "has died" in cluster.log(job)
    assert (bucket / "early").read_text() == "early\n"
    assert left_behind(cluster) == []


def test_a_file_that_is_not_whole_never_replaces_the_stores(cluster, s3):
    bucket = s3.bucket()
    (bucket / "history").write_text("old\n")
    script = f"exec 3>> /mnt/test/history; echo new >&3; {UNTIL_TOLD}"
    job = cluster.submit(at(bucket), "--retain=0", "--wrap", script, env=s3.env)
    await_start(cluster)
    kill(helpers(cluster, "rclone")[0].pid)
    (cluster.work / "go").touch()
    assert cluster.finish(job) == "FAILED"
    kept = Path(re.search(r"perhaps not whole, kept in \w+:(\S+)", failure_of(cluster, job))[1])
    assert ((bucket / "history").read_text(), (kept / "history").read_text()[4:]) == ("old\n", "new\n")
    shutil.rmtree(kept.parent)


def test_a_full_disk_fails_even_a_job_that_did_not_notice(make_cluster, s3):
    cluster, bucket = make_cluster(), s3.bucket()
    (caches := cluster.layout.node(cluster.nodes[0]) / "volumes").mkdir()
    cluster.run("mount", "-t", "tmpfs", "-o", "size=2m", "none", caches)
    try:
        script = "echo fits > /mnt/test/small; head -c 8M /dev/zero > /mnt/test/large; true"
        job = cluster.submit(at(bucket), "--wrap", script, env=s3.env)
        assert cluster.finish(job) == "FAILED"
        assert "No space left on device" in failure_of(cluster, job)
        assert (bucket / "small").read_text() == "fits\n"
        assert cluster.out("sinfo", "-h", "-R") == ""
    finally:
        cluster.run("umount", "--lazy", caches)


def test_taking_a_node_apart_uploads_what_its_jobs_have_written(make_cluster, s3):
    cluster, bucket = make_cluster(), s3.bucket()
    cluster.submit(at(bucket), "--wrap", f"exec > /mnt/test/open; echo so far; {UNTIL_TOLD}", env=s3.env)
    await_start(cluster)
    # As on a machine that is only a node, where nothing cancels the jobs first.
    cluster.kill_controller()
    cluster.layout.controller_pid.unlink()
    cluster.down()
    assert (bucket / "open").read_text() == "so far\n"
    assert left_behind(cluster) == []


def test_a_container_has_the_volumes_of_its_job_on_every_node(cluster, s3, images, other_user):
    bucket = s3.bucket()
    options = ("-N2", f"--container-image={images.folder}", at(bucket))
    env = s3.env | {"RCLONE_VFS_WRITE_BACK": "1h"}
    cluster.run("srun", *options, "sh", "-c", "cp /etc/greeting /mnt/test/$SLURM_PROCID", env=env, user=other_user)
    assert sorted(os.listdir(bucket)) == ["0", "1"]


def test_a_shell_in_a_retained_job_has_its_volumes_and_flushes_them(cluster, s3):
    bucket = s3.bucket()
    job = cluster.submit(at(bucket), "--retain=1h", "--wrap", "echo first > /mnt/test/a", env=s3.env | IMPATIENT)
    assert cluster.finish(job) == "COMPLETED"
    assert left_behind(cluster) == []
    cluster.run("stoker", "shell", job, "--", "cp", "/mnt/test/a", "/mnt/test/b")
    assert (bucket / "b").read_text() == "first\n"
    assert left_behind(cluster) == []

    script = "ls /mnt/test/a; read _; echo late > /mnt/test/c"
    shell = cluster.start("stoker", "shell", job, "--", "sh", "-c", script)
    shell.stdout.readline()
    s3.stop()
    kept = re.search(r"1 file not uploaded .* stoker volume cp (\S+)", shell.communicate("\n")[1])
    assert (shell.returncode, Path(kept[1], "c").read_text()) == (1, "late\n")
    shutil.rmtree(Path(kept[1]).parent)
    cluster.run("stoker", "release", job)


def test_a_retained_container_is_entered_though_its_bucket_and_mounts_have_gone(cluster, s3, images):
    bucket, source = s3.bucket(), cluster.work / "source"
    source.mkdir()
    options = (at(bucket), f"--container-image={images.folder}", f"--container-mounts={source}:/source")
    job = cluster.submit(*options, "--wrap", "echo kept >/left; false", env=s3.env)
    assert cluster.finish(job) == "FAILED"
    bucket.rmdir()
    source.rmdir()
    assert "no such bucket or folder; --no-mounts" in cluster.run("stoker", "shell", job, check=False).stderr
    cluster.run("stoker", "cp", "--no-mounts", f"{job}:/left")
    assert cluster.read("left") == "kept\n"

    inside = cluster.start("stoker", "shell", "--no-mounts", job, "--", "cat", "/left", "-")
    assert inside.stdout.readline() == "kept\n"
    bucket.mkdir()
    source.mkdir()
    assert "other shells first" in cluster.run("stoker", "shell", job, check=False).stderr
    cluster.run("stoker", "release", job)
    wait_until(lambda: not left_behind(cluster), "the volume to be unmounted")


def test_an_agent_may_die_while_it_mounts_and_while_it_flushes(make_cluster, s3):
    cluster, bucket = make_cluster(), s3.bucket()
    s3.process.send_signal(signal.SIGSTOP)
    job = cluster.submit(at(bucket), "--wrap", f"ls /mnt/test; {UNTIL_TOLD}; echo x > /mnt/test/x", env=s3.env)
    wait_until(lambda: helpers(cluster, "rclone"), "the mounting to begin")
    cluster.kill_agent()
    cluster.up()
    s3.process.send_signal(signal.SIGCONT)
    await_start(cluster)
    s3.process.send_signal(signal.SIGSTOP)
    (cluster.work / "go").touch()
    wait_until(lambda: len(helpers(cluster, "stoker-volumes")) > 1, "the flush to begin")
    cluster.kill_agent()
    cluster.up()
    assert cluster.state(job) == "COMPLETING"
    s3.process.send_signal(signal.SIGCONT)
    assert cluster.finish(job) == "COMPLETED"
    assert (bucket / "x").read_text() == "x\n"
    assert left_behind(cluster) == []


def test_a_job_can_be_cancelled_while_its_store_does_not_answer(cluster, s3):
    s3.process.send_signal(signal.SIGSTOP)
    job = cluster.submit(at(s3.bucket()), "--wrap", "true", env=s3.env)
    wait_until(lambda: helpers(cluster, "rclone"), "the mounting to begin")
    cluster.run("scancel", job)
    assert cluster.finish(job, timeout=20) == "CANCELLED"
    assert left_behind(cluster) == []


def test_a_users_remote_is_run_by_that_user_and_seen_by_no_other(cluster, s3, other_user, third_user):
    bucket = s3.bucket()
    (conf := cluster.work / "rclone.conf").write_text(s3.rclone_section("mine"))
    shutil.chown(conf, other_user)
    conf.chmod(0o600)
    arguments = (f"--volume=mine:{bucket.name}:/mnt/test", "--wrap", f"id -un > /mnt/test/me; {UNTIL_TOLD}")
    job = cluster.submit(*arguments, env={"RCLONE_CONFIG": conf}, user=other_user)
    await_start(cluster)
    (server,) = helpers(cluster, "rclone")
    assert server.username() == other_user
    (point,) = cluster.root.glob(f"nodes/*/jobs/{job}.0/volumes/0")
    assert os.listdir(point) == []
    assert cluster.run("ls", f"/proc/{server.pid}/root{point}", user=third_user, check=False).returncode
    (cluster.work / "go").touch()
    assert cluster.finish(job) == "COMPLETED"
    assert (bucket / "me").read_text() == f"{other_user}\n"


def test_the_admins_credentials_serve_a_user_who_never_sees_them(make_cluster, s3, other_user):
    data, results = s3.bucket(), s3.bucket()
    (data / "train").write_text("samples\n")
    cluster = make_cluster(start=False)
    (conf := cluster.home / "rclone.conf").write_text(s3.rclone_section("data") + s3.rclone_section("results"))
    conf.chmod(0o600)
    cluster.layout.config.write_text(f"""
        volumes = [
            {{name = "data", uri = "s3://{data.name}", read_only = true, credentials_file = "{conf}"}},
            {{name = "results", uri = "results:{results.name}", credentials_file = "{conf}"}},
        ]
        partitions = [{{name = "main", volumes = ["data:/mnt/data"]}}]
        jobs.upload_timeout = "3s"
    """)
    cluster.up()
    user = {"user": other_user, "env": {"RCLONE_CONFIG": "/ignored", "RCLONE_DRY_RUN": "true"}}
    script = f"cp /mnt/data/train /mnt/out/copy; touch /mnt/data/x; {UNTIL_TOLD}"
    job = cluster.submit("--volume=results:/mnt/out", "--output=/mnt/out/log", "--wrap", script, **user)
    await_start(cluster)
    servers = helpers(cluster, "rclone")
    assert [server.username() for server in servers] == ["root", "root"]
    (cluster.work / "go").touch()
    assert cluster.finish(job) == "COMPLETED"
    assert (results / "copy").read_text() == "samples\n"
    assert "Read-only file system" in cluster.out("stoker", "logs", job, **user)
    assert [each["name"] for each in json.loads(cluster.out("stoker", "volume", "ls", "--json", **user))] == [
        "data",
        "results",
    ]
    assert s3.secret not in cluster.daemon_logs() + failure_of(cluster, job)

    for name in ("go", "started"):
        (cluster.work / name).unlink()
    script = f"ls /mnt/out; {UNTIL_TOLD}; echo late > /mnt/out/late"
    job = cluster.submit("--volume=results:/mnt/out", "--wrap", script, **user)
    await_start(cluster)
    s3.process.send_signal(signal.SIGSTOP)
    (cluster.work / "go").touch()
    assert cluster.finish(job) == "FAILED"
    kept = re.search(r"upload_timeout has passed.*: stoker volume cp (\S+) results:", failure_of(cluster, job))
    assert cluster.out("cat", f"{kept[1]}/late", **user) == "late"

    conf.chmod(0o644)
    assert "open to other users" in cluster.run("srun", "true", check=False, **user).stderr


def test_no_credential_shows_in_a_record_a_log_or_a_process_list(cluster, s3):
    export = f"--export=ALL,AWS_SECRET_ACCESS_KEY={s3.secret}"
    job = cluster.submit(at(s3.bucket()), export, "--wrap", UNTIL_TOLD, env=s3.env | {"AWS_SECRET_ACCESS_KEY": None})
    await_start(cluster)
    (mounter,) = helpers(cluster, "stoker-volumes")
    shown = [" ".join(process.cmdline()) for process in psutil.Process(mounter.ppid()).children(recursive=True)]
    shown += [cluster.out("scontrol", "show", "job", job), cluster.out("squeue", "--json"), cluster.daemon_logs()]
    assert len(shown) == 5
    assert s3.secret not in "".join(shown)


def test_an_old_rclone_is_named(make_cluster, tmp_path, s3):
    (old := tmp_path / "rclone").write_text("#!/bin/sh\necho rclone v1.53.3-DEV\n")
    old.chmod(0o755)
    cluster = make_cluster(env={"PATH": f"{tmp_path}:{os.environ['PATH']}"})
    refusal = cluster.run("srun", at(s3.bucket()), "true", check=False, env=s3.env).stderr
    assert "is rclone v1.53, and volumes need rclone 1.60 or later" in refusal
