"""The kernel's NFS client against the kernel's server, which squashes root as a lab's does."""

import pwd
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.cluster import STOKER, Cluster, wait_until
from tests.support.containers import image_option
from tests.support.volumes import left_behind

EXPORT = Path("/srv/export")
CONFIG = f"""
enforce = true
volumes = [
    {{name = "v3", uri = "nfs://127.0.0.1{EXPORT}?version=3"}},
    {{name = "v4", uri = "nfs://127.0.0.1{EXPORT}?version=4.2"}},
]
"""


def system(*words):
    subprocess.run(words, check=True)


@pytest.fixture(scope="module")
def exporting_cluster():
    EXPORT.mkdir(exist_ok=True)
    EXPORT.chmod(0o1777)
    (EXPORT / "private").touch(0o600)
    Path("/etc/exports").write_text(f"{EXPORT} 127.0.0.1(rw,root_squash,no_subtree_check)\n")
    # After each start the server opens no file for this long, 90 s by default.
    Path("/etc/nfs.conf").write_text("[nfsd]\ngrace-time = 10\nlease-time = 10\n")
    system("systemctl", "restart", "nfs-server")
    cluster = Cluster(config=CONFIG)
    try:
        cluster.up()
        yield cluster
    finally:
        cluster.destroy()
        system("systemctl", "stop", "nfs-server")


@pytest.fixture
def cluster(exporting_cluster):
    exporting_cluster.new_work_folder()
    yield exporting_cluster
    print(exporting_cluster.daemon_logs(), file=sys.stderr)
    exporting_cluster.empty()


@pytest.mark.parametrize(
    ("name", "kind", "in_container"), [("v3", "nfs", False), ("v4", "nfs4", False), ("v4", "nfs4", True)]
)
def test_a_named_export_is_mounted_by_the_kernel_for_the_job_alone(
    cluster, other_user, images, name, kind, in_container
):
    file = f"{name}-{in_container}"
    script = f"grep ' /data ' /proc/mounts; echo written > /data/{file}; cat /data/private 2>&1 || true"
    options = [f"--volume={name}:/data", *[image_option(images.folder)] * in_container]
    mount, refusal = cluster.out("srun", *options, "sh", "-c", script, user=other_user).splitlines()
    assert mount.split()[2] == kind and {"nosuid", "nodev"} <= set(mount.split()[3].split(","))
    assert "Permission denied" in refusal
    assert ((EXPORT / file).read_text(), (EXPORT / file).owner()) == ("written\n", other_user)
    assert str(EXPORT) not in Path("/proc/mounts").read_text()
    wait_until(lambda: not left_behind(cluster), "the export to be unmounted")


def test_a_job_outwaits_a_restart_of_the_server_and_of_its_agent(cluster, other_user):
    script = (
        "exec 3> /data/log; echo one >&3; sync /data/log; until [ -e go ]; do sleep 0.2; done; touch gone; echo two >&3"
    )
    job = cluster.submit("--volume=v4:/data", "--wrap", script, user=other_user)
    wait_until(lambda: (EXPORT / "log").exists() and (EXPORT / "log").read_text(), "the first line")
    system("systemctl", "stop", "nfs-server")
    cluster.kill_agent()
    (cluster.work / "go").touch()
    wait_until((cluster.work / "gone").exists, "the second write")
    cluster.up()
    system("systemctl", "start", "nfs-server")
    assert cluster.finish(job) == "COMPLETED", cluster.log(job)
    assert (EXPORT / "log").read_text() == "one\ntwo\n"


def test_a_job_runs_in_a_home_that_is_closed_to_root(cluster, other_user):
    (mounted := cluster.work / "homes").mkdir()
    system("mount", "-t", "nfs", f"127.0.0.1:{EXPORT}", mounted)
    try:
        home = mounted / other_user
        cluster.run("mkdir", "-m", "700", home, user=other_user)
        with pytest.raises(PermissionError):
            list(home.iterdir())
        submit = "echo '#!/bin/sh\nsrun -o step.out pwd; cat step.out' > job.sh; sbatch --parsable -o logs/out job.sh"
        job = cluster.sh(f"cd {home}; {submit}", user=other_user).stdout.strip()
        assert cluster.finish(job) == "COMPLETED"
        assert cluster.out(STOKER, "logs", job) == str(home)
        assert (EXPORT / other_user / "logs" / "out").stat().st_uid == pwd.getpwnam(other_user).pw_uid
    finally:
        system("umount", "--lazy", mounted)
