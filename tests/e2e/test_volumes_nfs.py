"""NFS exports in jobs, against nfs-ganesha. One that a job names by URI is mounted by the client in user space."""

import os
import pwd

import pytest

from tests.support.cluster import wait_until
from tests.support.stores import free_port
from tests.support.volumes import left_behind

pytestmark = pytest.mark.usefixtures("fuse")

WORKOUT = """set -e; cd /mnt/nfs; cat given; umask 027
mkdir -p a/b; echo one > a/b/f; echo two >> a/b/f; echo longer > a/t; echo cut > a/t; mv a/b a/c
ln -s c/f a/link; ln a/t a/hard; cat a/link; chmod 700 a/t; touch a/t; touch -m -d @1000000000 a/t
head -c 5M /dev/urandom > $TMPDIR/big; cp -p $TMPDIR/big big; truncate -s 3M big; cmp -n 3M big $TMPDIR/big
mkdir d; touch d/x; rm -r d; ls a; df . > /dev/null; cat private 2>&1 || true"""


def test_a_job_works_in_an_export_as_its_user(cluster, nfs, other_user):
    (nfs.root / "given").write_text("hello\n")
    (nfs.root / "private").touch(0o600)
    output = cluster.out("srun", f"--volume={nfs.uri()}:/mnt/nfs", "sh", "-c", WORKOUT, user=other_user)
    assert output.split("\n") == ["hello", "one", "two", "c", "hard", "link", "t", "cat: private: Permission denied"]
    status = (nfs.root / "a" / "t").stat()
    assert (status.st_uid, status.st_mode, status.st_nlink) == (pwd.getpwnam(other_user).pw_uid, 0o100700, 2)
    assert (status.st_mtime, (nfs.root / "a" / "t").read_text()) == (10**9, "cut\n")
    assert (nfs.root / "a" / "c" / "f").stat().st_mode == 0o100640
    assert ((nfs.root / "big").stat().st_size, sorted(os.listdir(nfs.root))) == (
        3 << 20,
        ["a", "big", "given", "private"],
    )
    wait_until(lambda: not left_behind(cluster), "the export to be unmounted")


def test_a_named_export_and_its_files_from_outside_a_job(make_cluster, nfs):
    cluster = make_cluster(config=f'volumes = [{{name = "home", uri = "{nfs.uri()}"}}]')
    (cluster.work / "tree" / "inner").mkdir(parents=True)
    (cluster.work / "tree" / "inner" / "file").write_bytes(data := os.urandom(1 << 20))
    cluster.run("stoker", "volume", "cp", "tree", "home:copy")
    assert (nfs.root / "copy" / "inner" / "file").read_bytes() == data
    cluster.run("stoker", "volume", "cp", nfs.uri("//copy/inner/file"), ".")
    assert (cluster.work / "file").read_bytes() == data
    assert cluster.out("stoker", "volume", "ls", "home").split() == ["copy/"]
    assert "Read-only" in cluster.run("srun", "--volume=home:/mnt/h:ro", "touch", "/mnt/h/x", check=False).stderr


def writing_to_a_stopped_server(cluster, nfs):
    script = "exec 3> /mnt/nfs/log; echo one >&3; touch written\n"
    script += "until [ -e go ]; do sleep 0.05; done; touch gone; echo two >&3"
    job = cluster.submit(f"--volume={nfs.uri()}:/mnt/nfs", "--retain=0", "--wrap", script)
    # The line is on the server's disk before the job has been told so.
    wait_until((cluster.work / "written").exists, "the first write")
    nfs.stop()
    (cluster.work / "go").touch()
    wait_until((cluster.work / "gone").exists, "the second write")
    return job


def test_a_job_outwaits_a_server_that_restarts(cluster, nfs):
    job = writing_to_a_stopped_server(cluster, nfs)
    nfs.start()
    assert cluster.finish(job) == "COMPLETED", cluster.log(job)
    assert (nfs.root / "log").read_text() == "one\ntwo\n"


def test_a_job_whose_server_stays_away_can_be_cancelled(cluster, nfs):
    job = writing_to_a_stopped_server(cluster, nfs)
    cluster.run("scancel", job)
    assert cluster.finish(job) == "CANCELLED"
    wait_until(lambda: not left_behind(cluster), "the export to be unmounted")


def test_a_missing_export_or_server_fails_the_job(cluster, nfs):
    closed = free_port()
    for uri in (nfs.uri("-not"), f"nfs://127.0.0.1:{closed}/x?mountport={closed}"):
        failed = cluster.run("srun", "--retain=0", f"--volume={uri}:/mnt/nfs", "true", check=False)
        assert failed.returncode and "cannot mount nfs://127.0.0.1" in failed.stderr
    assert cluster.out("sinfo", "-h", "-R") == ""
